from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent import instructions
from latchwork.agent.folder_instructions import FolderInstructions, named_paths
from latchwork.agent.instructions import ProjectInstructions
from latchwork.agent.mentions import mentioned_files, mentions
from latchwork.session.session import Session
from latchwork.tools.base import Action


class Project:
    def __init__(self, root):
        self.root = root
        self.notices = []
        self.reader = ProjectInstructions(
            root, lambda path: "secret" not in path.resolve().name, self.notices.append
        )

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def texts(self, files):
        self.write(files)
        return [section.partition("\n")[2] for section in self.reader.for_root(self.root)]


@pytest.fixture
def tree(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def session(tmp_path):
    with closing(Session(tmp_path)) as session:
        session.open(tmp_path, lambda _event: None)
        yield session


@pytest.mark.parametrize(
    "text",
    [
        "@docs/__a b.md".replace(" ", "\\ "),
        "See @docs/a.md.",
        "- **@./docs/a.md**, then (@docs/a.md)",
        "[@docs/a.md](docs/a.md)",
        "@docs/a.md#style",
        "@Docs\\A.MD",
        "<rules>\n@docs/a.md\n</rules>",
        "1. One\n   - Two\n\n     @docs/a.md",
        "A lone ` and @docs/a.md",
    ],
)
def test_an_import_is_found_as_people_write_it(tree, text):
    assert tree.texts({"CLAUDE.md": text, "docs/a.md": "A", "docs/__a b.md": "A"}) == [text, "A"]


@pytest.mark.parametrize(
    "text",
    [
        "`@a.md`",
        "``a ` @a.md``",
        "```\n@a.md\n```",
        "- Run:\n  ~~~\n  @a.md",
        "Code:\n\n    @a.md",
        "me@a.md https://host/@a.md",
        "<!--\n\n@a.md\n-->",
        "Not <!-- @a.md --> this",
        "\\@a.md",
        "@license @missing.md @. @" + "x" * 300,
    ],
)
def test_other_at_signs_are_plain_text(tree, text):
    assert tree.texts({"AGENTS.md": text, "a.md": "A", "LICENSE": "L"}) == [text]
    assert tree.notices == []


@given(st.lists(st.tuples(st.text("ab_/.-", min_size=1, max_size=6), st.booleans()), max_size=6))
def test_exactly_the_names_outside_code_are_mentions(names):
    text = " ".join(f"`@{name}`" if is_code else f"@{name}" for name, is_code in names)
    assert mentions(text) == [name for name, is_code in names if not is_code]


@given(st.lists(st.sampled_from([*"@`\\\n /.~<>\0*", "a.md", "<!--"]) | st.text(max_size=2)).map("".join))
def test_any_text_names_only_files_that_exist(tree, text):
    tree.write({"a.md": "A"})
    assert all(path.is_file() for path in mentioned_files(text, [tree.root]))


@pytest.mark.parametrize("name", ["agents.MD", "Claude.md", ".claude/CLAUDE.md"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_gives_the_same_text_however_it_is_saved(tree, name, encoding):
    text = "@a.md\n" + "café\n" * 5000 + "End"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert tree.texts({name: saved, "a.md": "é".encode(encoding)}) == [text, "é"]


def test_a_cycle_gives_each_file_once(tree):
    files = {"AGENTS.md": "@d/a.md @d/b.md", "d/a.md": "@b.md", "d/b.md": "@a.md @../AGENTS.md"}
    assert tree.texts(files) == list(files.values())


@pytest.mark.parametrize(
    ("files", "sent"),
    [
        ({f"{n}.md": f"@{n + 1}.md" for n in range(9)}, instructions.MAX_IMPORT_DEPTH),
        ({f"{n}.md": " ".join(f"@{m}.md" for m in range(34)) for n in range(34)}, instructions.MAX_IMPORTS),
        ({f"{n}.md": f"@{n + 1}.md " + "x" * 30_000 for n in range(4)}, 2),
    ],
    ids=["depth", "count", "size"],
)
def test_imports_are_bounded_and_the_user_is_told(tree, files, sent):
    assert len(tree.texts({"AGENTS.md": "@0.md", **files})) == 1 + sent
    assert "is left out" in tree.notices[0].text


@pytest.mark.parametrize("name", ["../private", "out", "secret", "alias", ".git/config"])
def test_a_private_file_is_not_imported(tree, name):
    tree.write({"../private": "P", "secret": "P", ".git/config": "P"})
    (tree.root / "out").symlink_to("../private")
    (tree.root / "alias").symlink_to("secret")
    (tree.root / "AGENTS.md").symlink_to(name)
    assert tree.texts({"CLAUDE.md": f"@{name}"}) == [f"@{name}"]
    assert len(tree.notices) == 2


@pytest.mark.anyio
async def test_each_of_the_projects_own_folders_is_told_once_from_the_top_down(tree, session):
    folders = ["a", "a/b c", "build", "node_modules/x", ".claude/skills/x", "../elsewhere"]
    tree.write({f"{folder}/CLAUDE.md": "Rule. @../AGENTS.md" for folder in folders})
    tree.write({"AGENTS.md": "Top rule.", ".gitignore": "build/\nCLAUDE.md\n"})
    told = FolderInstructions(tree.reader, tree.root, session)
    command = " ".join(f"'{folder}/new/file'" for folder in folders)
    names = named_paths([Action("run_command", {"command": f"cat {command} \0 {'x' * 300}"})])

    assert await told.visit(names) == ["a/", "a/b c/"]
    told.tell()
    assert await FolderInstructions(tree.reader, tree.root, session).visit(names) == []
    outer, inner = session.conversation.messages
    assert "(a/CLAUDE.md)" in outer.text and "(a/b c/CLAUDE.md)" in inner.text
    assert "Top rule." not in outer.text


@pytest.mark.anyio
async def test_a_change_or_a_removal_is_told_once(tree, session):
    tree.write({"a/AGENTS.md": "Old.", "b/AGENTS.md": "Old.", "c/AGENTS.md": "Old."})
    told = FolderInstructions(tree.reader, tree.root, session)
    await told.visit("abc")
    told.tell()
    tree.write({"a/AGENTS.md": "New."})
    (tree.root / "b/AGENTS.md").unlink()
    told.refresh()
    told.refresh()
    changed, removed = session.conversation.messages[3:]
    assert changed.text.endswith("New.") and "b/ no longer" in removed.text
