"""A goal's objective and state, folded from the journal's events."""

from latchwork.events import Event, GoalChanged, GoalState


class Goal:
    def __init__(self) -> None:
        self.objective = ""
        self.state: GoalState | None = None  # None in a session that never had a goal

    def apply(self, event: Event) -> None:
        if isinstance(event, GoalChanged):
            self.state = event.state
            self.objective = event.objective or self.objective
