"""The plan and where it stands, folded from the journal's events."""

import hashlib
from typing import TYPE_CHECKING, Literal

from latchwork.events import Event, Instructed, PlanDecided, PlanProposed

if TYPE_CHECKING:
    from latchwork.session.review import Review

REVIEW_EVENTS = "review_"  # how their types begin


class Plan:
    def __init__(self) -> None:
        self.text = ""
        self.hash = ""
        self.state: Literal["none", "proposed", "approved", "revise", "rejected"] = "none"
        self.instructions: list[str] = []
        self.review: Review | None = None

    @property
    def briefing(self) -> str:
        """What the model is given to carry out."""
        if not (self.state == "approved" and self.review and (tasks := self.review.tasks)):
            return self.text
        return "\n".join(
            [self.text, "", "Its review left these tasks. Do them too:", *(f"- {each}" for each in tasks)]
        )

    @property
    def review_is_live(self) -> bool:
        return self.review is not None and self.state in ("proposed", "revise")

    def apply(self, event: Event) -> None:
        match event:
            case Instructed() if event.text and not event.agent:
                self.instructions.append(event.text)
            case PlanProposed():
                if self.state in ("approved", "rejected"):  # a new plan, not a revision
                    self.review = None
                self.text, self.hash, self.state = event.text, event.hash, "proposed"
            case PlanDecided() if event.hash == self.hash:
                self.state = event.decision
        if event.type.startswith(REVIEW_EVENTS):
            self.under_review()
        if self.review:
            self.review.apply(event)

    def under_review(self) -> "Review":
        """The plan's review, which is empty if it has only now begun."""
        from latchwork.session.review import Review

        self.review = self.review or Review(self.text, self.hash)
        return self.review


def plan_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
