"""List the stored sessions, and delete old ones."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from latchwork.core import events
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.messages import Usage
from latchwork.core.modes import mode_named
from latchwork.core.result import Result
from latchwork.session.journal import FILE_NAME, RECORD_ERRORS, Journal, NewerFormatError, read_records
from latchwork.session.store import Store, is_live, workspace_of
from latchwork.utils.format import truncate_line
from latchwork.workspace.snapshots.snapshots import folder_name

# A killed turn's time ends at the last of these. Other records may come from the resume that cleans up.
_ACTIVITY_TYPES = {
    events.BudgetReservedEvent.type,
    events.UsageEvent.type,
    events.ModelResponseEvent.type,
    events.ToolCallEvent.type,
    events.CheckEvent.type,
    events.SnapshotEvent.type,
}


@dataclass
class SessionStats:
    turns: int = 0
    tokens: int = 0
    active_s: float = 0.0


@dataclass
class SessionSummary:
    """One session as `agent sessions` lists it."""

    session: str
    workspace: str | None
    updated: float = 0.0
    mode: str | None = None
    status: str = "killed"  # This is the last result's status, or else running, killed or damaged.
    code: str | None = None
    problem: str | None = None
    prompt: str = ""
    cost: Decimal | None = Decimal(0)
    stats: SessionStats = field(default_factory=SessionStats)
    goal_state: str | None = None
    objective: str = ""
    goal_stats: SessionStats = field(default_factory=SessionStats)  # Only turns in goal mode count here.

    @property
    def in_goal_mode(self) -> bool:
        return self.mode is not None and mode_named(self.mode).has_objective


def summarize(folder: Path) -> SessionSummary:
    """Return the summary of a stored session. Damage is reported in the summary and never raised."""
    summary = SessionSummary(folder.name, workspace_of(folder))
    builder = _SummaryBuilder(summary)
    count = 0
    try:
        summary.updated = (folder / FILE_NAME).stat().st_mtime
        for record in read_records(folder):
            builder.apply(record)
            count += 1
        builder.end_turn()
    except NewerFormatError as error:
        summary.problem = f"it has {error.description}"
    except (AgentError, OSError, *RECORD_ERRORS):
        summary.problem = f"{folder / FILE_NAME} cannot be read at line {count + 1}"
    if summary.problem:
        summary.status, summary.code = "damaged", None
    # A session that has only just started has no record yet.
    if (summary.status == "killed" or count == 0) and is_live(folder):
        summary.status, summary.problem = "running", None
    if summary.goal_state == "active" and summary.status != "running":
        summary.goal_state = "paused"
    if not summary.stats.tokens:
        summary.cost = None
    return summary


class _SummaryBuilder:
    """Adds records to a summary. It takes plain JSON, because validating events is several times slower."""

    def __init__(self, summary: SessionSummary) -> None:
        self._summary = summary
        self._turn_started: float | None = None
        self._last_activity = 0.0

    def apply(self, record: dict[str, Any]) -> None:
        time = float(record["time"])
        if record["type"] in _ACTIVITY_TYPES:
            self._last_activity = time
        if record["type"] == events.UsageEvent.type:
            self._add_usage(record)
        elif not record.get("agent"):
            self._apply_main_agent(record, time)

    def end_turn(self) -> None:
        if self._turn_started is None:
            return
        duration = max(0, self._last_activity - self._turn_started)
        for stats in self._current_stats():
            stats.active_s = round(stats.active_s + duration, 2)
        self._turn_started = None

    def _apply_main_agent(self, record: dict[str, Any], time: float) -> None:
        summary = self._summary
        match record["type"]:
            case events.TurnStartEvent.type:
                self.end_turn()
                summary.mode = str(record["mode"])
                summary.workspace = str(record["workspace"])
                summary.status, summary.code = "killed", None
                self._turn_started = self._last_activity = time
                for stats in self._current_stats():
                    stats.turns += 1
            case events.UserPromptEvent.type if not summary.prompt:
                summary.prompt = truncate_line(record["text"], 200)
            case events.GoalEvent.type:
                summary.goal_state = str(record["state"])
                summary.objective = truncate_line(record["objective"], 200) or summary.objective
            case Result.type:
                summary.status = str(record["status"])
                summary.code = str(record["code"]) if record["code"] else None
                if record["iterations"]:
                    self._last_activity = time
            case events.ImportEvent.type:
                summary.workspace = str(record["workspace"])

    def _add_usage(self, record: dict[str, Any]) -> None:
        if record["outcome"] == "released":
            return
        summary = self._summary
        if record["cost_usd"] is None:
            summary.cost = None
        elif summary.cost is not None:
            summary.cost += Decimal(record["cost_usd"])
        for stats in self._current_stats():
            stats.tokens += Usage(**record["usage"]).total_tokens

    def _current_stats(self) -> list[SessionStats]:
        """Return the totals that the current turn counts towards."""
        if self._summary.in_goal_mode:
            return [self._summary.stats, self._summary.goal_stats]
        return [self._summary.stats]


@dataclass
class PruneResult:
    """What `agent sessions --prune` deleted, and what it kept. The fields are its JSON output."""

    sessions: list[str] = field(default_factory=list)
    in_use: list[str] = field(default_factory=list)
    snapshot_stores: int = 0


def prune(store: Store, folders: Iterable[Path], unused_since: float) -> PruneResult:
    """Delete those of the sessions in `folders` that were last written before `unused_since`."""
    pruned = PruneResult()
    try:
        for folder in folders:
            with suppress(FileNotFoundError):  # Another prune may have deleted it.
                if (folder / FILE_NAME).stat().st_mtime >= unused_since:
                    continue
                if _delete_session(store, folder):
                    pruned.sessions.append(folder.name)
                else:
                    pruned.in_use.append(folder.name)
        pruned.snapshot_stores = _delete_unused_snapshots(store, pruned.sessions)
    except OSError as error:
        raise AgentError(ExitReason.SESSION, f"cannot delete {error.filename}: {error.strerror}") from error
    return pruned


def _delete_session(store: Store, folder: Path) -> bool:
    """Delete the session and return True, or return False if it is running."""
    try:
        journal = Journal(folder)  # Its lock keeps a resume from starting meanwhile.
    except AgentError:
        if is_live(folder):
            return False
        raise
    with closing(journal):
        _remove_folder(store, folder)
    return True


def _delete_unused_snapshots(store: Store, deleted: Collection[str]) -> int:
    """Delete the snapshot repositories that no session uses, and return how many there were.

    A workspace's sessions share one repository and nothing locks it, so it is deleted whole or not at all.
    """
    remaining = set(store.sessions.iterdir())
    sessions = {folder_name(folder.name) for folder in remaining}
    deleted_names = {folder_name(name) for name in deleted}
    unused = []
    for repository in store.snapshots.glob("[0-9a-f]" * len(folder_name(""))):
        if (store.snapshots / f"swap-{repository.name}.json").exists():
            continue  # It has the only copy of files that a killed run had set aside.
        users = {path.name for path in repository.glob("sessions/*")}
        for name in users & deleted_names:
            (repository / "sessions" / name).unlink(missing_ok=True)
        if not users & sessions:
            unused.append(repository)
    if not unused:
        return 0
    # A run in the middle of its first snapshot is not yet registered in the repository.
    workspaces = (summarize(folder).workspace for folder in remaining if is_live(folder))
    busy = {folder_name(os.path.realpath(workspace)) for workspace in workspaces if workspace}
    freed = 0
    for repository in unused:
        if repository.name not in busy and remaining.issuperset(store.sessions.iterdir()):
            _remove_folder(store, repository)
            freed += 1
    return freed


def _remove_folder(store: Store, folder: Path) -> None:
    """Remove a folder in one step, by moving it to the trash, and then empty the trash."""
    trash = store.root / "trash"
    trash.mkdir(mode=0o700, exist_ok=True)
    folder.rename(trash / os.urandom(8).hex())
    for path in trash.iterdir():
        shutil.rmtree(path, ignore_errors=True)
