"""Derive the session's plan and its state from the journal's events."""

import hashlib
from typing import TYPE_CHECKING, Literal

from latchwork.core.events import Event, PlanDecisionEvent, PlanProposedEvent, UserPromptEvent
from latchwork.core.review_events import ReviewEvent

if TYPE_CHECKING:
    from latchwork.session.review import Review

MAX_PLAN_CHARACTERS = 200_000


class Plan:
    """The latest plan, with the decision on it and its review."""

    def __init__(self) -> None:
        self.text = ""
        self.hash = ""
        self.state: Literal["none", "proposed", "approved", "revise", "rejected"] = "none"
        self.instructions: list[str] = []
        self.review: Review | None = None

    @property
    def briefing(self) -> str:
        """Return the text that the model is to carry out: the plan, and any tasks from its review."""
        tasks = self.review.tasks if self.review and self.state == "approved" else []
        if not tasks:
            return self.text
        listed = "\n".join(f"- {task}" for task in tasks)
        return f"{self.text}\n\nIts review left these tasks. Do them too:\n{listed}"

    @property
    def review_is_live(self) -> bool:
        """Return whether the plan has a review and is still undecided."""
        return self.review is not None and self.state in ("proposed", "revise")

    def apply(self, event: Event) -> None:
        match event:
            case UserPromptEvent() if event.text and not event.agent:
                self.instructions.append(event.text)
            case PlanProposedEvent():
                if self.state in ("approved", "rejected"):  # This is a new plan, not a revision.
                    self.review = None
                self.text, self.hash, self.state = event.text, event.hash, "proposed"
            case PlanDecisionEvent() if event.hash == self.hash:
                self.state = event.decision
        if isinstance(event, ReviewEvent):
            self.under_review()
        if self.review:
            self.review.apply(event)

    def under_review(self) -> "Review":
        """Return the plan's review, starting an empty one if there is none."""
        from latchwork.session.review import Review  # Most runs have no review, and start faster without it.

        if self.review is None:
            self.review = Review(self.text, self.hash)
        return self.review


def plan_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
