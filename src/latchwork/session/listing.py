"""One line's worth about a session. It skims the journal, and parses only the records that it needs."""

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from latchwork.messages import Usage
from latchwork.session.journal import FILE_NAME, FORMAT
from latchwork.session.store import is_live, workspace_of
from latchwork.wording import shortened

_ENVELOPE = re.compile(rb'\{"type":"(\w+)","time":([0-9.]+)')
_NEEDED = {b"session", b"turn", b"instruction", b"settle", b"goal", b"result", b"import"}
# What ends a killed turn's time. Other records may come from the resume that clears up after it.
_SIGNS_OF_LIFE = {b"reserve", b"settle", b"reply", b"call", b"check", b"snapshot"}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


@dataclass
class Effort:
    turns: int = 0
    tokens: int = 0
    active_s: float = 0.0


@dataclass
class Summary:
    session: str
    workspace: str | None
    updated: float = 0.0
    mode: str | None = None
    status: str = "killed"  # the last result's; or running, killed or damaged
    code: str | None = None
    problem: str | None = None
    prompt: str = ""
    cost: Decimal | None = Decimal(0)
    effort: Effort = field(default_factory=Effort)
    goal_state: str | None = None
    objective: str = ""
    goal_effort: Effort = field(default_factory=Effort)  # of the turns in goal mode


def summarize(folder: Path) -> Summary:
    skim = _Skim(Summary(folder.name, workspace_of(folder)))
    summary = skim.summary
    try:
        summary.updated = (folder / FILE_NAME).stat().st_mtime
        skim.read(folder / FILE_NAME)
    except _DAMAGE:
        summary.problem = f"{folder / FILE_NAME} cannot be read at line {skim.lines + 1}"
    if summary.problem:
        summary.status, summary.code = "damaged", None
    if (summary.status == "killed" or not skim.lines) and is_live(folder):
        summary.status, summary.problem = "running", None
    if summary.goal_state == "active" and summary.status != "running":
        summary.goal_state = "paused"
    if not summary.effort.tokens:
        summary.cost = None
    return summary


class _Skim:
    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self.lines = 0
        self._began: float | None = None  # of the turn that is open
        self._alive: float | bytes = 0.0  # the time of its last record

    def read(self, path: Path) -> None:
        with path.open("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                envelope = _ENVELOPE.match(line) if self.lines and line.endswith(b"}\n") else None
                if envelope is None or envelope[1] in _NEEDED:
                    self._take(json.loads(line))
                    if self.summary.problem:
                        return
                if envelope and envelope[1] in _SIGNS_OF_LIFE:
                    self._alive = envelope[2]
                self.lines += 1
        if not self.lines:
            raise ValueError("no whole record")
        self._close_turn()

    def _take(self, record: dict[str, Any]) -> None:
        summary, kind, time = self.summary, record["type"], float(record["time"])
        if not self.lines and record["format"] > FORMAT:
            summary.problem = f"it has format {record['format']}, from latchwork {record.get('version')}"
        match kind if kind == "settle" or not record.get("agent") else None:
            case "turn":
                self._close_turn()
                summary.mode, summary.workspace = str(record["mode"]), str(record["workspace"])
                summary.status, summary.code = "killed", None
                self._began = self._alive = time
                for effort in self._efforts():
                    effort.turns += 1
            case "instruction" if not summary.prompt:
                summary.prompt = shortened(record["text"], 200)
            case "settle" if record["outcome"] != "released":
                self._settle(record)
            case "goal":
                summary.goal_state = str(record["state"])
                summary.objective = shortened(record["objective"], 200) or summary.objective
            case "result":
                summary.status, summary.code = str(record["status"]), record["code"] and str(record["code"])
                if record["iterations"]:
                    self._alive = time
            case "import":
                summary.workspace = str(record["workspace"])

    def _settle(self, record: dict[str, Any]) -> None:
        summary, cost = self.summary, record["cost_usd"]
        summary.cost = None if cost is None or summary.cost is None else summary.cost + Decimal(cost)
        for effort in self._efforts():
            effort.tokens += Usage(**record["usage"]).total_tokens

    def _close_turn(self) -> None:
        if self._began is not None:
            for effort in self._efforts():
                effort.active_s = round(effort.active_s + max(0, float(self._alive) - self._began), 2)
        self._began = None

    def _efforts(self) -> list[Effort]:
        summary = self.summary
        return [summary.effort, summary.goal_effort] if summary.mode == "goal" else [summary.effort]
