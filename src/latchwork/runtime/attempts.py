"""Make a run's attempts one after another, each as a session of its own that starts from the baseline."""

import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from latchwork.agent import prompts
from latchwork.core.attempt_events import AttemptEndEvent, AttemptRecord, HandoverEvent
from latchwork.core.errors import AgentError, ExitReason, SessionStep, as_agent_error, resume_step
from latchwork.core.events import (
    PLAN_TOPIC,
    CostCapEvent,
    Event,
    KnownFailuresEvent,
    NoticeEvent,
    WriteSpansEvent,
)
from latchwork.core.result import Attempt, Result, with_error
from latchwork.runtime.cancellation import CancelToken
from latchwork.runtime.request import TurnRequest
from latchwork.runtime.turn import TurnEnding, follow_workspace
from latchwork.session.handover import open_attempt
from latchwork.session.session import Session
from latchwork.session.set_aside import AttemptFiles
from latchwork.session.store import Store, new_id
from latchwork.utils.format import join_limited, truncate_line
from latchwork.verification.requirements import resolve_requirements
from latchwork.workspace.lock import WorkspaceLock
from latchwork.workspace.repository import committed_since
from latchwork.workspace.snapshots.snapshots import Snapshots

# These endings are the model's own failures. Another attempt would meet any other ending again.
_WORTH_ANOTHER_ATTEMPT = {
    ExitReason.CONTEXT_OVERFLOW,
    ExitReason.REFUSED,
    ExitReason.TRUNCATED,
    ExitReason.MAX_ITERATIONS,
    ExitReason.TEST_ITERATION_LIMIT,
    ExitReason.STUCK,
    ExitReason.STALLED,
    ExitReason.BLOCKED,
    ExitReason.CHECK_FAILED,
    ExitReason.TESTS_WEAKENED,
    ExitReason.NO_CHANGES,
    ExitReason.OUTPUT_SCHEMA,
    ExitReason.UNPROVEN,
}


