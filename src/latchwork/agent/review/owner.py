"""What a review puts before the plan's owner."""

import shlex

from latchwork.errors import SESSION, AgentError
from latchwork.paths import user_name
from latchwork.session.review import Review
from latchwork.wording import counted, shortened


def notes(review: Review) -> list[str]:
    """All that the owner should know besides the items."""
    lines = []
    for phase in review.phases.values():
        if phase.state != "unused":
            lines.append(f"{phase.name} review: {phase.state} after {counted(phase.rounds_used, 'round')}")
        lines += [
            f"  reviewer {each.reviewer} failed in round {each.round}, {each.code}"
            for past in phase.rounds
            for _, each in sorted(past.failures.items())
        ]
    if any(each.started.same_model for each in review.rounds):
        lines.append("both reviewers were the same model; --review-model names another")
    return lines + [f"task {shortened(str(task), 300)}" for task in review.tasks]


def summary(review: Review) -> str:
    return "\n".join([*notes(review), *(f"item {item.id}: {item.text}" for item in review.unaccepted)])


def explain_wait(pending: AgentError, review: Review) -> None:
    """Adds the review to an ending whose first step is to approve."""
    items, approve = review.unaccepted, pending.next_steps.pop(0)
    if phase := review.open_phase:
        pending.cause += f"; it cannot be approved while the {phase.name} review is open"
        steps = [f"agent resume {SESSION} --review", defer_step()]
    else:
        pending.cause += f"; approving it needs --accept for {counted(len(items), 'item')}" if items else ""
        steps = [" ".join([approve, *(f"--accept {shlex.quote(item.id)}" for item in items)])]
        if review.tasks or any(item.kind != "dispute" for item in items):
            steps.append(f"agent resume {SESSION} --review --max-rounds {_more_rounds(review)}")
    pending.cause += f"\n{summary(review)}"
    pending.next_steps[:0] = steps
    pending.meta |= {
        "open_phase": phase and phase.name,
        "items": [{"id": item.id, "kind": item.kind, "text": item.text} for item in items],
        "tasks": [task._asdict() for task in review.tasks],
    }


def defer_step() -> str:
    return f'agent resume {SESSION} --defer-review "why it can wait" --by {shlex.quote(user_name())}'


def _more_rounds(review: Review) -> int:
    return max((phase.closed.max_rounds for phase in review.phases.values() if phase.closed), default=1) + 2
