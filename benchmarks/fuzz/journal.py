"""Targets for a session's journal."""

import json
import tempfile
from contextlib import closing, suppress
from decimal import Decimal
from functools import cache
from pathlib import Path

from benchmarks.fuzz.providers import REQUEST, receive
from benchmarks.garbling import garble_records
from latchwork.cli.output.events import transcript
from latchwork.core import events
from latchwork.core.errors import AgentError
from latchwork.core.messages import ProviderPayload, Reply
from latchwork.session.journal import FILE_NAME, read_journal, to_json
from latchwork.session.listing import summarize
from latchwork.session.session import Session
from tests.support.journals import ended, opening, step, turn

_THINKING = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text"}]
_CHILD = [
    events.SubagentStartEvent("subagent", "", "Look.", "a/b", agent="subagent1"),
    events.SubagentEndEvent(None, "", "Seen.", agent="subagent1"),
]
_EVENTS = [
    *opening(),
    events.CostCapEvent(Decimal(5), None, None, False),
    events.GoalEvent("active", "Win."),
    events.PlanProposedEvent("Do it.", "ab", "model"),
    events.PlanDecisionEvent("ab", "approved", "me"),
    *step(1, "é"),
    events.RetryEvent(1, 3, 0.5, "AGENT_E_PROVIDER", "cut"),
    *(_CHILD[0], *step(2, agent="subagent1"), _CHILD[1]),
    events.CheckEvent("make test", "model", "red", "1 failed", ("t",), 1, 0.5),
    events.CompactionEvent("stub", 2, 900, 10),
    events.CompactionEvent("summary", 3, 900, summary="So far."),
    events.ModelResponseEvent(
        2, "anthropic/m", Reply("Done.", wire_form=ProviderPayload("anthropic/m", _THINKING))
    ),
]
_LINES = [f"{to_json(event, time=1e9)}".encode() for event in [*ended(_EVENTS), *turn(2)]]


def cut_journals(dice):
    """Cut at any byte, a journal gives every record before the cut, and can be written on."""
    data = b"\n".join(_LINES)[: dice.randint(len(_LINES[0]) + 1, sum(map(len, _LINES)))]
    put(FILE_NAME, data)
    with closing(Session(scratch())) as session:
        session.replay()
        session.open(scratch(), lambda _: None)
        session.emit(events.ReminderEvent("On."))
    kept = [to_json(event, time=1e9).encode() for event, _ in read_journal(scratch())]
    whole = data.count(b"\n")
    assert kept[:whole] == _LINES[:whole] and json.loads(kept[-1])["text"] == "On."


def damaged_journals(dice):
    """A damaged journal is refused with a code, or else can be listed, shown, and sent to a model."""
    put(FILE_NAME, b"\n".join([*garble_records(_LINES, dice), b""]))
    summarize(scratch())
    with suppress(AgentError):
        "".join(transcript(scratch(), False))
    with suppress(AgentError), closing(Session(scratch())) as session:
        session.replay()
        session.ledger.session.total(), session.ledger.committed
        receive("anthropic", [], session.conversation.request(REQUEST))


def scratch():
    return Path(folder().name)


@cache
def folder():
    return tempfile.TemporaryDirectory(prefix="fuzz-")


def put(name, data):
    (scratch() / name).unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
    (scratch() / name).write_bytes(data)
