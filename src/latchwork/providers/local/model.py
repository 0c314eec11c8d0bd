"""`local/NAME`: the agent's side of the embedded engine."""

import importlib.util
import json
import shlex
import sys
from asyncio import Lock
from importlib import metadata

from latchwork.errors import Ending
from latchwork.messages import Reply, Request, ToolCall, Usage
from latchwork.providers import unseen
from latchwork.providers.base import Listener, ProviderError
from latchwork.providers.call_ids import with_unique_ids
from latchwork.providers.local.conversation import Conversation
from latchwork.providers.local.loading import WHILE_KEEPING
from latchwork.providers.local.process import EngineProcess, StalledError
from latchwork.providers.local.speech import Speech
from latchwork.providers.text_calls import recover_calls

# Small models can ramble without end, at a few tokens a second.
DEFAULT_OUTPUT_TOKENS = 2048
_NEAREST_EFFORT = {"minimal": "low", "max": "xhigh"}  # for the levels that the engine lacks
# With about 12 GB of memory to spare, mistral.rs 0.9 can deadlock as it saves quantised weights.
_KEEPING_PATIENCE = 20  # seconds


class LocalModel:
    """Starts the engine at the first request, and keeps it until it is closed or interrupted."""

    def __init__(
        self,
        name: str,
        context_window: int | None,
        max_output_tokens: int | None,
        effort: str | None = None,
        idle_timeout: float = 300,
    ) -> None:
        self.name = f"local/{name}"
        self._source = name
        self._window = context_window
        self._output_limit = max_output_tokens or DEFAULT_OUTPUT_TOKENS
        self._effort = effort and _NEAREST_EFFORT.get(effort, effort)
        self._patience = idle_timeout
        self._engine: EngineProcess | None = None
        self._template = ""
        self._one_at_a_time = Lock()

    async def context_window(self) -> int | None:
        """The model's own window is known only once it is loaded; asking never starts a download."""
        return self._window

    async def send(self, request: Request, listener: Listener) -> Reply:
        if unseen.has_attached_images(request):
            raise unseen.attachment_refused(
                self.name, "the embedded engine reads only text", {"model": self.name}
            )
        request = unseen.without_images(request, unseen.results_with_images(request))
        async with self._one_at_a_time:
            try:
                engine = self._engine or await self._load(listener)
                return await self._generate(engine, request, listener)
            except BaseException as error:
                # Anything but an overflow may leave the engine busy, and it cannot be interrupted.
                if not (isinstance(error, ProviderError) and error.ending is Ending.CONTEXT_OVERFLOW):
                    await self.aclose()
                raise

    async def aclose(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            await engine.kill()

    async def _load(self, listener: Listener, *, keep: bool = True) -> EngineProcess:
        require_extra()
        self._engine = engine = await EngineProcess.start(self._source, keep=keep)
        keeping, patience = False, self._patience
        try:
            while (event := await engine.receive(patience))["type"] == "progress":
                listener.progress(event["label"], event["done"], event["total"])
                keeping = event["label"].endswith(WHILE_KEEPING)
                patience = min(self._patience, _KEEPING_PATIENCE) if keeping else self._patience
        except StalledError:
            if not keeping:
                raise
            await self.aclose()
            return await self._load(listener, keep=False)
        self._template = event["template"]
        self._window = min(filter(None, (self._window, event["window"])), default=None)
        return engine

    async def _generate(self, engine: EngineProcess, request: Request, listener: Listener) -> Reply:
        conversation = Conversation(request, self._template)
        await engine.send(
            {
                "messages": conversation.messages(),
                "tools": conversation.tools(),
                "max_tokens": min(self._output_limit, request.max_output_tokens or self._output_limit),
                "window": self._window,
                "effort": self._effort,
            }
        )
        return await _read_reply(engine, request, listener, self._patience)


async def _read_reply(engine: EngineProcess, request: Request, listener: Listener, patience: float) -> Reply:
    speech, reasoning, calls = Speech(), [], []
    while (event := await engine.receive(patience))["type"] != "end":
        if event["type"] == "call":
            calls.append(ToolCall("", event["name"], event["arguments"]))
        elif event["type"] == "reasoning":
            reasoning.append(event["text"])
            listener.reasoning(event["text"])
        elif shown := speech.add(event["text"]):
            listener.text(shown)
    text = speech.said if calls else speech.said + speech.withheld
    reply = Reply(
        text, with_unique_ids(calls, request), "".join(reasoning), event["stop"], Usage(**event["usage"])
    )
    reply = recover_calls(reply, request)
    if speech.withheld and not reply.calls:
        listener.text(speech.withheld)
    return reply


def require_extra() -> None:
    missing = [name for name in ("mistralrs", "huggingface_hub") if not importlib.util.find_spec(name)]
    if missing:
        raise ProviderError(
            Ending.CONFIG,
            f"local models need the `local` extra (not installed: {', '.join(missing)})",
            [_install_step()],
        )


def _install_step() -> str:
    """Name the place that we were installed from: our bare name on PyPI would be a stranger's package."""
    try:
        origin = json.loads(metadata.distribution("latchwork").read_text("direct_url.json") or "")
    except (metadata.PackageNotFoundError, ValueError):
        return "in a clone of latchwork, run: pip install '.[local]'"
    url = f"git+{origin['url']}" if "vcs_info" in origin else origin["url"]
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*installer, f"latchwork[local] @ {url}"])
