"""The Python API. The command line is built on `open_runner`, as these functions are."""

import asyncio
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack

from latchwork.config.overrides import resolve_workspace
from latchwork.core.errors import AgentError, ExitReason, render_steps
from latchwork.core.events import Emit, Event
from latchwork.core.result import Result
from latchwork.runtime.cancellation import CancelToken
from latchwork.runtime.options import Keywords, ResumeKeywords, RunOptions, check_keywords
from latchwork.runtime.runner import SessionRunner
from latchwork.session.store import open_store
from latchwork.utils.concurrency import run_to_completion

EventHandler = Callable[[Event], object]


def run(prompt: str | None, *, on_event: EventHandler | None = None, **options: Unpack[Keywords]) -> Result:
    """Do a job in a new session, and return how it ended.

    The options are the flags of `agent run`, with underscores. `on_event` is called in this thread with
    each event, and last with the result. `AgentError` is raised only if no session could be started.
    """
    return _run_blocking(None, _options(prompt, options, Keywords), on_event)


def resume(
    session: str | os.PathLike[str],
    prompt: str | None = None,
    *,
    on_event: EventHandler | None = None,
    **options: Unpack[ResumeKeywords],
) -> Result:
    """Run another turn of a session, as `agent resume` does.

    `session` is an id, the start of one, "last", or an exported folder.
    """
    return _run_blocking(_reference(session), _options(prompt, options, ResumeKeywords), on_event)


async def run_async(
    prompt: str | None, *, on_event: EventHandler | None = None, **options: Unpack[Keywords]
) -> Result:
    """Do as `run` does, on the running event loop.

    If the task is cancelled, the run first ends its processes and writes its result to the journal.
    """
    return await _run_cancellable(None, _options(prompt, options, Keywords), on_event)


async def resume_async(
    session: str | os.PathLike[str],
    prompt: str | None = None,
    *,
    on_event: EventHandler | None = None,
    **options: Unpack[ResumeKeywords],
) -> Result:
    """Do as `resume` does, on the running event loop."""
    return await _run_cancellable(_reference(session), _options(prompt, options, ResumeKeywords), on_event)


def open_runner(
    reference: str | None, options: RunOptions, cancel_token: CancelToken, started: float | None = None
) -> SessionRunner:
    """Return a runner for the session that `reference` names, or for a new one. The caller closes it."""
    root, store = resolve_workspace(options.workspace), open_store()
    if reference is None:
        return SessionRunner(store, root, None, cancel_token, started, keeps_session=not options.no_session)
    if options.session_id or options.no_session:
        cause = "--session-id and --no-session are for a new session, not for a resume"
        raise AgentError(ExitReason.USAGE, cause)
    from latchwork.export.importing import session_folder

    folder = session_folder(reference, root, store)
    named_root = None if options.workspace is None else root
    return SessionRunner(store, named_root, folder, cancel_token, started)


def _options(prompt: object, keywords: Any, accepted: type) -> RunOptions:
    if not isinstance(prompt, str | None):
        raise AgentError(ExitReason.USAGE, f"the prompt must be a str, not {type(prompt).__name__}")
    check_keywords(keywords, accepted)
    return RunOptions.from_keywords(prompt, keywords)


def _reference(session: object) -> str:
    if isinstance(session, os.PathLike):
        return str(Path(session).absolute())
    if not isinstance(session, str):
        raise AgentError(ExitReason.USAGE, f"the session must be a str, not {type(session).__name__}")
    return session


async def _run_turn(reference: str | None, options: RunOptions, emit: Emit, token: CancelToken) -> Result:
    try:
        with closing(open_runner(reference, options, token)) as runner:
            return await runner.run(await runner.prepare(options), emit)
    except AgentError as error:
        error.next_steps = list(render_steps(error.next_steps, session=None))
        raise


class _GuardedHandler:
    """Calls the caller's `on_event`. If that raises, the run is stopped and the exception kept for later."""

    def __init__(self, on_event: EventHandler | None, token: CancelToken) -> None:
        if on_event is not None and not callable(on_event):
            raise AgentError(ExitReason.USAGE, "on_event must be a function that takes an event")
        self._on_event = on_event
        self._token = token
        self._failure: BaseException | None = None

    def __call__(self, event: Event) -> None:
        if self._on_event and not self._failure:
            try:
                self._on_event(event)
            except BaseException as error:
                self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._token.stop(AgentError(ExitReason.INTERRUPTED, f"the caller raised {type(error).__name__}"))

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


async def _run_cancellable(
    reference: str | None, options: RunOptions, on_event: EventHandler | None
) -> Result:
    token = CancelToken()
    handler = _GuardedHandler(on_event, token)
    result = await run_to_completion(_run_turn(reference, options, handler, token), token.interrupt)
    handler.raise_failure()
    return result


def _run_blocking(reference: str | None, options: RunOptions, on_event: EventHandler | None) -> Result:
    """Run the turn in a thread, and pass its events to this one.

    In this thread `asyncio.run` would install a signal handler, or fail where a loop is already running.
    A slow `on_event` also cannot hold up the time cap this way.
    """
    token = CancelToken()
    handler = _GuardedHandler(on_event, token)
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(asyncio.run(_run_turn(reference, options, events.put, token)))
        except BaseException as error:
            outcome.set_exception(error)
        events.put(None)

    thread = threading.Thread(target=work, name="latchwork")
    thread.start()
    try:
        while (event := events.get()) is not None:
            handler(event)
    except BaseException as error:  # Ctrl-C arrives here.
        handler.fail(error)
    thread.join()
    handler.raise_failure()
    return outcome.result()
