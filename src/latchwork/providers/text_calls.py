"""Tool calls that a model wrote as text, as happens when its server lacks the right parser.

Only a reply that ends in unmistakable calls is recovered: one that explains a call must not run it.
"""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from latchwork.messages import Reply, Request, ToolCall
from latchwork.providers.call_ids import with_unique_ids
from latchwork.providers.limits import MAX_CALLS

_TAG = re.compile(r"</?(?:tool_calls?|function_calls?)>|\[TOOL_CALLS\]|<\|python_tag\|>")
_WRAPPING = re.compile(rf"(?:\s+|{_TAG.pattern}|```(?:json|xml|tool_call)?)*+")
_NAMED_TAG = re.compile(r"""<(?:function|invoke|tool)(?:=| name=)["']?([\w.-]+)""")
_NAME_FIELD = re.compile(r"""["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)["']""")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_ARGUMENT_FIELD = re.compile(rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*:""")
_DECODER = json.JSONDecoder(strict=False)  # small models put raw line breaks in strings


def recover_calls(reply: Reply, request: Request) -> Reply:
    if reply.calls or reply.stop != "end" or not request.tools:
        return reply
    names = {tool.name for tool in request.tools}
    for start in _possible_starts(reply.text):
        if calls := _read_calls(reply.text, start, names):
            return replace(reply, text=reply.text[:start].rstrip(), calls=with_unique_ids(calls, request))
    return reply


def looks_like_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether the text is an attempt at a call, however broken, rather than an answer."""
    prose = _outside_code(text)
    if _TAG.search(prose) or any(name in tool_names for name in _NAMED_TAG.findall(prose)):
        return True
    body = text.strip()
    if body.endswith("```") and body.count("```") == 2:  # a closing block, perhaps after a lead-in
        body = body.split("```")[1]
        body = body.partition("\n")[2].strip() or body
    opening = re.match(r"<([\w-]+)[\s/>]|([\w-]+)\s*(?:\{|\(\s*(?:\w+\s*=|[\"'{)]))", body)
    if opening and (opening[1] or opening[2]) in tool_names and body.endswith((">", ")", "}")):
        return True
    if body.startswith("<"):
        return bool(_TAG.match(body) or _NAMED_TAG.match(body))
    if not (start := re.search(r"^[\[{]", body, re.MULTILINE)):
        return False
    if start.start() and ("```" in body or not body.endswith(("}", "]"))):
        return False
    return any(name in tool_names for name in _NAME_FIELD.findall(body)) and bool(
        _ARGUMENT_FIELD.search(body) or not start.start()
    )


def _outside_code(text: str) -> str:
    return re.sub(r"`[^`\n]*`", "", "".join(text.split("```")[::2]))


def _possible_starts(text: str) -> list[int]:
    tag = _TAG.search(text)
    return [0, tag.start()] if tag and text.count("`", 0, tag.start()) % 2 == 0 else [0]


def _read_calls(text: str, position: int, names: Collection[str]) -> list[ToolCall]:
    """The calls from `position` on, or none if anything else is there."""
    calls = []
    while (position := _skip_wrapping(text, position)) < len(text):
        try:
            value, position = _DECODER.raw_decode(text, position)
            found = [_as_call(item) for item in (value if isinstance(value, list) else [value])]
        except (ValueError, RecursionError):
            return []
        calls += found
        if len(calls) > MAX_CALLS or any(call.name not in names for call in found):
            return []
    return calls


def _skip_wrapping(text: str, position: int) -> int:
    wrapping = _WRAPPING.match(text, position)
    return wrapping.end() if wrapping else position


def _as_call(value: Any) -> ToolCall:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("not a call")
    extra = [value[key] for key in value if key not in ("name", "id", "type")]
    if len(extra) != 1 or not any(key in value for key in _ARGUMENT_KEYS):
        raise ValueError("no arguments, or more than a call holds")
    arguments = json.loads(extra[0]) if isinstance(extra[0], str) else extra[0]
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    # A lone surrogate stays an escape, so that the text can be saved.
    written = json.dumps(arguments, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return ToolCall("", value["name"], written)
