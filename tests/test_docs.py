"""The manual's links lead somewhere, and its commands use flags that exist."""

import re
import shlex
from itertools import pairwise, takewhile
from urllib.parse import unquote, urlsplit

import pytest
import typer.main
from markdown_it import MarkdownIt

from latchwork.cli.main import app
from tests.support.manual import REPOSITORY

MANUAL = sorted((REPOSITORY / "docs").glob("*.md"))
PAGES = [*sorted(REPOSITORY.glob("*.md")), REPOSITORY / "benchmarks/README.md", *MANUAL]
AGENT = typer.main.get_command(app)
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    found = set()
    for opening, inline in pairwise(blocks(page)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in inline.children)
            anchor = slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in found:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            found.add(anchor)
    return found


def broken_links(page):
    inlines = [child for token in blocks(page) for child in token.children or ()]
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inlines)):
        parts = urlsplit(link)
        if parts.scheme:
            continue
        target = page.parent / unquote(parts.path) if parts.path else page
        has_anchor = parts.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(parts.fragment) not in anchors(target)):
            yield link


def agent_commands(page):
    """The arguments of each `agent` command in the page's shell blocks."""
    scripts = [token.content for token in blocks(page) if token.info in ("sh", "console")]
    for line in "".join(scripts).replace("\\\n", " ").splitlines():
        if not re.search(r"(^|[\s/])agent ", line):
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = iter(lexer)
        for word in words:
            if word.rpartition("/")[2] == "agent":
                yield list(takewhile(lambda each: each[:1] not in set("|&;)"), words))


def unknown_flags(page):
    for arguments in filter(None, agent_commands(page)):
        command = AGENT.commands.get(arguments[0], AGENT)
        known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        flags = (word.partition("=")[0] for word in arguments if word.startswith("--"))
        yield from (flag for flag in flags if flag not in known)


@every_page
def test_every_relative_link_and_anchor_resolves(page):
    assert list(broken_links(page)) == []


@every_page
def test_every_flag_in_an_example_belongs_to_its_command(page):
    assert list(unknown_flags(page)) == []


def test_the_index_links_to_every_page():
    index = (REPOSITORY / "docs/index.md").read_text(encoding="utf-8")
    assert [page.name for page in MANUAL if f"({page.name})" not in index] == ["index.md"]


def test_a_faulty_page_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `agent run`\n\n[a](#agent-run) [b](page.md#gone) [c](gone.md)\n\n"
        '```sh\nagent run "x" --json \\\n  --gone | jq --raw\nagent diff last --verify x\n```\n'
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.md"]
    assert list(unknown_flags(page)) == ["--gone", "--verify"]
