import base64
import hashlib
import json
import re
from dataclasses import dataclass
from decimal import Decimal
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from latchwork.core import events
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.messages import Reply
from latchwork.core.result import CheckResult, ErrorInfo
from latchwork.export.validating import validate
from latchwork.session.journal import EVENT_TYPES
from tests.support.journals import ended, opening, step, turn

HOSTILE = "</pre><script>x</script><img src=//e.test/x>\n```\n# big\n![x](//e.test/y) `` |\r~~~\n\x1b[31mend`"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def tags(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return found


def test_other_peoples_text_adds_no_markup_to_either_report(export):
    def reports(text):
        recorded = [*opening(prompt=text), *step(1, text, agent=text), events.NoticeEvent(text)]
        recorded += [
            events.CostCapEvent(Decimal(1), None, text, False),
            events.CallDeniedEvent(text, text, text),
        ]
        failure = ErrorInfo(text, text, (text,), {})
        patch = f"diff --git a/<i> b/<i>\n@@ -0,0 +1 @@\n+{text}\n".encode()
        folder = export(ended(recorded, code=text, model=text, error=failure), patch)
        return (folder / "report.html").read_text(), MarkdownIt().render((folder / "report.md").read_text())

    for hostile, plain in zip(reports(HOSTILE), reports("x\n" * 4 + "x"), strict=True):
        assert tags(hostile) == tags(plain)
        assert "&lt;script&gt;x" in hostile and "\x1b" not in hostile


def test_the_answer_is_rendered_once_with_nothing_that_runs_loads_or_links(export):
    answer = f"# Heading\n\n- **bold** [a](//e.test) <http://e.test>\n\n|a|\n|-:|\n\n{HOSTILE}"
    reply = events.ModelResponseEvent(1, "m", Reply(text=answer))
    folder = export(ended([*opening(), reply], answer=answer))
    page = (folder / "report.html").read_text()
    rendered = page.partition('<div class="answer">')[2].partition("</section>")[0]
    assert ("<strong>bold</strong>" in rendered, page.count("Heading")) == (True, 1)
    harmless = {"h4", "ul", "li", "strong", "table", "thead", "tr", "th", "p", "pre", "code"}
    assert all(tag in harmless and not attributes for tag, attributes in tags(rendered))
    assert "img" not in dict(tags(MarkdownIt().render((folder / "report.md").read_text())))


def test_the_page_leads_with_the_ending_the_evidence_and_the_failures_output(export):
    failure = ErrorInfo("its title", "its cause", (), {})
    checks = (CheckResult("make test", False, (), "its last line"),)
    fields = {"error": failure, "checks": checks, "evidence_reason": "its reason", "answer": "its answer"}
    page = (export(ended(opening(), code="AGENT_E_CHECK_FAILED", **fields)) / "report.html").read_text()
    in_order = ["its cause", "its reason", "its last line", "its answer", "Timeline"]
    assert sorted(in_order, key=page.partition("<body>")[2].index) == in_order


def test_the_page_loads_nothing_and_runs_nothing(export):
    page = (export() / "report.html").read_text()
    assert "default-src 'none'" in page
    assert not re.search(r"<script|<link|href=|src=|url\(|@import", page)


def test_the_pages_policy_allows_its_own_style_sheet(export):
    page = (export() / "report.html").read_text()
    style = re.search(r"<style>(.+)</style>", page, re.DOTALL)[1]
    assert f"'sha256-{base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()}'" in page


def test_template_syntax_in_a_prompt_stays_text(export):
    prompt = "{{ 6 * 7 }} {% if x %} {# y #}"
    assert prompt in (export(opening(prompt=prompt)) / "report.html").read_text()


def test_the_page_shortens_a_long_text_and_a_long_diff(export):
    patch = b"diff --git a/f b/f\nnew file mode 100644\n@@ -0,0 +1,1004 @@\n" + b"+line\r\n" * 1004
    page = (export(opening(prompt="start" + "x" * 50_000 + "end"), patch) / "report.html").read_text()
    assert "startx" in page and "xend" in page and "x" * 10_001 not in page
    assert page.count('<span class="added">+line</span>') == 999
    assert "5 more lines" in page and "+1004" in page


def test_an_event_that_the_timeline_does_not_know_is_still_shown(export, monkeypatch):
    @dataclass(frozen=True)
    class Novel(events.Event):
        type = "novel_thing"
        plan: str

    monkeypatch.setitem(EVENT_TYPES, Novel.type, Novel)
    page = (export([*opening(), Novel("first <this>")]) / "report.html").read_text()
    assert "Novel thing" in page and "plan: first &lt;this&gt;" in page


def test_a_long_markdown_report_keeps_both_ends_and_counts_the_rest(export):
    steps = [event for number in range(1, 201) for event in step(number)]
    report = (export(ended([*opening(), *steps])) / "report.md").read_text()
    assert "Step 1 " in report and "Step 200 " in report and "- 103 more are in report.html" in report


def test_the_ledger_is_exact_and_a_killed_turns_reservation_is_unknown(export):
    lost = events.BudgetReservedEvent(4, "a/b", 500, Decimal("0.7"))
    folder = export([*opening(), *step(1), *step(2), *step(3), lost, *turn(2)])
    ledger = json.loads((folder / "ledger.json").read_text())
    assert (ledger["spent_usd"], ledger["unknown_usd"], ledger["reserved_usd"]) == ("0.3", "0.7", "0")
    assert [each["outcome"] for each in ledger["requests"]] == ["settled"] * 3 + ["unknown"]


def test_a_folder_with_other_files_is_refused_untouched(export, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(AgentError, match="is not empty") as caught:
        export()
    assert caught.value.reason is ExitReason.USAGE
    assert contents(folder) == {"manifest.json": b'{"name": "my web app"}'}


def test_an_earlier_export_is_replaced_but_files_put_beside_it_are_not(export):
    folder = export()
    (folder / "notes.txt").write_text("mine")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["sha256"]["notes.txt"] = "0"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    export(opening(), patch=None)
    assert validate(folder).outcome.records == 3
    assert contents(folder)["notes.txt"] == b"mine" and "changes.patch" not in contents(folder)

    (folder / "changes.patch").write_text("mine too")
    before = contents(folder)
    with pytest.raises(AgentError, match=r"holds changes\.patch"):
        export()
    assert contents(folder) == before


def test_exported_files_have_ordinary_modes(export, tmp_path):
    (ordinary := tmp_path / "ordinary").touch()
    assert {path.stat().st_mode for path in export().iterdir()} == {ordinary.stat().st_mode}
