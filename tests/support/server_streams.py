"""A scripted answer as the events of each wire."""

import json

from tests.support.server_rules import Signer, seal
from tests.support.server_steps import ESTIMATED


class Fragment(bytes):
    """An event that carries a piece of text or of a call: where a stream can be cut."""


def events(answer, request, number):
    """`number` counts the server's requests, and keeps the ids apart."""
    write = {"anthropic": _anthropic, "responses": _responses, "chat": _chat}[request.wire]
    return list(write(answer, request, number, _call_ids(answer, number), _usage(answer, request)))


def completion(answer, request, number):
    """The body of a Chat Completions reply that is not streamed."""
    message = {"role": "assistant", "content": answer.text or None}
    if answer.calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call, call_id in zip(answer.calls, _call_ids(answer, number), strict=True)
        ]
    body = {"id": f"chatcmpl-{number}", "object": "chat.completion", "created": 1}
    body["model"] = request.body["model"]
    body["choices"] = [{"index": 0, "message": message, "finish_reason": _chat_reason(answer)}]
    if usage := _usage(answer, request):
        body["usage"] = _chat_counts(usage)
    return json.dumps(body).encode()


def _call_ids(answer, number):
    return [f"call_{number}_{n}" if call.id is None else call.id for n, call in enumerate(answer.calls)]


def _usage(answer, request):
    if answer.usage == ESTIMATED:
        written = len(answer.text) + sum(len(call.arguments) for call in answer.calls)
        return len(request.raw) // 4, written // 4 + 1, 0, 0
    return answer.usage and (*answer.usage, 0, 0)[:4]


def _pieces(text):
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def _data(payload):
    # A lone surrogate goes out as its JSON escape, everything else as raw UTF-8.
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode(errors="backslashreplace") + b"\n\n"


def _event(kind, **fields):
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def _chat(answer, request, number, ids, usage):
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1}
    head["model"] = request.body["model"]

    def chunk(reason=None, **delta):
        return _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

    yield chunk(role="assistant", content="")
    yield from (Fragment(chunk(reasoning_content=piece)) for piece in _pieces(answer.thinking or ""))
    yield from (Fragment(chunk(content=piece)) for piece in _pieces(answer.text))
    for index, call in enumerate(answer.calls):
        function = {"name": call.name, "arguments": ""}
        yield chunk(tool_calls=[{"index": index, "id": ids[index], "type": "function", "function": function}])
        for piece in _pieces(call.arguments):
            yield Fragment(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    yield chunk(_chat_reason(answer))
    if usage:
        yield _data({**head, "choices": [], "usage": _chat_counts(usage)})
    yield b"data: [DONE]\n\n"


def _chat_reason(answer):
    reasons = {"end": "tool_calls" if answer.calls else "stop", "length": "length"}
    return {**reasons, "refusal": "content_filter"}[answer.stop]


def _chat_counts(usage):
    fresh, output, read, written = usage
    prompt = fresh + read + written
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {**counts, "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}}


def _anthropic(answer, request, number, ids, usage):
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message["model"] = request.body["model"]
    if usage:
        message["usage"] = {"input_tokens": usage[0], "output_tokens": 1}
        message["usage"] |= {"cache_read_input_tokens": usage[2], "cache_creation_input_tokens": usage[3]}
    yield _event("message_start", message=message)
    yield _event("ping")
    for index, (block, deltas) in enumerate(_anthropic_blocks(answer, request.body, ids)):
        yield _event("content_block_start", index=index, content_block=block)
        yield from (Fragment(_event("content_block_delta", index=index, delta=delta)) for delta in deltas)
        yield _event("content_block_stop", index=index)
    reasons = {"end": "tool_use" if answer.calls else "end_turn", "length": "max_tokens"}
    reason = {**reasons, "refusal": "refusal", "pause": "pause_turn"}[answer.stop]
    counts = {"usage": {"output_tokens": usage[1]}} if usage else {}
    yield _event("message_delta", delta={"stop_reason": reason, "stop_sequence": None}, **counts)
    yield _event("message_stop")


def _anthropic_blocks(answer, body, ids):
    def deltas(kind, key, text):
        return [{"type": kind, key: piece} for piece in _pieces(text)]

    if answer.thinking is not None:
        signer = Signer(body)
        for message in body["messages"]:
            signer.add(message)
        signature = {"type": "signature_delta", "signature": signer.sign(answer.thinking)}
        block = {"type": "thinking", "thinking": "", "signature": ""}
        yield block, [*deltas("thinking_delta", "thinking", answer.thinking), signature]
    if answer.text:
        yield {"type": "text", "text": ""}, deltas("text_delta", "text", answer.text)
    for call, call_id in zip(answer.calls, ids, strict=True):
        block = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
        yield block, deltas("input_json_delta", "partial_json", call.arguments)


def _responses(answer, request, number, ids, usage):
    response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "output": []}
    response["model"] = request.body["model"]
    yield _event("response.created", response={**response, "status": "in_progress"})
    for index, (item, blank, kind, text) in enumerate(_responses_items(answer, request, number, ids)):
        yield _event("response.output_item.added", output_index=index, item={**item, **blank})
        place = {"item_id": item["id"], "output_index": index, "content_index": 0, "summary_index": 0}
        yield from (Fragment(_event(f"response.{kind}.delta", **place, delta=p)) for p in _pieces(text))
        yield _event("response.output_item.done", output_index=index, item=item)
        response["output"].append(item)
    if usage:
        fresh, output, read, written = usage
        prompt = fresh + read + written
        response["usage"] = {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": prompt + output,
        }
    if answer.stop == "end":
        yield _event("response.completed", response={**response, "status": "completed"})
    else:
        reason = {"length": "max_output_tokens", "refusal": "content_filter"}[answer.stop]
        response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield _event("response.incomplete", response=response)


def _responses_items(answer, request, number, ids):
    """Each item, what is still blank when it is announced, and the kind and text of its deltas."""
    if answer.thinking is not None:
        item = {"type": "reasoning", "id": f"rs_{number}", "encrypted_content": seal(answer.thinking)}
        item["summary"] = [{"type": "summary_text", "text": answer.thinking}] if answer.thinking else []
        yield item, {"summary": [], "encrypted_content": "partial"}, "reasoning_summary_text", answer.thinking
    if answer.text:
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
        item["phase"] = "commentary" if answer.calls else "final_answer"
        item["content"] = [{"type": "output_text", "text": answer.text, "annotations": []}]
        yield item, {"content": [], "status": "in_progress"}, "output_text", answer.text
    for index, call in enumerate(answer.calls):
        if call.name in request.custom_tool_names:
            text = json.loads(call.arguments)["input"]
            item = {"type": "custom_tool_call", "id": f"ctc_{number}_{index}", "call_id": ids[index]}
            yield item | {"name": call.name, "input": text}, {"input": ""}, "custom_tool_call_input", text
            continue
        item = {"type": "function_call", "id": f"fc_{number}_{index}", "call_id": ids[index]}
        item |= {"name": call.name, "arguments": call.arguments, "status": "completed"}
        yield item, {"arguments": "", "status": "in_progress"}, "function_call_arguments", call.arguments
