"""What a review puts before the plan's owner."""

from latchwork.core.errors import SessionStep, resume_step
from latchwork.session.review import Review
from latchwork.utils.format import pluralize, truncate_line
from latchwork.utils.paths import user_name


def summary(review: Review) -> str:
    """Return a line for each phase, failed reviewer, task and item that the owner should know of."""
    lines = []
    for phase in review.phases.values():
        if phase.state != "unused":
            lines.append(f"{phase.name} review: {phase.state} after {pluralize(phase.rounds_used, 'round')}")
        for round_ in phase.rounds:
            for reviewer, failure in sorted(round_.failures.items()):
                lines.append(f"  reviewer {reviewer} failed in round {failure.round}, {failure.code}")
    if any(round_.started.same_model for round_ in review.rounds):
        lines.append("both reviewers were the same model; --review-model names another")
    lines += [f"task {truncate_line(str(task), 300)}" for task in review.tasks]
    lines += [f"item {item.id}: {item.text}" for item in review.unaccepted]
    return "\n".join(lines)


def approval_conditions(review: Review) -> str:
    """Return the end of a pending approval's cause: what approval needs, and then the summary."""
    condition = ""
    if review.open_phase:
        condition = f"; it cannot be approved while the {review.open_phase.name} review is open"
    elif review.unaccepted:
        condition = f"; approving it needs --accept for {pluralize(len(review.unaccepted), 'item')}"
    return f"{condition}\n{summary(review)}"


def approval_steps(review: Review) -> list[SessionStep]:
    """Return the commands that lead from this review towards an approval."""
    if review.open_phase:
        return [resume_step("--review"), defer_step()]
    items = review.unaccepted
    accept_flags = [word for item in items for word in ("--accept", item.id)]
    steps = [resume_step("--approve", "--by", user_name(), *accept_flags)]
    # More rounds may settle anything but a dispute, which only the owner can decide.
    if review.tasks or any(item.kind != "dispute" for item in items):
        caps = [phase.closed.max_rounds for phase in review.phases.values() if phase.closed]
        steps.append(resume_step("--review", "--max-rounds", max(caps, default=1) + 2))
    return steps


def defer_step() -> SessionStep:
    """Return the command that defers the open phase."""
    return resume_step("--defer-review", "why it can wait", "--by", user_name())


def as_meta(review: Review) -> dict[str, object]:
    """Return the review's state for the `meta` of the JSON result's error."""
    return {
        "open_phase": review.open_phase.name if review.open_phase else None,
        "items": [{"id": item.id, "kind": item.kind, "text": item.text} for item in review.unaccepted],
        "tasks": [task._asdict() for task in review.tasks],
    }
