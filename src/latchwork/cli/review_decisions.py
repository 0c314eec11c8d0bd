"""What the owner decides about a plan's review, by flags or at the terminal."""

from collections.abc import Sequence
from copy import deepcopy

from latchwork.cli import options
from latchwork.config.settings import ReviewSettings
from latchwork.errors import AgentError, Ending
from latchwork.events import Event
from latchwork.prompter import Prompter
from latchwork.session.plan import Plan
from latchwork.session.review import Review
from latchwork.session.review_events import ApprovalHeld, ItemAccepted, PhaseClosed
from latchwork.wording import listed, shortened


def review_events(
    values: options.Values,
    plan: Plan,
    before: Sequence[Event],
    settings: ReviewSettings,
    reason: str,
    by: str,
) -> list[Event]:
    """A deferral, acceptances and a held approval. Each is judged on the plan as those before it leave it."""
    plan = deepcopy(plan)
    for event in before:
        plan.apply(event)
    review = plan.under_review()
    events: list[Event] = []
    if values.get("defer_review"):
        events.append(deferral := _deferral(review, settings, reason, by))
        review.apply(deferral)
    for name in _named_items(values.get("accept") or (), review):
        events.append(acceptance := ItemAccepted(name, review.hash, by))
        review.apply(acceptance)
    if values.get("approve") and (review.open_phase or review.unaccepted):
        events.append(ApprovalHeld(review.hash, by, tuple(item.id for item in review.unaccepted)))
    return events


async def ask_about_items(prompter: Prompter, review: Review) -> list[str] | None:
    """The ids of the items, if the owner accepts every one."""
    for item in review.unaccepted:
        typed = await prompter.ask(f"Item {item.id}:", item.text, "Accept it? [y]es, [n]o:")
        if (typed or "").lower() not in ("y", "yes"):
            return None
    return [item.id for item in review.unaccepted]


def _deferral(review: Review, settings: ReviewSettings, reason: str, by: str) -> PhaseClosed:
    if (phase := review.open_phase) is None:
        raise AgentError(Ending.USAGE, "no phase of review is open, so there is nothing to defer")
    if not reason:
        raise AgentError(Ending.USAGE, "--defer-review needs a reason", ["give the reason as the prompt"])
    tasks = tuple(each.id for each in phase.open_findings)
    return PhaseClosed(phase.name, "deferred", reason, settings.max_rounds, tasks, by)


def _named_items(given: Sequence[str], review: Review) -> list[str]:
    names = dict.fromkeys(name.strip().lower() for each in given for name in each.split(","))
    known = [item.id for item in review.items]
    for name in names:
        if name not in known:
            there_are = f"the items are {listed(known, 20)}" if known else "it has none"
            raise AgentError(Ending.USAGE, f"the review has no item {shortened(name, 60)!r}; {there_are}")
    return [name for name in names if name not in review.accepted]
