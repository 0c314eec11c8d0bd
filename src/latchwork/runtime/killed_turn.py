"""Finish the records of a turn whose process the watchdog has killed."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from latchwork.core.errors import AgentError, SessionStep, resume_step
from latchwork.core.events import SnapshotEvent
from latchwork.core.result import Result, with_error
from latchwork.session.session import Session
from latchwork.session.store import Store, process_marker
from latchwork.workspace.shell.processes import end_survivors
from latchwork.workspace.snapshots.snapshots import Snapshots

_SNAPSHOT_TIMEOUT = 0.5


def close_killed_turn(
    store: Store, session_id: str, stop: AgentError, on_result: Callable[[Result], object], *, is_ended: bool
) -> None:
    """End the turn's processes, and journal its result.

    `on_result` gets the result each time that more of it is known, as the caller may not wait for the end.
    `is_ended` says that the run had journalled its own result.
    """
    folder = store.sessions / session_id
    with suppress(AgentError, OSError):
        asyncio.run(end_survivors(process_marker(folder)))
        with closing(Session(folder)) as session:
            session.replay()
            if is_ended and session.history.result:
                on_result(session.history.result)
                return
            result = _result_so_far(session, store)
            on_result(with_error(result, stop))
            if session.history.result is None:  # Between two attempts, the journal lacks nothing.
                session.open(Path(session.history.workspace), lambda _event: None)
                session.answer_open_calls(stop.code)
                changed_files = asyncio.run(_last_snapshot(session, store))
                steps = [*(stop.next_steps or [resume_step()]), SessionStep("undo")]
                stop = AgentError(stop.reason, stop.cause, steps, stop.meta)
                on_result(_journal(session, with_error(replace(result, changed_files=changed_files), stop)))
    if store.private:
        shutil.rmtree(store.private, ignore_errors=True)


def _journal(session: Session, result: Result) -> Result:
    """Journal the result with only its turn's usage, and return it masked, with the usage that it had.

    An export is valid only if a result that lists no attempts adds up to its own turn's requests.
    """
    usage, usage_by_model = session.ledger.turn_usage()
    recorded = session.emit(replace(result, usage=usage, usage_by_model=usage_by_model))
    return replace(recorded, usage=result.usage, usage_by_model=result.usage_by_model)


def _result_so_far(session: Session, store: Store) -> Result:
    history, ledger = session.history, session.ledger
    usage, usage_by_model = ledger.run_usage() if session.attempts.others else ledger.turn_usage()
    return Result(
        session=None if store.private else session.id,
        model=history.turn.model if history.turn else None,
        answer=session.conversation.last_text,
        iterations=session.conversation.iterations,
        usage=usage,
        usage_by_model=usage_by_model,
        denied_calls=tuple(history.denied),
        workspace=history.workspace,
        base_commit=history.base_commit,
    )


async def _last_snapshot(session: Session, store: Store) -> tuple[str, ...]:
    """Journal the turn's last snapshot if that is quick, and return the files that have changed."""
    previous = session.history.snapshot
    if previous is None:
        return ()
    snapshots = Snapshots(Path(session.history.workspace), store.snapshots, session.id)
    with suppress(AgentError, TimeoutError):
        async with asyncio.timeout(_SNAPSHOT_TIMEOUT):
            if previous.moment == "start":
                previous = session.emit(
                    SnapshotEvent("end", (await snapshots.take()).tree, previous.baseline)
                )
            changes = await snapshots.changes(previous.baseline, previous.tree)
            return tuple(
                change.path for change in changes if change.path not in session.history.check_outputs
            )
    return ()
