"""Run each target on a worker of a Dask cluster.

A task starts the same process as a local batch does, and relays its messages through queues on the scheduler.
The batch reads one queue. Dask starts a task again if its worker dies, so each start reads a queue of its
own, and only the latest start counts.

Dask does not start waiting tasks in order. So the tasks are all alike, and one that starts is given the job
that has waited longest.
"""

import asyncio
import ipaddress
import itertools
import json
import logging
import os
import tempfile
import time
import warnings
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from latchwork import __version__
from latchwork.batch.channel import Job, Message
from latchwork.batch.local import Child, LocalExecutor
from latchwork.core.errors import AgentError, ExitReason

_WORKER_TIMEOUT = 300  # A cluster that scales up from nothing needs time to start a worker.
_POLL_SECONDS = 0.5
_CLOSE_TIMEOUT = 3
_STOP_TIMEOUT = 5  # A process whose batch has gone has this many seconds to stop, and is then killed.
_WAITING = {"type": "activity", "text": "waiting for a worker"}
_TLS_STEP = "set up TLS for the cluster and for this command, as docs/cluster.md shows"


async def connect(address: str) -> "ClusterExecutor":
    """Connect to a scheduler, within Dask's own timeout for connections."""
    address = _checked_address(address)
    try:
        import dask.config
        import dask.utils
        from distributed import Client
    except ImportError:
        steps = ['install it: pip install "/path/to/latchwork[cluster]"']
        raise AgentError(ExitReason.CONFIG, "--scheduler needs the `cluster` extra", steps) from None
    # Dask writes to stderr until the process exits, and the last line there must be the batch's.
    logging.disable()
    warnings.simplefilter("ignore")
    uses_tls = address.startswith("tls:")
    if uses_tls and not dask.config.get("distributed.comm.tls.ca-file"):
        raise AgentError(ExitReason.CONFIG, "Dask's config names no certificate authority", [_TLS_STEP])
    patience = dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    try:
        client = await Client(address, asynchronous=True, set_as_default=False, direct_to_workers=False)
        for topic in ("print", "warn"):  # Any task on the cluster could otherwise write to our output.
            client.unsubscribe_topic(topic)
        async with asyncio.timeout(patience):
            threads = sum((await client.nthreads()).values())
            inbox = await _Queue.create(client.scheduler)
    except Exception as error:
        cause = f"cannot connect to a scheduler at {address}: {str(error) or type(error).__name__}"
        steps = ["check that the scheduler runs at this address", *([_TLS_STEP] if uses_tls else [])]
        raise AgentError(ExitReason.UNREACHABLE, cause, steps) from None
    return ClusterExecutor(client, inbox, threads or LocalExecutor.usual_jobs, patience)


def _checked_address(address: str) -> str:
    """Return the address in full. Whoever reaches a scheduler can run code, so off loopback it needs TLS."""
    try:
        url = urlsplit(address if "://" in address else f"tcp://{address}")
        if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port or "@" in url.netloc:
            raise ValueError
    except ValueError:
        raise AgentError(ExitReason.USAGE, "--scheduler takes tls://HOST:PORT or tcp://HOST:PORT") from None
    if url.scheme == "tcp" and not _is_loopback(url.hostname):
        cause = "a scheduler that is not on a loopback address must be reached as tls://HOST:PORT"
        raise AgentError(ExitReason.USAGE, cause, [_TLS_STEP])
    return f"{url.scheme}://{url.netloc}"


