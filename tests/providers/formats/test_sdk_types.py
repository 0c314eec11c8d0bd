"""Request bodies against the types in the vendors' own SDKs."""

import collections.abc
import importlib
import json
import types
import typing

import pytest
import typing_extensions

from latchwork.core.messages import Reply, ToolCall, ToolResult, UserMessage
from latchwork.tools.apply_patch import ApplyPatch
from latchwork.workspace.files.access import Files
from tests.support.pictures import picture
from tests.support.server import call, calls, say
from tests.support.server_clients import connect
from tests.support.server_streams import events

pytestmark = pytest.mark.anyio

BODY_TYPES = {
    "anthropic": "anthropic.types.message_create_params.MessageCreateParamsStreaming",
    "openai": "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
    "azure": "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming",
}


def fits(value, kind):
    """Stricter than pydantic on these types, which checks iterables lazily and lets unknown keys by."""
    origin, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is typing.Literal:
        return value in inner
    if typing_extensions.is_typeddict(kind):
        return isinstance(value, dict) and fits_fields(value, kind)
    if origin in (list, collections.abc.Iterable) or getattr(origin, "__name__", "") == "SequenceNotStr":
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    return isinstance(value, origin)


def fits_fields(value, kind):
    fields = typing.get_type_hints(kind, include_extras=True)
    required = {name for name, field in fields.items() if typing.get_origin(field) is typing.Required}
    return required <= set(value) <= set(fields) and all(fits(value[key], fields[key]) for key in value)


@pytest.mark.parametrize("provider", BODY_TYPES)
async def test_a_full_request_fits_the_vendors_types(provider):
    module, _, name = BODY_TYPES[provider].rpartition(".")
    kind = getattr(importlib.import_module(module), name)
    history = [
        Reply("Earlier.", (ToolCall("c1", "read_file", "{}"),)),
        ToolResult("c1", "read_file", "x", True),
    ]
    step = calls(call("read_file", path="a"), text="Now.", thinking=None if provider == "azure" else "why")
    model = "claude-opus-5-6" if provider == "anthropic" else "o4"
    async with connect(provider, step, say("ok"), model=model, effort="high") as client:
        reply = await client.send(*history)
        history += [reply, ToolResult(reply.calls[0].id, "read_file", "y"), UserMessage("A reminder.")]
        history += [
            UserMessage("Look.", (picture(),)),
            Reply("", (ToolCall("c2", "read_file", "{}"), ToolCall("c3", "read_file", "{}"))),
            ToolResult("c2", "read_file", "a.png", images=(picture(),)),
            ToolResult("c3", "read_file", "b.png", True, (picture(),)),
        ]
        await client.send(*history, max_output_tokens=100, cache_key="session", long_cache=True)
    assert fits(client.body, kind)
    assert client.server.requests[-1].images == [picture()] * 3
    assert not fits(client.body | {"tools": [{"nmae": "x"}]}, kind)


@pytest.mark.parametrize(("model", "kind"), [("gpt-5.2", "custom_tool_call"), ("gpt-4.1", "function_call")])
async def test_a_patch_is_a_custom_call_for_the_models_that_take_one(tmp_path, model, kind):
    from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

    tools, arguments = (ApplyPatch(Files(tmp_path)).spec(),), {"input": 'a "b"\n'}
    # These two calls were made by another model.
    earlier = (
        ToolCall("c1", "apply_patch", '{"input": "x"}'),
        ToolCall("c2", "apply_patch", '{"patch": "x"}'),
    )
    history = [Reply("", earlier), *(ToolResult(each.id, each.name, "ok") for each in earlier)]
    async with connect("openai", call("apply_patch", **arguments), say("ok"), model=model) as client:
        reply = await client.send(*history, tools=tools)
        await client.send(*history, reply, ToolResult(reply.calls[0].id, "apply_patch", "ok"), tools=tools)
    assert json.loads(reply.calls[0].arguments) == arguments
    sent = [item["type"] for item in client.body["input"][1:]]
    assert sent == [kind, "function_call", f"{kind}_output", "function_call_output", kind, f"{kind}_output"]
    assert fits(client.body, ResponseCreateParamsStreaming)


async def test_the_scripted_custom_call_is_streamed_in_the_vendors_types(tmp_path):
    from openai.types import responses

    async with connect("openai", say("ok"), model="gpt-5.2") as client:
        await client.send(tools=(ApplyPatch(Files(tmp_path)).spec(),))
    stream = events(call("apply_patch", input="abc"), client.server.requests[0], 1)
    _, added, *deltas, done, _ = (json.loads(event.partition(b"data: ")[2]) for event in stream)
    inputs = [responses.ResponseCustomToolCall.model_validate(each["item"]).input for each in (added, done)]
    assert inputs == ["", "abc"]
    read = responses.ResponseCustomToolCallInputDeltaEvent.model_validate
    assert "".join(read(each | {"sequence_number": 0}).delta for each in deltas) == "abc"