class AttemptRunner:
    """Runs attempts until one completes, or else leaves the best one's work in place.

    Every step is journalled before it is taken, so that a run that was killed can go on from any of them.
    """

    def __init__(
        self,
        session: Session,
        request: TurnRequest,
        store: Store,
        cancel_token: CancelToken,
        lock: WorkspaceLock,
        run_turn: Callable[[TurnRequest, Session], Awaitable[TurnEnding]],
    ) -> None:
        self.session = session  # Its work is the one in the workspace. The caller closes it.
        self._request = request
        self._store = store
        self._cancel_token = cancel_token
        self._lock = lock
        self._run_turn = run_turn

    async def run(self) -> Result:
        """Return the run's result, which is that of `session` with every attempt's usage."""
        request = self._request
        is_between_attempts = self.session.attempts.result is not None and not request.prompt
        if is_between_attempts:
            for event in request.initial_events:
                self.session.emit(event)
        while True:
            if not is_between_attempts:
                ending = await self._run_turn(self._request, self.session)
                if ending.error is None or ending.error.reason not in _WORTH_ANOTHER_ATTEMPT:
                    return self._summarize(ending.result)
            try:
                if not is_between_attempts:
                    self._end_attempt(ending)
                is_between_attempts = False
                if not await self._go_on():
                    assert self.session.attempts.result
                    return self._summarize(self.session.attempts.result)
            except Exception as caught:
                return self._summarize(self._stopped_by(as_agent_error(caught)))

    def _end_attempt(self, ending: TurnEnding) -> None:
        session, error = self.session, ending.error
        assert error
        number = session.attempts.number
        account = _account(number, ending.result, error)
        session.emit(AttemptEndEvent(number, error.code, error.cause, ending.failing_tests, account))
        # Only the run's own result is shown, as callers take a result to be the last event.
        session.record(ending.result)
        self._request = replace(
            self._request, tokens_used=self._request.tokens_used + ending.result.usage.total_tokens
        )

    async def _go_on(self) -> bool:
        """Start the next attempt and return True, or put the best one's work in place."""
        state = self.session.attempts
        await self._cancel_token.run(self._lock.acquire(self.session.emit))
        # A resume between two attempts begins no turn that would do this.
        await follow_workspace(self._request.root, self.session, self._store)
        if state.is_coming_back:
            await self._bring_back()
        elif state.set_aside or await self._can_go_back():
            if state.made < self._request.attempts:
                await self._start_next()
                return True
            await self._keep_best()
        return False

    async def _can_go_back(self) -> bool:
        """Return whether the attempt's work can be taken out, which it cannot once it is committed."""
        committed = await committed_since(self._request.root, self.session.history.base_commit)
        if not committed or committed.isdisjoint(await self._files().work()):
            return True
        note = "this attempt's work has been committed, so it stays and no other attempt is made"
        self.session.emit(NoticeEvent(note))
        return False

    async def _start_next(self) -> None:
        previous, request = self.session, self._request
        history, number = previous.history, previous.attempts.made + 1
        assert history.turn
        successor = new_id()
        await self._set_aside(successor)
        carried: list[Event] = [
            HandoverEvent(previous.id, number, self._records(), history.setup[0] if history.setup else None)
        ]
        if history.known_failures:
            carried.append(KnownFailuresEvent(history.known_failures))
        models = await request.models.for_attempt(number)
        requirements = await resolve_requirements(
            request.root, request.requirements, history.turn.demands, search_path=None
        )
        self._request = replace(
            request,
            models=models,
            prompt=_task(previous),
            images=tuple(image for event in previous.conversation.instructions for image in event.images),
            objective=previous.goal.objective if request.mode.has_objective else None,
            requirements=requirements,
            initial_events=(),
        )
        self._switch_to(Session(self._store.create_named(successor)), *carried)

    async def _keep_best(self) -> None:
        """Bring back the attempt with the fewest failing tests, or else the latest, that is still stored."""
        records = self._records()
        for record in sorted(records, key=_rank):
            if record.number == self.session.attempts.number:
                if self.session.attempts.set_aside:
                    await self._bring_back()
                return
            best = open_attempt(record.attempt.session, self._store)
            if best is None:
                continue
            try:
                if (
                    best.attempts.set_aside is None
                    or best.history.workspace != self.session.history.workspace
                ):
                    continue
                await self._set_aside(best.id)
                others = tuple(other for other in records if other is not record)
                handover = HandoverEvent(self.session.id, record.number, others)
                self._switch_to(best, handover)
            finally:
                if best is not self.session:
                    best.close()
            await self._bring_back()
            return

    async def _set_aside(self, successor: str) -> None:
        """Take the current attempt's work out of the workspace, for the session `successor`."""
        session, files = self.session, self._files()
        event = session.attempts.set_aside or await files.prepare(successor, self._folder_for_copies())
        session.emit(replace(event, successor=successor))
        may_have_mattered = await files.take_out(event)
        snapshot = session.history.snapshot
        if may_have_mattered or not snapshot or snapshot.baseline != event.baseline:
            self._request.baseline_runs.clear()

    async def _bring_back(self) -> None:
        assert self.session.attempts.set_aside
        await self._files().put_back(self.session.attempts.set_aside)

    def _switch_to(self, session: Session, *first_events: Event) -> None:
        """Hand the run over, with all that binds every attempt. If that fails, it stays where it is."""
        previous, events = self.session, [*first_events]
        if previous.ledger.cap is not None and previous.ledger.cap != session.ledger.cap:
            events.append(CostCapEvent(previous.ledger.cap, None, None, lifts_stop=False))
        # With these, the verdict notices a check that depends on an ignored file that was changed.
        known = set(session.history.write_spans)
        if spans := tuple(span for span in previous.history.write_spans if span not in known):
            events.append(WriteSpansEvent(spans))
        try:
            session.open_after(previous, self._request.root, events)
        except BaseException:
            session.close()
            raise
        self.session = session
        previous.close()

    def _files(self) -> AttemptFiles:
        root, session = self._request.root, self.session
        return AttemptFiles(root, session, Snapshots(root, self._store.snapshots, session.id))

    def _folder_for_copies(self) -> Path:
        # Without a session, the copies are all that is left of an attempt and of any edit mixed with it.
        parent = self._store.saved / self.session.id if self._store.private else self.session.folder
        return parent / f"set-aside-{self.session.attempts.made}"

    def _records(self, result: Result | None = None) -> tuple[AttemptRecord, ...]:
        """Return the record of every attempt, in order. `result` is that of one that has not failed."""
        session, state = self.session, self.session.attempts
        result = state.result or result
        assert result
        attempt = Attempt(
            session=session.id,
            model=result.model,
            exit_code=result.exit_code,
            code=result.code,
            evidence=result.evidence,
            failing_tests=state.end.failing_tests if state.end else None,
            usage=session.ledger.session.total(),
        )
        account = state.end.account if state.end else ""
        own = AttemptRecord(
            state.number, attempt, session.ledger.session_by_model, session.ledger.own_share, account
        )
        return tuple(sorted((*state.others, own), key=lambda record: record.number))

    def _stopped_by(self, error: AgentError) -> Result:
        """Return the result of a run that was stopped between two attempts."""
        steps = [*error.next_steps]
        if not any(isinstance(step, SessionStep) for step in steps):
            steps.append(resume_step())
        last = self.session.attempts.result or Result(session=self.session.id)
        return with_error(last, AgentError(error.reason, error.cause, steps, error.meta))

    def _summarize(self, result: Result) -> Result:
        attempts = tuple(record.attempt for record in self._records(result))
        if self._store.private:
            attempts = tuple(replace(attempt, session=None) for attempt in attempts)
        usage, usage_by_model = self.session.ledger.run_usage()
        duration = round(time.monotonic() - self._request.started, 2)
        return replace(
            result, attempts=attempts, usage=usage, usage_by_model=usage_by_model, duration_s=duration
        )


def _rank(record: AttemptRecord) -> tuple[float, int]:
    failing = record.attempt.failing_tests
    return math.inf if failing is None else failing, -record.number


def _task(session: Session) -> str:
    """Return all that the user has asked of the session, with any plan that they approved."""
    conversation = session.conversation
    parts = [event.text for event in conversation.instructions if event.text not in ("", prompts.CARRY_ON)]
    if plan := conversation.topics.get(PLAN_TOPIC):
        parts.append(plan.text)
    return "\n\n".join(dict.fromkeys(parts))


def _account(number: int, result: Result, error: AgentError) -> str:
    """Return a line on what an attempt tried and how it failed."""
    parts = [f"Attempt {number} changed {join_limited(result.changed_files) or 'nothing'}"]
    if result.answer:
        parts.append(f'it said "{truncate_line(result.answer, 300)}"')
    failures = [name for check in result.checks for name in check.failures]
    if error.reason is not ExitReason.CHECK_FAILED or not failures:
        cause = error.reason.title if error.cause in result.answer else error.cause
        parts.append(f"it ended with: {truncate_line(cause, 300)}")
    if failures:
        parts.append(f"failing: {truncate_line(join_limited(failures, 3), 300)}")
    return "; ".join(parts)
