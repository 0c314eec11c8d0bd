"""What earlier turns leave to the next one, folded from the journal's events."""

from latchwork.events import (
    Checked,
    CheckWrote,
    Denied,
    Event,
    Imported,
    KnownFailures,
    Result,
    SessionStarted,
    SnapshotTaken,
    TurnStarted,
    Undone,
)


class History:
    def __init__(self) -> None:
        self.workspace = ""
        self.turn: TurnStarted | None = None
        self.result: Result | None = None  # of the latest turn, unless it was killed or still runs
        self.imported = False  # and no turn has run here since
        self.denied: list[Denied] = []  # in the latest turn
        self._start_afresh()

    def _start_afresh(self) -> None:
        """These hold since the last completed turn: resuming a failed one forgives nothing."""
        self.known_failures: dict[str, tuple[str, ...]] | None = None
        self.snapshot: SnapshotTaken | None = None
        self.owes_originals = False  # an import, whose baseline has yet to be rebuilt
        self.red_seen = False
        self.check_wrote: set[str] = set()
        self._stood_in = False
        self.last_red_command: str | None = None  # set while the model's last tests were red

    def apply(self, event: Event) -> None:
        match event:
            case SessionStarted():
                self.workspace = event.workspace
            case TurnStarted():
                self.turn, self.result, self.workspace = event, None, event.workspace
                self.denied, self.imported = [], False
            case Denied():
                self.denied.append(Denied(event.tool, event.subject, event.reason))  # whichever agent it was
            case KnownFailures():
                self.known_failures = event.by_command
            case Imported():
                self.imported, self.workspace = True, event.workspace
                # The snapshots stayed behind.
                last, self.snapshot = self.snapshot, None
                self.owes_originals |= bool(last and (last.moment == "start" or last.tree != last.baseline))
            case Undone():
                self._start_afresh()
            case SnapshotTaken():
                self.snapshot, self.owes_originals = event, False
            case Checked(state="red" | "green" as state, by="model" | "verdict"):
                self.red_seen |= state == "red"
                self._follow_stand_in(event)
            case CheckWrote():
                self.check_wrote.update(event.paths)
            case Result():
                self.result = event
                if event.exit_code == 0 and not (self.turn and self.turn.mode == "discuss"):
                    self._start_afresh()

    def _follow_stand_in(self, run: Checked) -> None:
        """Once a command has stood in as the check, no other green run takes its place."""
        if run.by == "verdict":
            self._stood_in = self.last_red_command is not None
        elif not self._stood_in and run.state == "red":
            self.last_red_command = run.command
        elif not self._stood_in and (run.passed_count is not None or run.command == self.last_red_command):
            self.last_red_command = None
