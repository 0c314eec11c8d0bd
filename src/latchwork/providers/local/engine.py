"""A loaded model that turns requests into events. Only the engine process imports this."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latchwork.errors import AgentError, Ending
from latchwork.providers.local.loading import load
from latchwork.providers.local.weights import Progress, chat_template

Event = dict[str, Any]


class Engine:
    def __init__(self, source: str, weights: Path, progress: Progress, keep: bool) -> None:
        self.template = chat_template(weights)
        if not self.template:
            steps = ["choose a chat model: its name usually ends in -Instruct"]
            raise AgentError(Ending.REQUEST_REJECTED, f"{source} has no chat template", steps)
        try:
            self._runner = load(source, weights, progress, keep)
        except ValueError as error:
            steps = ["check that its files are whole, and that mistral.rs supports its architecture"]
            raise AgentError(Ending.REQUEST_REJECTED, f"{source} did not load: {error}", steps) from error
        self.window: int | None = self._runner.max_sequence_length()

    def generate(
        self,
        messages: list[dict[str, str]],
        tools: list[Any],
        max_tokens: int,
        window: int | None,
        effort: str | None,
    ) -> Iterator[Event]:
        from mistralrs import ChatCompletionRequest, ToolChoice

        for message in messages:  # a file name that is not UTF-8 would stop the engine
            message["content"] = message["content"].encode(errors="replace").decode()
        request = ChatCompletionRequest(
            messages=messages,
            model="default",
            tool_schemas=[json.dumps(tool) for tool in tools] or None,
            tool_choice=ToolChoice.Auto if tools else None,
            max_tokens=min(max_tokens, self._room(messages, window)) if window else max_tokens,
            reasoning_effort=effort,
            temperature=0,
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
                raise _overflow(window) from error
            steps = ["try another model, or serve this one with llama.cpp or Ollama"]
            raise AgentError(Ending.PROVIDER, f"the local engine failed: {error}", steps) from error

    def _room(self, messages: list[dict[str, str]], window: int) -> int:
        """Tokens left for the reply, not counting what the template adds."""
        text = "\n".join(message["content"] for message in messages)
        room = window - len(self._runner.tokenize_text(text, False, None))
        if room <= 0:
            raise _overflow(window)
        return room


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


def _overflow(window: int | None) -> AgentError:
    return AgentError(
        Ending.CONTEXT_OVERFLOW,
        f"the conversation is longer than the model's window of {window} tokens",
        ["split the task, or choose a model with a larger window"],
        {"window": window},
    )
