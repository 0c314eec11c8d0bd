import json
import tracemalloc
from dataclasses import replace
from decimal import Decimal

import pytest

from latchwork.core import events
from latchwork.core.messages import Reply, ToolCall, ToolResult, Usage
from latchwork.export.trajectory import trajectory_text
from latchwork.export.validating import validate
from latchwork.export.writing import source_from_export, write_export
from tests.support.journals import ended, opening, step, turn, write_journal


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


@pytest.fixture
def trajectory(tmp_path):
    def read(recorded):
        text = "".join(trajectory_text(write_journal(tmp_path / "session", recorded)))
        return json.loads(text, parse_constant=refuse)

    return read


def request(number, usage, cost="0.1", outcome="settled"):
    amount = cost and Decimal(cost)
    return [
        events.BudgetReservedEvent(number, "a/b", 500, amount),
        events.UsageEvent(number, outcome, usage, amount),
    ]


def reply(*calls):
    return events.ModelResponseEvent(1, "a/b", Reply(calls=calls))


def results(of_step):
    return of_step["observation"]["results"]


def test_every_turn_is_there_in_order(trajectory):
    first = [*opening(), events.SystemPromptEvent("Be brief.", ("search",), "d"), *step(1, "Looking.")]
    first = ended([*first, events.ReminderEvent("The check fails.")], status="failed", exit_code=30)
    found = trajectory(ended([*first, *turn(2), *step(2, "Again.")]))

    assert [(s["step_id"], s["source"], s["message"], s["extra"]["turn"]) for s in found["steps"]] == [
        (1, "user", "Do the job.", 1),
        (2, "system", "Be brief.", 1),
        (3, "agent", "Looking.", 1),
        (4, "system", "The check fails.", 1),
        (5, "user", "Go on.", 2),
        (6, "agent", "Again.", 2),
    ]
    looking = found["steps"][2]
    assert looking["reasoning_content"] == "Looking."
    assert looking["timestamp"] == "2001-09-09T01:46:46.000+00:00"
    assert looking["tool_calls"] == [{"tool_call_id": "c1", "function_name": "search", "arguments": {}}]
    assert results(looking) == [{"source_call_id": "c1", "content": "Looking."}]
    assert [each["exit_code"] for each in found["extra"]["turns"]] == [30, 0]
    assert (found["session_id"], found["agent"]["model_name"]) == ("0123abcd", "a/b")


@pytest.mark.parametrize(
    "text", ['{"a": ', "[1]", "null", '{"a": NaN}', '{"a": 1e999}', '{"a":' + "[" * 99 + "]" * 99 + "}"]
)
def test_arguments_that_are_no_plain_object_are_kept_as_text(trajectory, text):
    [call] = trajectory([*opening(), reply(ToolCall("c", "search", text))])["steps"][1]["tool_calls"]
    assert (call["arguments"], call["extra"]) == ({"raw": text}, {"malformed": True})


def test_half_a_surrogate_pair_in_arguments_leaves_the_file_valid(export):
    folder = export([*opening(), reply(ToolCall("c", "search", r'{"a": "x\ud800"}'))])
    [call] = json.loads((folder / "trajectory.json").read_text())["steps"][1]["tool_calls"]
    assert call["arguments"] == {"a": "x?"}


def test_a_step_counts_its_lost_requests_and_not_the_summary_before_it(trajectory):
    recorded = [*opening(), *request(1, Usage(7, 1)), events.CompactionEvent("summary", 1, 9, summary="S")]
    recorded += request(2, Usage(999), outcome="released")
    recorded += request(3, Usage(10, estimated=True), outcome="unknown")
    found = trajectory([*recorded, *request(4, Usage(100, 5, 2000, 30)), reply()])

    _, summary, answer = found["steps"]
    assert "metrics" not in summary and summary["extra"]["metrics"]["prompt_tokens"] == 7
    assert answer["llm_call_count"] == 2
    assert answer["metrics"] == {
        "prompt_tokens": 2140,
        "completion_tokens": 5,
        "cached_tokens": 2000,
        "cost_usd": 0.2,
        "extra": {"cache_write_tokens": 30, "estimated": True},
    }
    totals = found["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cost_usd"], totals["total_steps"]) == (2147, 0.3, 3)


def test_an_unknown_price_is_left_out(trajectory):
    found = trajectory([*opening(), *request(1, Usage(1, 1), cost=None), reply()])
    assert "cost_usd" not in found["steps"][1]["metrics"]
    assert "total_cost_usd" not in found["final_metrics"]


def test_subagents_have_trajectories_of_their_own_and_count_in_the_totals(trajectory):
    start = events.SubagentStartEvent("subagent", "", "Look.", "c/d", agent="subagent1")
    inner = replace(start, parent="subagent1", agent="subagent2")
    end = events.SubagentEndEvent(None, "", "Found.", agent="subagent1")
    *asking, answer = step(1)
    found = trajectory([*opening(), *asking, start, *step(2, "Found.", "subagent1"), inner, end, answer])

    first, second = found["subagent_trajectories"]
    assert results(found["steps"][1]) == [
        {"subagent_trajectory_ref": [{"trajectory_id": first["trajectory_id"]}]},
        {"source_call_id": "c1", "content": ""},
    ]
    assert results(first["steps"][0])[1] == {"subagent_trajectory_ref": [{"trajectory_id": "subagent2"}]}
    assert first["extra"] == {"kind": "subagent", "task": "Look.", "finished": True}
    assert [each["step_id"] for each in second["steps"]] == [1]
    assert [each["final_metrics"]["total_prompt_tokens"] for each in (found, first, second)] == [200, 100, 0]


def test_a_killed_turns_call_gets_the_result_that_the_next_turn_gives_it(trajectory):
    killed = [*opening(), *step(1)[:-1]]
    found = trajectory(killed)
    assert "observation" not in found["steps"][1]
    assert found["extra"]["turns"] == [{"turn": 1, "status": "incomplete", "exit_code": None}]

    late = events.ToolResultEvent(ToolResult("c1", "search", "Interrupted.", is_error=True))
    assert results(trajectory([*killed, *turn(2), late])["steps"][1]) == [
        {"source_call_id": "c1", "content": "Interrupted.", "extra": {"is_error": True}}
    ]


def test_a_session_killed_before_its_prompt_has_the_one_step_that_the_format_requires(trajectory):
    [only] = trajectory(opening()[:1])["steps"]
    assert only["extra"] == {"kind": "not_started"}


def test_a_result_without_its_call_names_none(trajectory):
    stray = events.ToolResultEvent(ToolResult("gone", "search", "Text."))
    assert results(trajectory([*opening(), reply(), stray])["steps"][1]) == [{"content": "Text."}]


def test_a_long_session_is_not_kept_in_memory(tmp_path):
    steps = [event for number in range(1, 201) for event in step(number, "x" * 10_000)]
    parts = trajectory_text(write_journal(tmp_path, [*opening(), *steps]))
    for _ in range(5):  # By then the validators are built.
        next(parts)
    tracemalloc.start()
    try:
        size = sum(map(len, parts))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size / 5


def test_an_export_without_a_trajectory_is_valid_and_can_be_replaced(export, tmp_path):
    folder = export()
    expected = (folder / "trajectory.json").read_bytes()
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["sha256"]["trajectory.json"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "trajectory.json").unlink()

    write_export(source_from_export(folder), tmp_path / "copy")
    assert (tmp_path / "copy/trajectory.json").read_bytes() == expected
    for _ in range(2):  # The second export replaces one that has the file.
        assert validate(export()).file("trajectory.json").read_bytes() == expected
