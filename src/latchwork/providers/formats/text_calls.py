"""Recover the tool calls and the reasoning that a server left in a reply's text."""

import itertools
import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from latchwork.core.messages import Reply, Request, ToolCall
from latchwork.providers.base import MALFORMED_ERRORS, MAX_CALLS
from latchwork.utils.text import parse_json

_REASONING_TAGS = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_REASONING_START = re.compile(
    rf"\s*(?:<{_REASONING_TAGS}>|\[THINK\]|\u25c1think\u25b7|"
    r"(?:<\|start\|>assistant)?<\|channel\|>analysis<\|message\|>)"
)
_REASONING_END = re.compile(
    rf"</{_REASONING_TAGS}>|\[/THINK\]|\u25c1/think\u25b7|<\|end\|>(?:<\|start\|>assistant)?(?=<\|channel\|>)"
)
_REASONING_ELEMENT = re.compile(rf"<{_REASONING_TAGS}[\s>]|\[THINK\]")
_MAX_CLOSING_TAGS = 20
_FINAL_CHANNEL = re.compile(r"\A\s*<\|channel\|>final<\|message\|>|<\|(?:return|end)\|>\Z")

_CALL_TAG = re.compile(r"</?(?:tool_calls?|function_calls?)>|\[TOOL_CALLS\]|<\|python_tag\|>")
_WRAPPING = re.compile(rf"(?:\s+|{_CALL_TAG.pattern}|```(?:json|xml|tool_call)?)*+")
_NAMED_TAG = re.compile(r"""<(?:function|invoke|tool)(?:=| name=)["']?([\w.-]+)""")
_NAME_FIELD = re.compile(r"""["'](?:name|tool|function)["']\s*:\s*["']([\w.-]+)["']""")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_ARGUMENT_FIELD = re.compile(rf"""["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*:""")
# Vendors mark calls with tags or special tokens whose names say so, such as <|tool_call_begin|>.
_VENDOR_MARKUP = re.compile(
    r"[<\[]/?[|\uff5c]?(?:\w{1,20}[:|\uff5c])?(?:(?:start|begin)[_\u2581](?:of_)?)?"
    r"(?:(?:tool|function)[_\u2581 -]?(?:call|use|code|request)|invoke name=|action[_\u2581]start)"
    r"|<\|(?:call|channel|python_start|START_ACTION)\|>|\bto=functions\.|\bfunctools\[",
    re.IGNORECASE,
)
_INLINE_CODE = re.compile(r"`[^`\n]*`")
# This matches the start of `<name ...>`, `name {...}` or `name(argument=...)`.
_CALL_OPENING = re.compile(r"<([\w-]+)[\s/>]|([\w-]+)\s*(?:\{|\(\s*(?:\w+\s*=|[\"'{)]))")
_LINK = re.compile(r"\[[^\[\]\n]{1,200}\]\([^\s(){}]{1,500}\)")
_FUTURE_ACTION = re.compile(
    r"(?:(?:ok(?:ay)?|now|next|first|then|so|finally|great|good)[,!]? )*"
    r"(?:let me|let's|let us|i(?:'ll| will| am going to|'m going to| need to| am now going to)) "
    r"(?!(?:\w+ )?(?:know|leave|not|be|wait|stop|need|let|note|summari[sz]e|explain)\b)"
    r"(?!.*\b(?:if|once|when) you\b)",
    re.IGNORECASE,
)
_DECODER = json.JSONDecoder(strict=False)  # Small models put raw line breaks in strings.


def with_unique_ids(calls: Sequence[ToolCall], request: Request) -> tuple[ToolCall, ...]:
    """Return the calls with a new id for each one whose id is missing or was already used."""
    if not calls:
        return ()
    used_ids = {
        call.id for message in request.messages if isinstance(message, Reply) for call in message.calls
    }
    new_ids = (f"call_{number}" for number in itertools.count(len(used_ids) + 1))
    unique = []
    for call in calls:
        if not call.id or call.id in used_ids:
            call = replace(call, id=next(name for name in new_ids if name not in used_ids))
        used_ids.add(call.id)
        unique.append(call)
    return tuple(unique)


def separate_reasoning(reply: Reply) -> Reply:
    """Return the reply with any leading reasoning moved out of its text."""
    text = reply.text
    thoughts = []
    position = 0
    while opening := _REASONING_START.match(text, position):
        closing = _REASONING_END.search(text, opening.end())
        if closing:
            thoughts.append(text[opening.end() : closing.start()])
            position = closing.end()
        else:
            thoughts.append(text[opening.end() :])
            position = len(text)
    if not thoughts:
        closing = _unopened_closing_tag(text)
        if closing:
            thoughts.append(text[: closing.start()])
            position = closing.end()
    text = _FINAL_CHANNEL.sub("", text[position:])
    if text == reply.text:
        return reply
    reasoning = reply.reasoning + "\n\n".join(thought.strip() for thought in thoughts)
    return replace(reply, text=text.lstrip(), reasoning=reasoning)


def _unopened_closing_tag(text: str) -> re.Match[str] | None:
    """Find the end of reasoning whose opening tag was part of the prompt, as in many chat templates."""
    for closing in itertools.islice(_REASONING_END.finditer(text), _MAX_CLOSING_TAGS):
        before = text[: closing.start()]
        line = before.rpartition("\n")[2].replace('\\"', "")
        is_quoted = line.endswith(("'", " ")) or any(line.count(quote) % 2 for quote in '`"')
        ends_line = text.startswith("\n", closing.end())
        is_in_code_block = before.count("```") % 2 == 1
        if (is_quoted and not ends_line) or is_in_code_block:
            continue
        # A tag that the text itself opens is an element of the answer.
        if _REASONING_ELEMENT.search(_INLINE_CODE.sub("", before)):
            return None
        return closing
    return None


