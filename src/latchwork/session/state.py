"""The state that outlives a turn, derived from the journal's events."""

from dataclasses import replace

from latchwork.core.attempt_events import HandoverEvent
from latchwork.core.events import (
    MAIN_AGENT,
    BreakerEvent,
    CallDeniedEvent,
    CheckEvent,
    CheckWritesEvent,
    Event,
    GoalEvent,
    GoalState,
    ImportEvent,
    KnownFailuresEvent,
    SessionStartEvent,
    SetupEvent,
    SnapshotEvent,
    TurnStartEvent,
    UndoEvent,
    WriteSpan,
    WriteSpansEvent,
)
from latchwork.core.modes import mode_named
from latchwork.core.result import Result


class Goal:
    """The session's objective, and how far the work on it has come."""

    def __init__(self) -> None:
        self.objective = ""
        self.state: GoalState | None = None  # This is None in a session that never had a goal.

    def apply(self, event: Event) -> None:
        if isinstance(event, GoalEvent):
            self.state = event.state
            self.objective = event.objective or self.objective


class SessionState:
    """What the session's events say about its turns, its baseline and its test runs."""

    def __init__(self) -> None:
        self.workspace = ""
        self.imported = False  # The session was imported, and no turn has run here since.
        self.breaker_latched = False  # Only the hook of `run_tests` clears this, when a turn starts.
        self.base_commit: str | None = None  # An undo or an import starts the changes anew.
        self.setup: tuple[str, str] | None = None  # The last set-up that succeeded, and its workspace.

        # These describe the latest turn.
        self.turn: TurnStartEvent | None = None
        self.result: Result | None = None  # This is None if the turn was killed or still runs.
        self.denied: list[CallDeniedEvent] = []
        self.fallback_check: str | None = None  # The command that a verdict ran for want of a check.

        self._reset_baseline()

    def _reset_baseline(self) -> None:
        """Forget all that is measured from the baseline, which a failed turn does not move."""
        self.snapshot: SnapshotEvent | None = None
        self.needs_baseline = False  # The session was imported, and its baseline has yet to be rebuilt.
        self.known_failures: dict[str, tuple[str, ...]] = {}  # By the command of the check.
        # The files that only the check or a hook has changed, each with the tree that has it as written.
        self.check_outputs: dict[str, str] = {}
        self.write_spans: list[WriteSpan] = []
        self.red_seen = False
        self.last_red_command: str | None = None  # This is set while the model's last tests were red.
        self._last_red_is_check = False

    def apply(self, event: Event) -> None:
        """Update the state with the journal's next event."""
        match event:
            case SessionStartEvent():
                self.workspace = event.workspace
            case TurnStartEvent():
                self._start_turn(event)
            case CallDeniedEvent():
                # The result lists the denied calls of all agents alike.
                self.denied.append(replace(event, agent=MAIN_AGENT))
            case SetupEvent():
                self.setup = event.command, self.workspace
            case HandoverEvent(setup=str(command)):
                self.setup = command, self.workspace
            case BreakerEvent():
                self.breaker_latched = event.latched
            case KnownFailuresEvent():
                self.known_failures = event.by_command
            case ImportEvent():
                self._apply_import(event)
            case UndoEvent():
                self.base_commit = None
                self._reset_baseline()
            case SnapshotEvent():
                self.snapshot = event
                self.needs_baseline = False
            case CheckEvent(by="model" | "verdict"):
                self._apply_test_run(event)
            case CheckWritesEvent():
                self.check_outputs |= dict.fromkeys(event.paths, event.tree)
            case WriteSpansEvent():
                self.write_spans += event.spans
            case Result():
                self.result = event
                only_answered = self.turn is not None and mode_named(self.turn.mode).only_answers
                if event.exit_code == 0 and not only_answered:
                    self._reset_baseline()

    def _start_turn(self, event: TurnStartEvent) -> None:
        self.workspace = event.workspace
        self.imported = False
        self.base_commit = event.base_commit
        self.turn = event
        self.result = None
        self.denied = []
        self.fallback_check = None

    def _apply_import(self, event: ImportEvent) -> None:
        self.workspace = event.workspace
        self.imported = True
        self.base_commit = None
        self.setup = None
        self.write_spans = []
        self.check_outputs = dict.fromkeys(self.check_outputs, "")
        # An export has no snapshots, so the baseline of unfinished work must be rebuilt.
        if self.snapshot and (
            self.snapshot.moment == "start" or self.snapshot.tree != self.snapshot.baseline
        ):
            self.needs_baseline = True
        self.snapshot = None

    def _apply_test_run(self, run: CheckEvent) -> None:
        if run.by == "verdict" and self.turn and not self.turn.demands.checks:
            self.fallback_check = run.command
        if run.state not in ("red", "green"):
            return
        if run.state == "red":
            self.red_seen = True
        if run.by == "verdict":
            self._last_red_is_check = self.last_red_command is not None
        elif self._last_red_is_check:
            return  # Once a command has served as the check, no other run of the model's takes its place.
        elif run.state == "red":
            self.last_red_command = run.command
        elif run.passed_count is not None or run.command == self.last_red_command:
            self.last_red_command = None