def _is_loopback(host: str) -> bool:
    """Return whether the host is this machine, without looking up a name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _Queue(NamedTuple):
    """A queue on the scheduler.

    Dask's own `Queue` needs a client on each worker, and counts an awaited queue twice, so it is never freed.
    """

    scheduler: Any
    name: str

    @classmethod
    async def create(cls, scheduler: Any) -> "_Queue":
        queue = cls(scheduler, f"latchwork-{os.urandom(8).hex()}")
        await scheduler.queue_create(name=queue.name)
        return queue

    async def put(self, value: object) -> None:
        await self.scheduler.queue_put(name=self.name, data=json.dumps(value))

    async def get(self) -> Any:
        # This has no timeout, because the scheduler logs each one as an error.
        return json.loads((await self.scheduler.queue_get(name=self.name))["value"])


class _Start(NamedTuple):
    """One start of a task."""

    queue: str
    worker: str


class ClusterExecutor:
    """Submits a task for each job, and passes on the messages of all of them."""

    def __init__(self, client: Any, inbox: _Queue, usual_jobs: int, patience: float) -> None:
        """`patience` is how many seconds the scheduler may take to answer."""
        self.usual_jobs = usual_jobs
        self._client = client
        self._inbox = inbox
        self._patience = patience
        self._numbers = itertools.count(1)
        self._channels: list[ClusterChannel] = []  # The oldest comes first.
        self._tasks: dict[str, tuple[Any, asyncio.Task[None]]] = {}  # By key, a future and its watcher.
        self._unsent: asyncio.Queue[tuple[str, Message | None]] = asyncio.Queue()
        self._failure: AgentError | None = None
        self._loops = [
            asyncio.create_task(self._fail_with(loop)) for loop in (self._read, self._write, self._watch)
        ]

    async def start(self, job: Job) -> "ClusterChannel":
        if self._failure:
            raise self._failure

        # Dask sends a nested function as code. So the scheduler needs no latchwork, and a worker that lacks
        # it reports an error, where a function that it cannot load would end the worker.
        async def run(version: str, names: str) -> None:
            import latchwork

            if latchwork.__version__ != version:
                raise RuntimeError(f"it has latchwork {latchwork.__version__}")
            from latchwork.batch.cluster import relay

            await relay(*json.loads(names))

        key = f"{self._inbox.name}-{next(self._numbers)}"
        # Dask would take a bare key for a reference to that task's value.
        future = self._client.submit(run, __version__, json.dumps([key, self._inbox.name]), key=key)
        self._tasks[key] = future, asyncio.create_task(self._watch_task(key, future))
        self._channels.append(channel := ClusterChannel(job, key, self._post, self._forget))
        return channel

    async def aclose(self) -> None:
        self._post(self._inbox.name, None)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._unsent.join(), 0 if self._failure else _CLOSE_TIMEOUT)
        for loop in self._loops:
            loop.cancel()
        with suppress(Exception):  # The scheduler may have gone.
            await asyncio.wait_for(self._client.close(), _CLOSE_TIMEOUT)

    def _post(self, queue: str, message: Message | None) -> None:
        """Send a message after the earlier ones. None is a queue's last, and the queue is then freed."""
        self._unsent.put_nowait((queue, message))

    def _forget(self, channel: "ClusterChannel") -> None:
        self._channels.remove(channel)
        future, watcher = self._tasks.pop(channel.key)
        watcher.cancel()
        future.release()

    def _channel_of(self, key: str) -> "ClusterChannel | None":
        return next((channel for channel in self._channels if channel.key == key), None)

    async def _fail_with(self, loop: Callable[[], Awaitable[None]]) -> None:
        """Run the loop. If it fails, so does every task."""
        try:
            await loop()
        except Exception as error:
            self._failure = self._failure or (error if isinstance(error, AgentError) else _lost_scheduler())
            for channel in self._channels:
                channel.end(self._failure)

    async def _read(self) -> None:
        while envelope := await self._inbox.get():
            key, start, message = envelope[0], _Start(*envelope[1]), envelope[2]
            channel = self._channel_of(key)
            if message and message["type"] == "ready":
                self._give_job(channel, start)
            elif channel and channel.start == start:
                channel.deliver(message)

    def _give_job(self, channel: "ClusterChannel | None", start: _Start) -> None:
        """Give the channel's task, which has started, to the job that has waited longest."""
        if channel is None:
            self._post(start.queue, None)
            return
        if channel.start:
            channel.lose_worker()
        oldest = next(each for each in self._channels if each.start is None)
        oldest.key, channel.key = channel.key, oldest.key
        oldest.begin(start)

    async def _write(self) -> None:
        while True:
            queue, message = await self._unsent.get()
            await _Queue(self._inbox.scheduler, queue).put(message)
            if message is None:
                self._client.scheduler_comm.send({"op": "queue_release", "name": queue})
            self._unsent.task_done()

    async def _watch(self) -> None:
        """Notice a worker that has gone, a cluster without workers, and a scheduler that does not answer."""
        had_workers = time.monotonic()
        while True:
            starts = [(channel, channel.start) for channel in self._channels]
            workers = await asyncio.wait_for(self._client.nthreads(), self._patience)
            for channel, start in starts:
                if start and start == channel.start and start.worker not in workers:
                    channel.lose_worker()
            if workers:
                had_workers = time.monotonic()
            elif time.monotonic() - had_workers > _WORKER_TIMEOUT:
                cause = f"the cluster has had no worker for {_WORKER_TIMEOUT} s"
                raise AgentError(ExitReason.UNREACHABLE, cause, ["start a worker, and run the same command"])
            await asyncio.sleep(_POLL_SECONDS)

    async def _watch_task(self, key: str, future: Any) -> None:
        """End a channel if Dask gives its task up. A task that succeeds has sent its last message itself."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        failure = None
        try:
            await future
            return
        except KilledWorker:
            pass
        except FutureCancelledError as error:
            if error.reason == "scheduler-connection-lost":
                failure = _lost_scheduler()
        except Exception as error:
            steps = [f"give every worker latchwork {__version__} and what else docs/cluster.md lists"]
            unfit = AgentError(ExitReason.CONFIG, f"a worker cannot run the task: {error!r}", steps)
            failure = unfit if future.status == "error" else _lost_scheduler()
        if channel := self._channel_of(key):
            channel.end(failure)


class ClusterChannel:
    """The channel to one job's process, on whichever worker runs it."""

    def __init__(
        self,
        job: Job,
        key: str,
        post: Callable[[str, Message | None], None],
        on_close: Callable[["ClusterChannel"], None],
    ) -> None:
        self.key = key  # This names a task of Dask's.
        self.start: _Start | None = None  # This is None while the job waits for a worker.
        self._job = job
        self._post = post
        self._on_close = on_close
        self._received: asyncio.Queue[Message | AgentError | None] = asyncio.Queue()
        self.deliver(_WAITING)

    def send(self, message: Message) -> None:
        if self.start:
            self._post(self.start.queue, message)
        elif message["type"] == "stop":
            self.end()

    async def receive(self) -> Message | None:
        received = await self._received.get()
        if isinstance(received, AgentError):
            raise received
        return received

    async def aclose(self) -> None:
        self._leave_worker()
        self._on_close(self)

    def begin(self, start: _Start) -> None:
        self.start = start
        self._post(start.queue, asdict(self._job))

    def deliver(self, message: Message | None) -> None:
        """Pass a message to the batch. None says that the process has died."""
        self._received.put_nowait(message)

    def lose_worker(self) -> None:
        """Have the batch settle the leases now, since the running jobs may be waiting for that money."""
        self._leave_worker()
        self.deliver({"type": "start"})
        self.deliver(_WAITING)

    def end(self, error: AgentError | None = None) -> None:
        """End without a result. An error stops the batch."""
        self._received.put_nowait(error)

    def _leave_worker(self) -> None:
        if self.start:
            self._post(self.start.queue, None)
        self.start = None


