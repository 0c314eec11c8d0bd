"""What a target's process does: clone, run or resume the session, export it, and report its result."""

import asyncio
import gc
import importlib
import json
import os
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from latchwork.agent.budget import Grant
from latchwork.batch.channel import Connection, Job, Message
from latchwork.batch.cloning import clone
from latchwork.batch.folder import BUNDLE, CLONES
from latchwork.batch.packing import pack, unpack
from latchwork.core import events
from latchwork.core.errors import AgentError, ExitReason, as_agent_error
from latchwork.core.messages import Image, call_subject
from latchwork.core.result import Result, with_error
from latchwork.export.importing import session_folder
from latchwork.export.rendering import load_template
from latchwork.export.validating import MANIFEST, validate
from latchwork.export.writing import source_from_store, write_export
from latchwork.runtime.cancellation import CancelToken
from latchwork.runtime.options import RunOptions
from latchwork.runtime.runner import SessionRunner
from latchwork.runtime.secrets import masker_for
from latchwork.session.journal import EVENT_TYPES, FILE_NAME, adapter, map_text, to_json
from latchwork.session.session import Session
from latchwork.session.store import Store, open_store
from latchwork.utils.format import format_usd, truncate_line
from latchwork.utils.text import clean
from latchwork.workspace.repository import open_repository
from latchwork.workspace.shell.processes import marked

# A run imports these late, and nearly every one needs them.
_USUAL_MODULES = (
    "latchwork.providers.http.client",
    "latchwork.verification.broken_files",
    "latchwork.verification.detection",
    "latchwork.verification.evidence.collector",
)
_CAP_STEPS = {
    "batch": "give the same command a higher --max-cost",
    "target": "give the same command a higher --max-cost-each, and --retry-failed",
}


def load_modules() -> None:
    """Import once, before the first fork, what each process would otherwise import itself."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # httpx has a command of its own.
    for name in _USUAL_MODULES:
        importlib.import_module(name)
    load_template("report.html.jinja")
    for event_type in EVENT_TYPES:  # An export reads the journal back.
        adapter(event_type)
    gc.freeze()  # A collection would make each process copy these objects.


async def serve(end: socket.socket) -> None:
    """Do the job that arrives on the socket, and stop if the coordinator says so or goes away."""
    connection = await Connection.open(end)
    connection.send({"type": "start", "pid": os.getpid()})
    message = await connection.receive()
    if message is None:
        return
    del message["type"]
    os.environ.update(marked({**os.environ, **message["variables"]}, message.pop("mark")))
    job, token = Job(**message), CancelToken()
    stopped = AgentError(ExitReason.TERMINATED, "received SIGTERM")
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, token.stop, stopped)
    coordinator = Coordinator(connection, token, is_capped=job.is_capped)
    listening = asyncio.create_task(coordinator.listen())
    with ExitStack() as cleanup:
        reply = await TargetRun(job, coordinator, token, cleanup).run()
    connection.send(reply)
    await connection.aclose()
    listening.cancel()


class Coordinator:
    """The batch as a target's process sees it: a budget to lease from, and a listener to its progress."""

    def __init__(self, connection: Connection, token: CancelToken, *, is_capped: bool) -> None:
        self.is_capped = is_capped
        self._connection = connection
        self._token = token
        self._answers: dict[str, asyncio.Future[Message]] = {}
        self._model = ""

    async def listen(self) -> None:
        while message := await self._connection.receive():
            if message["type"] == "stop":
                self._token.stop(AgentError(ExitReason.from_code(message["code"]), message["cause"]))
            elif (answer := self._answers.pop(message["id"], None)) and not answer.done():
                answer.set_result(message)
        self._token.stop(AgentError(ExitReason.HANGUP, "the batch has gone"))

    async def lease(self, model: str, wanted: Decimal, least: Decimal) -> Grant:
        lease_id, self._model = os.urandom(8).hex(), model
        waiting = self._answers[lease_id] = asyncio.get_running_loop().create_future()
        self._send("lease", id=lease_id, model=model, wanted=str(wanted), least=str(least))
        try:
            answer = await waiting
        except asyncio.CancelledError:
            self.settle(lease_id, Decimal(0), 0, lost=False)
            raise
        if answer["amount"] is not None:
            return Grant(lease_id, Decimal(answer["amount"]))
        whose = answer["stopped_by"]
        cause = f"what is left of the {whose}'s money is less than the next request's {format_usd(least)}"
        raise AgentError(ExitReason.SPEND_CAP, cause, [_CAP_STEPS[whose]], {"stopped_by": whose})

    def settle(self, lease_id: str, cost: Decimal | None, tokens: int, *, lost: bool) -> None:
        self._send("settle", id=lease_id, cost=None if cost is None else str(cost), tokens=tokens, lost=lost)

    def tell(self, activity: str) -> None:
        self._send("activity", text=truncate_line(activity, 100))

    def set_deadline(self, deadline: float | None) -> None:
        """Say when the time cap runs out, so that the coordinator can kill this process if it is stuck."""
        self._send("deadline", seconds=None if deadline is None else deadline - time.monotonic())

    def show(self, event: events.Event) -> None:
        match event:
            case events.RetryEvent():
                self.tell(f"waiting {event.wait_s:.0f} s to retry")
                if event.code == ExitReason.RATE_LIMITED.code:
                    self._send("rate_limit", model=self._model, seconds=event.wait_s)
            case events.BudgetReservedEvent():
                self.tell("waiting for the model")
            case events.ToolCallEvent():
                self.tell(f"{event.name} {call_subject(event.arguments)}")
            case events.ProgressEvent(done=None):
                self.tell(event.label)

    def _send(self, kind: str, **fields: object) -> None:
        self._connection.send({"type": kind, **fields})


