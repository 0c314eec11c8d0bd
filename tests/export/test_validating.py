import json
import os
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.core import events
from latchwork.core.errors import AgentError, ExitReason
from latchwork.export.validating import MAX_FILE_BYTES, file_digest, validate
from tests.support.journals import USAGE, ended, opening, step, turn

FILES = ("journal.jsonl", "result.json", "ledger.json", "changes.patch", "report.md", "report.html")


def refusal(folder):
    with pytest.raises(AgentError) as caught:
        validate(folder)
    assert caught.value.reason is ExitReason.SESSION
    return caught.value.cause


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def forge(folder, name, old, new):
    """Edit a file, and make its hash fit."""
    text = (folder / name).read_text()
    assert old in text
    (folder / name).write_text(text.replace(old, new, 1))
    edit_manifest(folder, lambda manifest: manifest["sha256"].update({name: file_digest(folder / name)}))


@pytest.mark.parametrize("name", FILES)
def test_a_changed_or_missing_file_is_named(export, name):
    folder = export()
    assert validate(folder).outcome.records == 14
    (folder / name).write_bytes((folder / name).read_bytes() + b" ")
    assert f"{name} does not match its hash" in refusal(folder)
    (folder / name).unlink()
    assert f"{name} is missing" in refusal(folder)


def test_converted_line_ends_are_named_as_the_cause(export):
    journal = export() / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"\n", b"\r\n"))
    assert "CRLF" in refusal(journal.parent)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("journal.jsonl", '"tokens":500', '"tokens":[]', "is damaged at line 4"),
        ("journal.jsonl", '"format":1', '"format":9', "has format 9"),
        ("journal.jsonl", '"time":1000000000.0', '"time":1e300', "is damaged at line 1: its time"),
        ("journal.jsonl", '"cost_usd":"0.1"', '"cost_usd":"-0.1"', "is damaged at line 5: an amount"),
        ("journal.jsonl", '"cost_usd":"0.1"', '"cost_usd":"1e999999"', "is damaged at line 5"),
        ("journal.jsonl", '"cost_usd":"0.1"', '"cost_usd":"0.01"', "is damaged at line 14: the result's"),
        ("ledger.json", '"spent_usd": "0.2"', '"spent_usd": "0.1"', "does not agree with the journal"),
        ("result.json", '"verified": false', '"verified": true', "does not agree with the journal"),
        ("result.json", '"type": "result"', '"type": "notice"', "is not a result"),
    ],
)
def test_damage_behind_a_fitting_hash_is_found(export, name, old, new, expected):
    forge(folder := export(), name, old, new)
    assert f"{name} {expected}" in refusal(folder)


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ([*step(1)[:-1], *step(2)], "call c1 has no result"),
        (ended(step(1)[:-1]), "call c1 has no result"),
        ([*step(1), step(1)[-1]], "answers no call"),
        ([*step(1)[:-1], step(2, agent="s1")[-1]], "answers no call"),
        ([events.ToolCallEvent("c9", "search", "")], "no reply asked"),
        (step(2), "request 1 should come next"),
        ([*step(1), events.UsageEvent(1, "settled", USAGE, None)], "no reservation"),
        (
            [
                events.CostCapEvent(Decimal(1), None, None, False),
                events.CostCapEvent(Decimal(2), Decimal(1), None, False),
            ],
            "raised with no name",
        ),
    ],
)
def test_records_that_do_not_pair_up_are_found(export, recorded, expected):
    assert expected in refusal(export([*opening(), *recorded]))


def test_agents_may_share_call_ids_and_a_kill_may_leave_calls_open(export):
    *asked, answer = step(1)
    killed = [*opening(), *asked, *step(2, agent="s1"), *step(3, agent="s2")[:-1]]
    assert validate(export(killed)).outcome.unfinished
    assert not validate(export(ended([*killed, answer, *turn(2), *step(4, agent="s2")]))).outcome.unfinished


def test_a_turn_with_no_result_cannot_be_passed_off_as_completed(export):
    forge(folder := export([*opening(), *step(1)]), "result.json", '"incomplete"', '"completed"')
    assert "result.json does not agree with the journal on status" in refusal(folder)


@pytest.mark.parametrize("name", ["../secret", "/etc/passwd", "a/../../secret", "..", "", "a\0"])
def test_no_name_in_the_manifest_leads_outside(export, name):
    edit_manifest(folder := export(), lambda manifest: manifest["sha256"].update({name: "0"}))
    assert "not a plain file name" in refusal(folder)


def test_links_fifos_and_huge_files_are_not_read(export, tmp_path):
    patch = export() / "changes.patch"
    patch.symlink_to(patch.rename(tmp_path / "elsewhere"))
    assert "not a plain file" in refusal(patch.parent)
    patch.unlink()
    os.mkfifo(patch)
    assert "not a plain file" in refusal(patch.parent)
    patch.unlink()
    patch.touch()
    os.truncate(patch, MAX_FILE_BYTES + 1)
    assert "over the limit of 1,024 MiB" in refusal(patch.parent)


def test_a_newer_format_is_refused_by_name(export):
    edit_manifest(folder := export(), lambda manifest: manifest.update(format=2, version="9.1", sha256=3))
    assert "format 2, from latchwork 9.1" in refusal(folder)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=3,
)


def test_any_value_in_any_field_passes_or_is_a_coded_error(export):
    folder = export()
    saved = {path: path.read_bytes() for path in folder.iterdir()}

    @given(st.data(), JSON)
    def check(data, value):
        for path, content in saved.items():
            path.write_bytes(content)
        line = data.draw(st.sampled_from((folder / "journal.jsonl").read_text().splitlines()))
        record = json.loads(line)
        record[data.draw(st.sampled_from(sorted(record)))] = value
        forge(folder, "journal.jsonl", line, json.dumps(record))
        with suppress(AgentError):
            assert validate(folder).outcome.records == 14
        key = data.draw(st.sampled_from(["format", "session", "sha256", "notes"]))
        edit_manifest(folder, lambda manifest: manifest.update({key: value}))
        with suppress(AgentError):
            assert validate(folder).manifest.session == "0123abcd"

    check()
