"""Run the engine in a worker process, which loads one model and answers requests until it is killed.

`EngineProcess` is the parent's end of the pipes, and `main` is the worker's. Each writes one JSON object
per line.
"""

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.base import ProviderError
from latchwork.providers.local.weights import ProgressCallback, chat_template, find_weights, load
from latchwork.utils.paths import own_python_environment
from latchwork.workspace.shell.processes import cpu_seconds, kill_group

Event = dict[str, Any]

_MAX_LINE_BYTES = 16 * 1024 * 1024
_LOG_TAIL_BYTES = 800
_MIN_BUSY_SHARE = 0.03  # The engine's waiting threads use a little CPU, but less than this share of a core.


class StalledError(ProviderError):
    """The engine neither wrote anything nor used the CPU for too long."""

    def __init__(self, seconds: float) -> None:
        steps = ["try again", "if the download or the disk is only slow, raise model.idle_timeout"]
        super().__init__(ExitReason.PROVIDER, f"the local engine did nothing for {seconds:g} s", steps)


class EngineProcess:
    """The parent's handle on a worker process."""

    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes], lifeline: IO[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._requests = process.stdin
        self._events = process.stdout
        self._log = log
        self._lifeline = lifeline

    @classmethod
    async def start(cls, source: str, *, use_cache: bool) -> "EngineProcess":
        """Start a worker for `source`. With `use_cache`, it saves quantised weights for the next run."""
        with contextlib.ExitStack() as cleanup:
            log = cleanup.enter_context(tempfile.TemporaryFile())
            # The worker ends itself when this pipe closes, which happens however the parent dies.
            read_end, write_end = os.pipe()
            lifeline = cleanup.enter_context(os.fdopen(write_end, "wb"))
            try:
                process = await asyncio.create_subprocess_exec(
                    # -P keeps the workspace's own modules off the engine's import path.
                    *(sys.executable, "-P", "-m", __name__),
                    *(str(read_end), "keep" if use_cache else "discard", source),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=log,
                    env={**own_python_environment(), "NO_COLOR": "1", "RUST_BACKTRACE": "0"},
                    pass_fds=[read_end],
                    start_new_session=True,
                    limit=_MAX_LINE_BYTES,
                )
            finally:
                os.close(read_end)
            cleanup.pop_all()
        return cls(process, log, lifeline)

    async def send(self, request: dict[str, Any]) -> None:
        self._requests.write(json.dumps(request).encode() + b"\n")
        with contextlib.suppress(ConnectionError):  # `receive` reports why the engine is gone.
            await self._requests.drain()

    async def receive(self, idle_timeout: float) -> Event:
        """Return the next event. Raise if the engine reports an error, exits or stalls."""
        line = await self._next_line(idle_timeout)
        if not line.endswith(b"\n"):
            raise self._exit_error(await self._process.wait())
        event: Event = json.loads(line)
        if event["type"] == "error":
            raise ProviderError(
                ExitReason[event["reason"]], event["cause"], event["next_steps"], event["meta"]
            )
        return event

    async def kill(self) -> None:
        kill_group(self._process.pid)
        self._lifeline.close()
        self._log.close()
        await self._process.communicate()

    async def _next_line(self, idle_timeout: float) -> bytes:
        """Return the worker's next line.

        A CPU may take any time to read a prompt, so silence counts only while the engine is idle too.
        """
        previous_cpu = None
        timeout = min(1, idle_timeout)  # The first wait only leads to a first reading of the CPU time.
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    return await self._events.readline()
            cpu = await asyncio.to_thread(cpu_seconds, self._process.pid)
            if previous_cpu is not None and cpu - previous_cpu < idle_timeout * _MIN_BUSY_SHARE:
                raise StalledError(idle_timeout)
            previous_cpu = cpu
            timeout = idle_timeout

    def _exit_error(self, status: int) -> ProviderError:
        description = (
            f"was killed by signal {-status}" if status < 0 else f"stopped with exit status {status}"
        )
        if status == -signal.SIGKILL:
            description += ", which usually means that memory ran out"
        log_size = self._log.seek(0, os.SEEK_END)
        self._log.seek(max(0, log_size - _LOG_TAIL_BYTES))
        last_lines = self._log.read().decode(errors="replace").strip().splitlines()[-3:]
        if last_lines:
            description += f"; its log ends: {' | '.join(last_lines)}"
        return ProviderError(
            ExitReason.PROVIDER,
            f"the local engine {description}",
            [
                "if memory is short, free some, or choose a smaller model or a quantised .gguf file",
                "or serve the model with llama.cpp or Ollama, and pass that provider to --model",
            ],
        )


class Engine:
    """A model that is loaded into mistral.rs. It exists only in the worker."""

    def __init__(self, source: str, weights: Path, progress: ProgressCallback, use_cache: bool) -> None:
        self.template = chat_template(weights)
        if not self.template:
            steps = ["choose a chat model: its name usually ends in -Instruct"]
            raise AgentError(ExitReason.REQUEST_REJECTED, f"{source} has no chat template", steps)
        try:
            self._runner = load(source, weights, progress, use_cache)
        except ValueError as error:
            steps = ["check that its files are whole, and that mistral.rs supports its architecture"]
            raise AgentError(ExitReason.REQUEST_REJECTED, f"{source} did not load: {error}", steps) from error
        self.window: int | None = self._runner.max_sequence_length()

    def generate(
        self,
        messages: list[dict[str, str]],
        tools: list[Any],
        max_tokens: int,
        window: int | None,
        effort: str | None,
        temperature: float,
        stop_at: list[str],
    ) -> Iterator[Event]:
        """Yield the events of one reply. The last has the type `end`."""
        from mistralrs import ChatCompletionRequest, ToolChoice

        # A file name that is not UTF-8 leaves lone surrogates, which would stop the engine.
        for message in messages:
            message["content"] = message["content"].encode(errors="replace").decode()
        if window:
            max_tokens = min(max_tokens, self._tokens_left(messages, window))
        request = ChatCompletionRequest(
            messages=messages,
            model="default",
            tool_schemas=[json.dumps(tool) for tool in tools] or None,
            tool_choice=ToolChoice.Auto if tools else None,
            max_tokens=max_tokens,
            reasoning_effort=effort,
            temperature=temperature,
            stop_seqs=stop_at or None,
            stream=True,
        )
        try:
            for chunk in self._runner.send_chat_completion_request(request):
                yield from _events(chunk)
                if chunk.choices[0].finish_reason:
                    return
            raise ValueError("the reply broke off")
        except ValueError as error:
            if "sequence length is greater" in str(error):
                raise _overflow_error(window) from error
            steps = ["try another model, or serve this one with llama.cpp or Ollama"]
            raise AgentError(ExitReason.PROVIDER, f"the local engine failed: {error}", steps) from error

    def _tokens_left(self, messages: list[dict[str, str]], window: int) -> int:
        """Return the tokens that are left for the reply, not counting what the template adds."""
        text = "\n".join(message["content"] for message in messages)
        tokens_left = window - len(self._runner.tokenize_text(text, False, None))
        if tokens_left <= 0:
            raise _overflow_error(window)
        return tokens_left


def _events(chunk: Any) -> Iterator[Event]:
    choice = chunk.choices[0]
    if choice.delta.reasoning_content:
        yield {"type": "reasoning", "text": choice.delta.reasoning_content}
    if choice.delta.content:
        yield {"type": "text", "text": choice.delta.content}
    for call in choice.delta.tool_calls or ():
        yield {"type": "call", "name": call.function.name, "arguments": call.function.arguments}
    if choice.finish_reason in ("error", "canceled"):
        raise ValueError("the reply broke off")
    if choice.finish_reason:
        stop = "length" if choice.finish_reason == "length" else "end"
        yield {"type": "end", "stop": stop, "usage": _usage(chunk.usage)}


def _usage(usage: Any) -> dict[str, int]:
    cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0
    return {
        "input_tokens": usage.prompt_tokens - cached,
        "cache_read_tokens": cached,
        "output_tokens": usage.completion_tokens,
    }


def _overflow_error(window: int | None) -> AgentError:
    return AgentError(
        ExitReason.CONTEXT_OVERFLOW,
        f"the conversation is longer than the model's window of {window} tokens",
        ["split the task, or choose a model with a larger window"],
        {"window": window},
    )


def main(lifeline: int, use_cache: bool, source: str) -> None:
    """Load the model, then answer each request on stdin with events on stdout."""
    _die_with_parent(lifeline)
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The engine logs to stdout, which would corrupt the events.

    def emit(event: dict[str, Any]) -> None:
        events.write(json.dumps(event) + "\n")

    def progress(
        label: str, done: int | None = None, total: int | None = None, *, is_saving: bool = False
    ) -> None:
        emit({"type": "progress", "label": label, "done": done, "total": total, "is_saving": is_saving})

    try:
        engine = Engine(source, find_weights(source, progress), progress, use_cache)
    except AgentError as error:
        emit(_error_event(error))
        return
    emit({"type": "ready", "window": engine.window, "template": engine.template})
    for line in sys.stdin:
        try:
            for event in engine.generate(**json.loads(line)):
                emit(event)
        except AgentError as error:
            emit(_error_event(error))


def _error_event(error: AgentError) -> dict[str, Any]:
    return {**vars(error), "type": "error", "reason": error.reason.name}


def _die_with_parent(lifeline: int) -> None:
    """Kill the worker's process group when the parent's end of the `lifeline` pipe closes.

    A forked process watches the pipe, because no thread can run while the engine has the GIL.
    """
    if os.fork() == 0:
        os.closerange(0, 3)  # Otherwise the parent would not see the pipes close when the engine crashes.
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "keep", sys.argv[3])
