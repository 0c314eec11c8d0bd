"""What particular models refuse. It is written apart from the product's table, so that it can check that."""

import re

from tests.support.server_requests import blocks

OUTPUT_LIMITS = {
    r"claude-(haiku|opus|sonnet)-4-5": 64_000,
    r"claude|gpt-[56]": 128_000,
    r"gemini-4-(argon|carbon)": 32_768,
    r"gemini": 65_536,
}
EFFORTS = {
    r"claude-(opus|sonnet)-4-6": "none low medium high max",
    r"claude-(haiku|opus|sonnet)-4-5": "none minimal low medium high",
    r"claude-(opus|sonnet)-5-[56]|claude-fable|gpt-6-\d-(sol|astra)": "low medium high xhigh max",
    r"claude|gpt-6": "none low medium high xhigh max",
    r"gpt-5-[2-5]": "none low medium high xhigh",
    r"gpt-4": "",
    r"gpt-oss|gemini-3-8|gemini-4-(argon|carbon)": "low medium high",
    r"kimi-k3": "low high max",
}
THINKING_TYPES = {
    r"claude-(haiku|opus|sonnet)-4-5": "enabled disabled",
    r"claude-(opus|sonnet)-4-6": "adaptive enabled disabled",
    r"claude-(opus|sonnet)-5-[56]|claude-fable": "adaptive",
    r"claude": "adaptive disabled",
}


def model_objections(request):
    body = request.body
    name = body["model"].lower().replace(".", "-")
    limit, highest = request.max_output_tokens, _find(OUTPUT_LIMITS, name)
    if limit and highest and limit > highest:
        yield f"max_tokens: {limit} > {highest}, which is the most output tokens that this model allows"
    fields = body.get("output_config") or body.get("reasoning") or {"effort": body.get("reasoning_effort")}
    effort, levels = fields.get("effort"), _find(EFFORTS, name)
    if effort and levels is not None and effort not in levels.split():
        yield f"this model does not support the effort {effort!r}"
    yield from _cache_markers(body)
    if request.wire == "anthropic":
        yield from _thinking(body, name, effort)
    if request.wire == "chat":
        yield from _history(body, name)


def _find(table, name):
    return next((value for pattern, value in table.items() if re.search(pattern, name)), None)


def _thinking(body, name, effort):
    if effort in ("none", "minimal") or (effort and re.search(r"claude-(haiku|sonnet)-4-5", name)):
        yield "This model does not support the effort parameter."
    thinking, types = body.get("thinking"), _find(THINKING_TYPES, name)
    if not thinking:
        return
    if types and thinking["type"] not in types.split():
        yield f"thinking.type.{thinking['type']} is not supported for this model"
    if thinking["type"] == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        yield "the thinking budget must be at least 1024, and below the output limit"


def _cache_markers(body):
    contents = [body.get("system"), *(message.get("content") for message in body.get("messages", []))]
    markers = [
        block["cache_control"] for each in contents for block in blocks(each) if "cache_control" in block
    ]
    if len(markers) > 4:
        yield "at most 4 blocks may be cached"
    lives = [marker.get("ttl", "5m") for marker in markers]
    if lives != sorted(lives):
        yield "a block cached for an hour must not come after one cached for five minutes"


def _history(body, name):
    for message in body["messages"]:
        calls = message.get("tool_calls")
        if not calls:
            continue
        if re.search(r"kimi|deepseek", name) and "reasoning_content" not in message:
            yield "thinking is enabled but reasoning_content is missing in assistant tool call message"
        if "gemini" in name and not (calls[0].get("extra_content") or message.get("reasoning_details")):
            yield "Function call is missing a thought_signature"