def _lost_scheduler() -> AgentError:
    steps = ["start the cluster again, and run the same command"]
    return AgentError(ExitReason.UNREACHABLE, "the connection to the scheduler was lost", steps)


async def relay(key: str, batch_queue: str) -> None:
    """Ask the batch for a job, and run its process on this worker."""
    from distributed import get_worker

    worker = get_worker()
    outbox, inbox = _Queue(worker.scheduler, batch_queue), await _Queue.create(worker.scheduler)

    async def send(message: Message | None) -> None:
        with suppress(KeyError):  # A batch that has ended has freed its queue.
            await outbox.put([key, _Start(inbox.name, worker.address), message])

    async def work() -> None:
        await send({"type": "ready"})
        if job := await inbox.get():
            # As the task's value, the result would be lost with this worker, and the job would run again.
            await send(await _run_process(Job(**job), worker.local_directory, inbox, send))

    working = asyncio.create_task(work())
    try:
        # Dask cancels the tasks of a client that has gone, but does not interrupt them.
        while not working.done() and (task := worker.state.tasks.get(key)) and task.state != "cancelled":
            await asyncio.wait([working], timeout=_POLL_SECONDS)
    finally:
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


async def _run_process(
    job: Job, scratch: str, inbox: _Queue, send: Callable[[Message], Awaitable[None]]
) -> Message | None:
    """Return the process's result. If the worker dies, the process sees its socket close and stops."""

    async def pass_down(child: Child) -> None:
        with suppress(OSError):
            while message := await inbox.get():
                child.send(message)

    async def pass_up(child: Child) -> Message | None:
        with suppress(OSError):
            while (message := await child.receive()) and message["type"] != "result":
                await send(message)
            return message
        return None

    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        async with (
            aclosing(LocalExecutor(folder=folder)) as executor,
            aclosing(await executor.start(job)) as child,
        ):
            up, down = asyncio.create_task(pass_up(child)), asyncio.create_task(pass_down(child))
            try:
                await asyncio.wait([up, down], return_when=asyncio.FIRST_COMPLETED)
                return up.result() if up.done() else None
            finally:
                down.cancel()
                child.send({"type": "stop", "code": ExitReason.HANGUP.code, "cause": "the batch has gone"})
                with suppress(TimeoutError):
                    await asyncio.wait_for(up, _STOP_TIMEOUT)
