"""The embedded engine as a `Model`: how requests are written for it, and how its replies are read."""

import importlib.util
import json
import re
import shlex
import sys
from asyncio import Lock, to_thread
from importlib import metadata
from itertools import zip_longest
from typing import Any

from latchwork.core.errors import ExitReason
from latchwork.core.messages import Message, Reply, Request, ToolCall, ToolResult, Usage
from latchwork.providers.base import Listener, ProviderError
from latchwork.providers.formats import writing
from latchwork.providers.formats.text_calls import recover_calls, separate_reasoning, with_unique_ids
from latchwork.providers.local.resources import MEASURED, describe_needs
from latchwork.providers.local.worker import EngineProcess, StalledError

_HOW_TO_CALL = """\
You have these tools:
<tools>{tools}</tools>

The arguments that each tool needs:
{needs}

Act by calling a tool. Write the call exactly like this, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]</tool_call>"""

# A model that was not trained on tool results repeats them, or its call, unless told what comes next.
_AFTER_SUCCESS = (
    "Do not repeat a call. If the task is done, answer in one plain sentence, without a call. "
    "Otherwise take the next step."
)
_AFTER_ERROR = "That did not work. Put it right with a different call."

_CALL_TAG = "<tool_call>"
# Small models can ramble without end, at a few tokens a second.
DEFAULT_OUTPUT_TOKENS = 2048
_NEAREST_EFFORT = {"minimal": "low", "max": "xhigh"}  # The engine lacks these two levels.
# With about 12 GB of memory to spare, mistral.rs 0.9 can deadlock as it saves quantised weights.
_SAVING_TIMEOUT = 20


class EngineConversation:
    """A request, written as messages that suit the model's chat template."""

    def __init__(self, request: Request, template: str) -> None:
        self._request = request
        self._template_lists_tools = bool(re.search(r"\{[{%][^}]*\btools\b", template))
        # Other templates with a tool role insist on the ids of calls, which the engine drops.
        self._template_shows_results = "<tool_response>" in template

    def tools(self) -> list[dict[str, Any]]:
        return [{"type": "function", "function": tool.as_function()} for tool in self._request.tools]

    def messages(self) -> list[dict[str, str]]:
        messages = []
        system = self._system()
        if system:
            messages.append({"role": "system", "content": system})
        history = self._request.messages
        for message, next_message in zip_longest(history, history[1:]):
            role, text = self._turn(message, next_message)
            if role != "tool" and messages and messages[-1]["role"] == role:
                # Many chat templates require the roles to alternate.
                messages[-1]["content"] += f"\n\n{text}"
            else:
                messages.append({"role": role, "content": text})
        return messages

    def _system(self) -> str:
        """Return the system prompt, with the tools added if the template does not list them."""
        if self._template_lists_tools or not self._request.tools:
            return self._request.system
        # From the schemas alone, a small model gives one tool the arguments of the next.
        required_arguments = []
        for tool in self._request.tools:
            example = dict.fromkeys(tool.parameters.get("required", ()), "...")
            required_arguments.append(f"{tool.name}: {json.dumps(example)}")
        schemas = json.dumps(self.tools(), ensure_ascii=False)
        instructions = _HOW_TO_CALL.format(tools=schemas, needs="\n".join(required_arguments))
        return f"{self._request.system}\n\n{instructions}".strip()

    def _turn(self, message: Message, next_message: Message | None) -> tuple[str, str]:
        """Return the role and the text of one message."""
        if isinstance(message, Reply):
            return "assistant", message.text + self._calls(message.calls)
        if not isinstance(message, ToolResult):
            return "user", message.text
        if self._template_shows_results:
            return "tool", message.text
        text = f"Result of {message.name}:\n{message.text}"
        is_last_result = next_message is None or isinstance(next_message, Reply)
        if is_last_result:
            advice = _AFTER_ERROR if message.is_error else _AFTER_SUCCESS
            text += f"\n\n{advice}"
        return "user", text

    def _calls(self, calls: tuple[ToolCall, ...]) -> str:
        """Return the calls as text, in the form that the model was told to use."""
        written = [f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in calls]
        if self._template_lists_tools:
            return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in written)
        return f"<tool_call>[{', '.join(written)}]</tool_call>" if written else ""


class ToolMarkupFilter:
    """Keeps tool calls out of the streamed text.

    The engine streams a call's opening tag as text, and only later says that it was a call.
    """

    def __init__(self) -> None:
        self.shown = ""
        self.withheld = ""

    def add(self, fragment: str) -> str:
        """Take a fragment, and return the text that has now become safe to show."""
        text = self.withheld + fragment
        cut = text.find(_CALL_TAG)
        if cut < 0:
            # The text may end with the first part of the tag.
            last = text.rfind("<")
            cut = last if last >= 0 and _CALL_TAG.startswith(text[last:]) else len(text)
        self.shown += text[:cut]
        self.withheld = text[cut:]
        return text[:cut]


