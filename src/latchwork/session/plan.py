"""The plan and where it stands, folded from the journal's events."""

import hashlib
from typing import Literal

from latchwork.events import Event, PlanDecided, PlanProposed


class Plan:
    def __init__(self) -> None:
        self.text = ""
        self.hash = ""
        self.state: Literal["none", "proposed", "approved", "revise", "rejected"] = "none"

    @property
    def briefing(self) -> str:
        """What the model is given to carry out."""
        return self.text

    def apply(self, event: Event) -> None:
        match event:
            case PlanProposed():
                self.text, self.hash, self.state = event.text, event.hash, "proposed"
            case PlanDecided() if event.hash == self.hash:
                self.state = event.decision


def plan_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
