"""Journals written event by event, for tests that need no run."""

from dataclasses import replace
from decimal import Decimal

from latchwork.core import events
from latchwork.core.messages import Reply, ToolCall, ToolResult, Usage
from latchwork.core.result import Result
from latchwork.session.journal import to_json
from latchwork.session.ledger import Ledger

USAGE = Usage(100, 10)


def opening(workspace="/project", prompt="Do the job.", mode="act"):
    return [events.SessionStartEvent(1, "0123abcd", str(workspace), "0"), *turn(1, workspace, prompt, mode)]


def turn(number, workspace="/project", prompt="Go on.", mode="act"):
    started = events.TurnStartEvent(
        "0123abcd", number, str(workspace), "a/b", mode, events.Requirements(), {}
    )
    return [started, events.UserPromptEvent(prompt)]


def step(request, text="", agent="", call_id="c1"):
    """A request, its reply, one call and its result."""
    made = [
        events.BudgetReservedEvent(request, "a/b", 500, Decimal("0.5")),
        events.UsageEvent(request, "settled", USAGE, Decimal("0.1")),
        events.ModelResponseEvent(
            request, "a/b", Reply(text, (ToolCall(call_id, "search", "{}"),), text, usage=USAGE)
        ),
        events.ToolCallEvent(call_id, "search", text),
        events.ToolResultEvent(ToolResult(call_id, "search", text), f"@@ -0,0 +1 @@\n+{text}\n"),
    ]
    return [replace(event, agent=agent) for event in made]


def ended(earlier, **fields):
    """With a result that adds up."""
    ledger = Ledger()
    for event in earlier:
        ledger.apply(event)
    by_model = {model: part.total() for model, part in ledger.by_model.items()}
    totals = {"usage": ledger.turn.total(), "usage_by_model": by_model}
    return [*earlier, Result(**{"session": "0123abcd", "iterations": 1, **totals, **fields})]


def write_journal(folder, recorded):
    """A second passes between records."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = (to_json(event, time=1e9 + index) + "\n" for index, event in enumerate(recorded))
    (folder / "journal.jsonl").write_text("".join(lines), encoding="utf-8")
    return folder