def recover_calls(reply: Reply, request: Request) -> Reply:
    """Return the reply with any calls that its text spells out as JSON turned into real calls."""
    if reply.calls or reply.stop != "end" or not request.tools:
        return reply
    names = {tool.name for tool in request.tools}
    for start in _possible_starts(reply.text):
        calls = _read_calls(reply.text, start, names)
        if calls:
            return replace(reply, text=reply.text[:start].rstrip(), calls=with_unique_ids(calls, request))
    return reply


def looks_like_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether the text is an attempt at a call, however broken, rather than an answer."""
    if "```tool_c" in text or text.rstrip("`\n ").endswith("*** End Patch"):
        return True
    return _has_call_in_prose(text, tool_names) or _is_bare_call(text, tool_names)


def _has_call_in_prose(text: str, tool_names: Collection[str]) -> bool:
    """Return whether the text has a call's markup outside its code and its links."""
    prose = _LINK.sub("", _outside_code(text))
    if _CALL_TAG.search(prose) or _VENDOR_MARKUP.search(prose):
        return True
    if any(name in tool_names for name in _NAMED_TAG.findall(prose)):
        return True
    return any(_is_written_call(name, prose) for name in tool_names if name in prose)


def _is_bare_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether the text, or the one code block that ends it, is a call in XML, code or JSON."""
    body = text.strip()
    if body.endswith("```") and body.count("```") == 2:
        block = body.split("```")[1]
        body = block.partition("\n")[2].strip() or block
    opening = _CALL_OPENING.match(body)
    if opening and (opening[1] or opening[2]) in tool_names and body.endswith((">", ")", "}")):
        return True
    if body.startswith("<"):
        return bool(_CALL_TAG.match(body) or _NAMED_TAG.match(body))
    return _is_json_call(body, tool_names)


def _is_json_call(body: str, tool_names: Collection[str]) -> bool:
    """Return whether the text is JSON that names a tool. After an introduction, it must have arguments."""
    json_start = re.search(r"^[\[{]", body, re.MULTILINE)
    if not json_start or not any(name in tool_names for name in _NAME_FIELD.findall(body)):
        return False
    if json_start.start() == 0:
        return True
    if "```" in body or not body.endswith(("}", "]")):
        return False
    return bool(_ARGUMENT_FIELD.search(body))


def announces_action(text: str) -> bool:
    """Return whether the text ends by saying what the model is about to do, and so is no final answer."""
    last_line = text.strip().rpartition("\n")[2][-500:].replace("\u2019", "'").strip("*_ ")
    last_sentence = re.split(r"(?<=[.!?])\s+|\s[\u2013\u2014-]\s|;\s", last_line)[-1]
    introduces_nothing = last_line.endswith(":") and " " in last_line
    return introduces_nothing or bool(_FUTURE_ACTION.match(last_sentence))


def _is_written_call(name: str, prose: str) -> bool:
    """Return whether the prose calls this tool as an XML element, or on a line of its own as code."""
    tool = re.escape(name)
    as_element = rf"</{tool}>|<{tool}\s+\w+=[\"']"
    as_code = rf"^[ \t]*(?:\[|call:|Action: )?(?:functions\.|default_api\.)?{tool}[ \t]*"
    as_code += r"(?:\(\w+=|\(?\{|\nAction Input:)"
    return bool(re.search(f"{as_element}|{as_code}", prose, re.MULTILINE))


def _outside_code(text: str) -> str:
    """Return the text without its fenced blocks and inline code."""
    outside_blocks = "".join(text.split("```")[::2])
    return _INLINE_CODE.sub("", outside_blocks)


def _possible_starts(text: str) -> list[int]:
    """Return where calls may begin: at the start, and at the first call tag unless it is quoted as code."""
    tag = _CALL_TAG.search(text)
    if tag and text.count("`", 0, tag.start()) % 2 == 0:
        return [0, tag.start()]
    return [0]


def _read_calls(text: str, position: int, names: Collection[str]) -> list[ToolCall]:
    """Return the calls from `position` to the end of the text, or none if anything else is there."""
    calls = []
    position = _skip_wrapping(text, position)
    while position < len(text):
        try:
            value, position = _DECODER.raw_decode(text, position)
            items = value if isinstance(value, list) else [value]
            found = [_as_call(item) for item in items]
        except MALFORMED_ERRORS:
            return []
        calls += found
        if len(calls) > MAX_CALLS or any(call.name not in names for call in found):
            return []
        position = _skip_wrapping(text, position)
    return calls


def _skip_wrapping(text: str, position: int) -> int:
    wrapping = _WRAPPING.match(text, position)
    return wrapping.end() if wrapping else position


def _as_call(value: Any) -> ToolCall:
    """Convert parsed JSON to a call without an id. Raise ValueError if it is no call."""
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise ValueError("not a call")
    extra = [value[key] for key in value if key not in ("name", "id", "type")]
    if len(extra) != 1 or not any(key in value for key in _ARGUMENT_KEYS):
        raise ValueError("no arguments, or more than a call holds")
    arguments = parse_json(extra[0]) if isinstance(extra[0], str) else extra[0]
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    # A lone surrogate stays an escape, so that the text can be saved.
    written = json.dumps(arguments, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return ToolCall("", value["name"], written)
