import json
import re
from dataclasses import dataclass
from decimal import Decimal
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from latchwork import events
from latchwork.errors import AgentError, Ending
from latchwork.export.validating import validate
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
        recorded = [*opening(prompt=text), *step(1, text, agent=text), events.Notice(text)]
        recorded += [events.CapChanged(Decimal(1), None, text, False), events.Denied(text, text, text)]
        failure = events.Failure(text, text, (text,), {})
        patch = f"diff --git a/<i> b/<i>\n@@ -0,0 +1 @@\n+{text}\n".encode()
        folder = export(ended(recorded, answer=text, code=text, model=text, error=failure), patch)
        return (folder / "report.html").read_text(), MarkdownIt().render((folder / "report.md").read_text())

    for hostile, plain in zip(reports(HOSTILE), reports("x\n" * 4 + "x"), strict=True):
        assert tags(hostile) == tags(plain)
        assert "&lt;script&gt;x" in hostile and "\x1b" not in hostile


def test_the_page_loads_nothing_and_runs_nothing(export):
    page = (export() / "report.html").read_text()
    assert "default-src 'none'" in page
    assert not re.search(r"<script|<link|href=|src=|url\(|@import", page)


def test_an_event_that_the_timeline_does_not_know_is_still_shown(export, monkeypatch):
    @dataclass
    class Novel(events.Event):
        plan: str

    Novel.type = "novel_thing"
    monkeypatch.setitem(events.EVENT_TYPES, Novel.type, Novel)
    page = (export([*opening(), Novel("first <this>")]) / "report.html").read_text()
    assert "Novel thing" in page and "plan: first &lt;this&gt;" in page


def test_a_long_markdown_report_keeps_both_ends_and_counts_the_rest(export):
    steps = [event for number in range(1, 201) for event in step(number)]
    report = (export(ended([*opening(), *steps])) / "report.md").read_text()
    assert "Step 1 " in report and "Step 200 " in report and "- 103 more are in report.html" in report


def test_the_ledger_is_exact_and_a_killed_turns_reservation_is_unknown(export):
    lost = events.Reserved(4, "a/b", 500, Decimal("0.7"))
    folder = export([*opening(), *step(1), *step(2), *step(3), lost, *turn(2)])
    ledger = json.loads((folder / "ledger.json").read_text())
    assert (ledger["spent_usd"], ledger["unknown_usd"], ledger["reserved_usd"]) == ("0.3", "0.7", "0")
    assert [each["outcome"] for each in ledger["requests"]] == ["settled"] * 3 + ["unknown"]


def test_a_folder_with_other_files_is_refused_untouched(export, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "manifest.json").write_text('{"name": "my web app"}')
    with pytest.raises(AgentError, match="is not empty") as caught:
        export()
    assert caught.value.ending is Ending.USAGE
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