class TargetRun:
    """Takes one target as far as it goes, from wherever an earlier process left it."""

    def __init__(self, job: Job, coordinator: Coordinator, token: CancelToken, cleanup: ExitStack) -> None:
        self._job = job
        self._coordinator = coordinator
        self._token = token
        self._cleanup = cleanup

    async def run(self) -> Message:
        """Return the message with the result. A failure of any step is a result too."""
        result, packed, is_cloned = Result(), None, False
        try:
            self._find_places()
            await self._token.run(self._prepare_workspace())
            is_cloned = True
            result = await self._run_session()
            self._coordinator.set_deadline(None)
            packed = await self._export(result)
        except Exception as caught:
            # A run whose export is missing has not delivered its work.
            result = map_text(with_error(result, as_agent_error(caught)), masker_for().mask)
            if result.error and not is_cloned:
                result = replace(result, error=replace(result.error, title="the repository cannot be cloned"))
        return {"type": "result", "result": json.loads(to_json(result)), "export": packed}

    def _find_places(self) -> None:
        job = self._job
        self._keywords = dict(job.keywords)
        if job.folder:
            folder, self._store = Path(job.folder), open_store()
        else:
            scratch = tempfile.TemporaryDirectory(prefix="latchwork-", dir=".", ignore_cleanup_errors=True)
            folder = Path(self._cleanup.enter_context(scratch)).resolve()
            self._store = Store(folder / "_state")
            self._store.sessions.mkdir(parents=True)
            for keyword, (name, text) in job.files.items():
                (self._store.root / name).write_text(text, encoding="utf-8")
                self._keywords[keyword] = str(self._store.root / name)
            if job.export:
                unpack(job.export, folder / job.name)
        self._export_folder = folder / job.name
        self._root = folder / CLONES / job.name if job.is_url else Path(job.location)

    async def _prepare_workspace(self) -> None:
        if self._job.is_url and not self._root.exists():
            self._coordinator.tell("cloning")
            exported = validate(self._export_folder) if self._has_export() else None
            await clone(self._job, self._root, exported)

    def _has_export(self) -> bool:
        return (self._export_folder / MANIFEST).exists()

    def _earlier_session(self) -> Path | None:
        """Return the folder of the target's session, which is imported if only its export is left."""
        stored = self._store.sessions / self._job.session_id
        with suppress(FileNotFoundError):
            if (stored / FILE_NAME).stat().st_size:
                return stored
        return (
            session_folder(str(self._export_folder), self._root, self._store) if self._has_export() else None
        )

    async def _run_session(self) -> Result:
        coordinator = self._coordinator
        with closing(SessionRunner(self._store, self._root, self._earlier_session(), self._token)) as runner:
            runner.on_deadline = lambda deadline, _timeout: coordinator.set_deadline(deadline)
            session = runner.session
            is_new_task = not (session and self._has_prompt(session))
            last = session.history.result if session else None
            if last and last.exit_code == 0 and not is_new_task:
                assert session
                return replace(last, session=session.id)  # The batch was stopped before it heard of this.
            keywords = {**self._keywords, "session_id": None if session else self._job.session_id}
            if not is_new_task:
                keywords["plan_file"] = None
            options = RunOptions.from_keywords((self._job.prompt or None) if is_new_task else None, keywords)
            request = await runner.prepare(replace(options, shared_budget=coordinator))
            if is_new_task:
                request = replace(request, images=tuple(Image(**image) for image in self._job.images))
            return await runner.run(request, coordinator.show)

    def _has_prompt(self, session: Session) -> bool:
        """Return whether the session has been given the job's prompt. Its journal has it masked."""
        prompt, unmask = clean(self._job.prompt), masker_for().unmask
        asked = [unmask(event.text) for event in session.conversation.instructions]
        if not prompt or prompt in asked:
            return bool(asked)
        # A later attempt starts with all that the earlier ones were asked, and with any plan.
        return session.attempts.number > 1 and any(f"\n\n{prompt}\n\n" in f"\n\n{text}\n\n" for text in asked)

    async def _export(self, result: Result) -> str | None:
        """Write the session's export. Return it packed if the coordinator is on another machine."""
        if result.session is None:
            return None
        folder = self._store.sessions / result.session
        source = await source_from_store(folder, self._store, self._root, self._export_folder)
        write_export(source, self._export_folder)
        if self._job.folder:
            return None
        # The clone is deleted, so its commit must travel too.
        repository = await open_repository(self._root) if result.commit else None
        # A session that had completed before this clone was made has its bundle already.
        if repository and result.commit and await repository.resolve(result.commit):
            branch = self._keywords.get("branch") or "HEAD"
            since = [f"^{result.base_commit}"] if result.base_commit else []
            await repository.git("bundle", "create", "--quiet", self._export_folder / BUNDLE, branch, *since)
        return pack(self._export_folder)
