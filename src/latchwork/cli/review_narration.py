"""Words for the events of a review."""

from collections.abc import Iterator

from latchwork.cli.narration import Line, quoted, said
from latchwork.events import Event
from latchwork.session import review_events as events
from latchwork.wording import counted, listed, shortened


def review_lines(event: Event) -> Iterator[Line]:
    match event:
        case events.PhasesOpened():
            yield said(f"[REVIEW] to run: {', '.join(event.phases)}", "badge")
        case events.RoundStarted():
            models = f"{event.models[0]} twice" if event.same_model else " and ".join(event.models)
            yield said(f"[REVIEW] {event.phase}, round {event.round}: {models}", "badge")
        case events.Reported():
            yield said(f"reviewer {event.reviewer}: {counted(len(event.findings), 'finding')}", "plain")
            for each in event.findings:
                state = "" if each.state == "open" else f", {each.state}"
                links = f", agrees with {listed(each.agrees_with, 3)}" if each.agrees_with else ""
                about = f"{each.id} ({each.severity}, line {each.line}{state}{links})"
                yield quoted(f"{about}: {shortened(each.problem, 200)}")
        case events.ReviewerFailed():
            yield said(
                f"reviewer {event.reviewer} failed, {event.code}: {shortened(event.cause, 160)}", "bad"
            )
        case events.RoundEnded() if event.settled:
            yield said(f"settled: {listed(event.settled, 10)}", "good")
        case events.PhaseClosed():
            by = f" by {event.by}" if event.by else ""
            tasks = f"; {counted(len(event.tasks), 'finding')} left as tasks" if event.tasks else ""
            yield said(
                f"[REVIEW] {event.phase} {event.state}{by}: {shortened(event.reason, 160)}{tasks}", "badge"
            )
        case events.ItemAccepted():
            yield said(f"[REVIEW] {event.id} accepted by {event.by}", "badge")
        case events.ApprovalHeld():
            yield said(f"[REVIEW] the approval by {event.by} does not take effect yet", "badge")
