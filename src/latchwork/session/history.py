"""What earlier turns leave to the next one, folded from the journal's events."""

from latchwork.events import Checked, Event, Result, SessionStarted, SnapshotTaken, TurnStarted


class History:
    def __init__(self) -> None:
        self.workspace = ""
        self.turn: TurnStarted | None = None
        self.result: Result | None = None  # of the latest turn, unless it was killed or still runs
        # These hold since the last completed turn: resuming a failed one forgives nothing.
        self.snapshot: SnapshotTaken | None = None
        self.red_seen = False
        self.last_red_command: str | None = None  # set while the model's last tests were red

    def apply(self, event: Event) -> None:
        match event:
            case SessionStarted():
                self.workspace = event.workspace
            case TurnStarted():
                self.turn, self.result, self.workspace = event, None, event.workspace
            case SnapshotTaken():
                self.snapshot = event
            case Checked(state="red" | "green" as state):
                self.red_seen |= state == "red"
                if event.by == "model":
                    self.last_red_command = event.command if state == "red" else None
            case Result():
                self.result = event
                if event.exit_code == 0:
                    self.snapshot, self.red_seen, self.last_red_command = None, False, None
