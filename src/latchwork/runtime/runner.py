"""The runner, which owns a session and its deadline for as long as one caller works on it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason, as_agent_error
from latchwork.core.events import Emit, NoticeEvent
from latchwork.core.prompter import Prompter
from latchwork.core.result import Result, with_error
from latchwork.runtime.cancellation import CancelToken, timeout_error
from latchwork.runtime.options import RunOptions
from latchwork.runtime.request import TurnRequest, load_turn_config, prepare_turn
from latchwork.runtime.secrets import masker_for
from latchwork.runtime.turn import Turn, TurnEnding
from latchwork.session.handover import current_attempt
from latchwork.session.session import Session
from latchwork.session.store import Store, private_store
from latchwork.utils.concurrency import run_abandonable
from latchwork.workspace.lock import WorkspaceLock

_STOPPED_HOOK_TIMEOUT = 2


class SessionRunner:
    """Runs turns of one session: `prepare` and then `run`, for each. The session is locked until `close`."""

    def __init__(
        self,
        store: Store,
        root: Path | None,
        folder: Path | None,
        cancel_token: CancelToken,
        started: float | None = None,
        *,
        keeps_session: bool = True,
    ) -> None:
        """Open the session in `folder`. Without one, a session is created when the first turn runs.

        `root` defaults to the session's workspace, and `started` is when the first turn's time began.
        """
        self.session: Session | None = None
        self.store = store
        # This is told when each turn's time cap runs out, and how long that cap is.
        self.on_deadline: Callable[[float, float], object] = lambda _deadline, _timeout: None
        self._cancel_token = cancel_token
        self._first_started: float | None = started or time.monotonic()
        self._timer: asyncio.TimerHandle | None = None
        self._is_open = False
        self._named_id = folder.name if folder else None
        self._cleanup = ExitStack()
        try:
            if not keeps_session:
                self.store = self._cleanup.enter_context(private_store(store))
            if folder:
                self.session = Session(folder)
                self.session.replay()
                self.session = current_attempt(self.session, store)
            self._root = root or self._saved_workspace()
        except BaseException:
            self.close()
            raise

    async def prepare(self, options: RunOptions) -> TurnRequest:
        """Load the settings, start the time cap and read the inputs. Raise if the turn cannot begin."""
        started = self._first_started or time.monotonic()
        self._first_started = None
        # Any of the files may be a pipe whose writer never ends, so they are read in a thread.
        load = partial(load_turn_config, self._root, self.session, options)
        config = await self._cancel_token.run(run_abandonable(load))
        self._set_deadline(started, config.settings.limits.timeout)
        prepare = partial(prepare_turn, self._root, self.session, options, config, started)
        request = await self._cancel_token.run(run_abandonable(prepare))
        if request.commit and not request.mode.only_answers:
            from latchwork.runtime.commit import require_committable

            await self._cancel_token.run(require_committable(self._root, request.branch, self.session))
        return request

    async def run(self, request: TurnRequest, on_event: Emit, prompter: Prompter | None = None) -> Result:
        """Run a prepared turn. However it ends, its result is journalled and returned."""
        session = self.session = self.session or self._create_session(request.session_id)
        if not self._is_open:
            self._open(session, request, on_event)
        async with AsyncExitStack() as shared:
            # The attempts of a run share these, so no other run comes between and no model is loaded twice.
            lock = shared.enter_context(closing(WorkspaceLock(self._root, self.store.locks)))
            request.models.open_with(shared, session.masker)
            run_turn = partial(self._run_turn, prompter, lock)
            if request.attempts:
                from latchwork.runtime.attempts import AttemptRunner

                attempts = AttemptRunner(session, request, self.store, self._cancel_token, lock, run_turn)
                try:
                    result = await attempts.run()
                finally:
                    session = self.session = attempts.session
            else:
                result = (await run_turn(request, session)).result
        try:
            return session.emit(result)
        except AgentError as unsaved:
            return result if result.error else with_error(result, unsaved)

    def close(self) -> None:
        """Stop the time cap and unlock the session."""
        if self._timer:
            self._timer.cancel()
        if self.session:
            self.session.close()
        self._cleanup.close()

    async def _run_turn(
        self, prompter: Prompter | None, lock: WorkspaceLock, request: TurnRequest, session: Session
    ) -> TurnEnding:
        """Run the turn's phases. However it ends, the journal is whole and no process is left."""
        async with AsyncExitStack() as resources:
            turn = Turn(request, session, self.store, prompter, lock, resources)
            error = None
            try:
                await self._cancel_token.run(turn.run())
            except Exception as caught:
                error = as_agent_error(caught)
            try:
                await turn.wind_down(error)
            except Exception as caught:
                error = error or as_agent_error(caught)
            result = turn.result(error)
            if request.commit and not error:
                try:
                    result = await self._cancel_token.run(turn.commit(result))
                except Exception as caught:
                    result = turn.result(as_agent_error(caught))
            if turn.has_hooks:
                await self._call_end_hooks(turn, result)
        return TurnEnding(result, error, turn.failing_tests())

    async def _call_end_hooks(self, turn: Turn, result: Result) -> None:
        """Run the hooks for as long as the turn has left, or for only a moment if it was stopped."""
        with suppress(AgentError, TimeoutError, OSError):
            if self._cancel_token.error:
                await asyncio.wait_for(turn.call_end_hooks(result), _STOPPED_HOOK_TIMEOUT)
            else:
                await self._cancel_token.run(turn.call_end_hooks(result))

    def _create_session(self, session_id: str | None) -> Session:
        return Session(self.store.create_named(session_id) if session_id else self.store.create())

    def _open(self, session: Session, request: TurnRequest, on_event: Emit) -> None:
        session.open(self._root, on_event, masker_for(request.config.settings))
        self._is_open = True
        if self._named_id not in (None, session.id):
            session.emit(NoticeEvent(f"the run of {self._named_id} has gone on to session {session.id}"))
        if self.store.is_temporary:
            note = f"the usual state folder cannot be written, so sessions are kept in {self.store.root}"
            session.emit(NoticeEvent(note))

    def _saved_workspace(self) -> Path:
        assert self.session
        root = Path(self.session.history.workspace)
        if not root.is_dir():
            steps = [f"say where it is now: agent resume {self.session.id} -C DIR"]
            raise AgentError(ExitReason.SESSION, f"the session's workspace, {root}, is gone", steps)
        return root

    def _set_deadline(self, started: float, timeout: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.on_deadline(started + timeout, timeout)
        error = timeout_error(timeout)
        remaining = started + timeout - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(remaining, self._cancel_token.stop, error)