class LocalModel:
    """A model in the embedded engine, which runs from the first request until it is closed or interrupted."""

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
        self._effort = _NEAREST_EFFORT.get(effort, effort) if effort else None
        self._idle_timeout = idle_timeout
        self._engine: EngineProcess | None = None
        self._template = ""
        self._lock = Lock()

    async def context_window(self) -> int | None:
        """Return the window if it is known. The model's own is known only once it has been loaded."""
        return self._window

    async def send(self, request: Request, listener: Listener) -> Reply:
        if writing.has_attached_images(request):
            raise writing.attachment_refused(
                self.name, "the embedded engine reads only text", {"model": self.name}
            )
        request = writing.without_images(request, writing.results_with_images(request))
        async with self._lock:
            try:
                engine = self._engine or await self._load(listener)
                return await self._generate(engine, request, listener)
            except BaseException as error:
                # Anything but an overflow may leave the engine busy, and it cannot be interrupted.
                overflowed = isinstance(error, ProviderError) and error.reason is ExitReason.CONTEXT_OVERFLOW
                if not overflowed:
                    await self.aclose()
                raise

    async def aclose(self) -> None:
        engine, self._engine = self._engine, None
        if engine:
            await engine.kill()

    async def _load(self, listener: Listener, *, use_cache: bool = True) -> EngineProcess:
        """Start the engine and wait until it is ready. If saving the weights stalls, start again without."""
        require_extra()
        if use_cache and self._source in MEASURED:
            listener.notice(await to_thread(describe_needs, self._source))
        engine = await EngineProcess.start(self._source, use_cache=use_cache)
        self._engine = engine
        is_saving = False
        try:
            event = await engine.receive(self._idle_timeout)
            while event["type"] == "progress":
                listener.progress(event["label"], event["done"], event["total"])
                is_saving = event["is_saving"]
                timeout = min(self._idle_timeout, _SAVING_TIMEOUT) if is_saving else self._idle_timeout
                event = await engine.receive(timeout)
        except StalledError:
            if not is_saving:
                raise
            await self.aclose()
            return await self._load(listener, use_cache=False)
        self._template = event["template"]
        known_windows = [window for window in (self._window, event["window"]) if window]
        self._window = min(known_windows, default=None)
        return engine

    async def _generate(self, engine: EngineProcess, request: Request, listener: Listener) -> Reply:
        conversation = EngineConversation(request, self._template)
        await engine.send(
            {
                "messages": conversation.messages(),
                "tools": conversation.tools(),
                "max_tokens": min(self._output_limit, request.max_output_tokens or self._output_limit),
                "window": self._window,
                # Without tools a reply is short, and thinking first would take a CPU many times as long.
                "effort": self._effort or (None if request.tools else "none"),
                "temperature": request.temperature or 0,
                "stop_at": request.stop_at,
            }
        )
        return await _read_reply(engine, request, listener, self._idle_timeout)


async def _read_reply(
    engine: EngineProcess, request: Request, listener: Listener, idle_timeout: float
) -> Reply:
    markup_filter = ToolMarkupFilter()
    reasoning = ""
    calls = []
    while True:
        event = await engine.receive(idle_timeout)
        if event["type"] == "end":
            break
        if event["type"] == "call":
            calls.append(ToolCall("", event["name"], event["arguments"]))
        elif event["type"] == "reasoning":
            reasoning += event["text"]
            listener.reasoning(event["text"])
        else:
            safe_text = markup_filter.add(event["text"])
            if safe_text:
                listener.text(safe_text)
    text = markup_filter.shown
    if not calls:
        text += markup_filter.withheld
    reply = Reply(text, with_unique_ids(calls, request), reasoning, event["stop"], Usage(**event["usage"]))
    reply = recover_calls(separate_reasoning(reply), request)
    if markup_filter.withheld and not reply.calls:
        listener.text(markup_filter.withheld)
    return reply


def require_extra() -> None:
    """Raise unless the packages of the `local` extra are installed."""
    missing = [name for name in ("mistralrs", "huggingface_hub") if not importlib.util.find_spec(name)]
    if missing:
        raise ProviderError(
            ExitReason.CONFIG,
            f"local models need the `local` extra (not installed: {', '.join(missing)})",
            [_install_step()],
        )


def _install_step() -> str:
    """Return the command that installs the extra from where this package came from.

    The bare name would fetch an unrelated package from PyPI.
    """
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
