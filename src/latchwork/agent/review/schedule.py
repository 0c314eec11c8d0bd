"""Which phases are to run, or to run again."""

import re

from latchwork.config.settings import ReviewSettings
from latchwork.session.review import Phase, Review
from latchwork.session.review_events import PhaseName

_INTERFACE = re.compile(
    r"\b(?:ui|ux|gui|tui|user interfaces?|front-?ends?|css|stylesheets?|buttons?|dialogs?|modals?|menus?"
    r"|screens?|widgets?|tooltips?|sidebars?|toolbars?|checkbox(?:es)?|drop-?downs?|dashboards?"
    r"|(?:web|landing|login|settings|home) ?pages?)\b"
    r"|\w\.(?:html?|scss|[jt]sx|vue|svelte|xaml|qml|storyboard)\b",
    re.IGNORECASE,
)


def touches_interface(plan: str) -> bool:
    return _INTERFACE.search(plan) is not None


def phases_due(review: Review, settings: ReviewSettings) -> tuple[PhaseName, ...]:
    """Engineering follows every other phase, so none opens unless engineering has a round left."""
    *earlier, engineering = review.phases.values()
    if sum(each.ended or each.is_answered for each in engineering.rounds) >= settings.max_rounds:
        return ()
    due = [
        phase.name
        for phase in earlier
        if _is_wanted(phase, review, settings) and _is_due(phase, review, settings.max_rounds)
    ]
    return (*due, engineering.name) if due or _is_due(engineering, review, settings.max_rounds) else ()


def _is_wanted(phase: Phase, review: Review, settings: ReviewSettings) -> bool:
    if settings.phases:
        return phase.name in settings.phases
    # Design first runs on the plan that the product phase leaves, which may have lost its interface.
    product_has_closed = review.phases["product"].closed is not None
    return phase.name == "product" or (product_has_closed and touches_interface(review.text))


def _is_due(phase: Phase, review: Review, max_rounds: int) -> bool:
    if phase.state == "open" or phase.rounds_used >= max_rounds:
        return False
    if phase.closed is None:
        return True
    if phase.state == "deferred":
        return max_rounds > phase.closed.max_rounds
    return review.changed_by_owner or (phase.may_retry and phase.failure_id not in review.accepted)
