"""Parse permission rules, which are `TOOL` or `TOOL(PATTERN)`.

No error message repeats a pattern, because it may contain a secret.
"""

import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainValidator, WithJsonSchema

MAX_RULE = 2000  # This is in characters.
MAX_BRACES = 4  # Each {a,b} multiplies the globs that a path rule expands to.

COMMAND_TOOLS = ("run_command", "run_tests")
PATH_TOOLS = ("read_file", "write_file", "edit_file", "apply_patch", "search")
_TOOLS_WITH_PATTERN = (*COMMAND_TOOLS, *PATH_TOOLS, "web_fetch")
TOOLS = (*_TOOLS_WITH_PATTERN, "finish", "propose_plan", "spawn_subagent", "run_in_background", "job")

_RULE = r"([\w*.-]+)\s*(?:\((.*)\))?"
_MCP_TOOL = r"mcp__(?:.+__.+|.*\*.*)"
_SECOND_RULE = rf"(?i)\)[\s,;]*(?:{'|'.join(TOOLS)})\("
# Other agents use these names for the same tools, and a spelling hint would not find them.
_TOOL_ALIASES = {"bash": "run_command", "shell": "run_command", "grep": "search", "glob": "search"}


class Rule(NamedTuple):
    """A parsed allow or deny rule."""

    tool: str  # This is in lower case. An MCP tool's name may contain `*`.
    pattern: str | None = None
    reason: str = ""

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"


class Explained(BaseModel):
    """A deny rule with the reason that the model is told."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    rule: str
    reason: str


def parse_rule(rule: str | Explained) -> Rule:
    """Parse a rule. The text of a ValueError completes a sentence about it."""
    if isinstance(rule, Explained):
        return parse_rule(rule.rule)._replace(reason=rule.reason)
    if len(rule) > MAX_RULE:
        raise ValueError(f"must be at most {MAX_RULE} characters")
    match = re.fullmatch(_RULE, rule.strip(), re.DOTALL)
    if not match or "\0" in rule:
        raise ValueError("must be TOOL or TOOL(PATTERN), such as run_command(git push*)")
    tool = match[1].lower()
    if tool not in TOOLS and not re.fullmatch(_MCP_TOOL, tool):
        raise ValueError(f"names no tool; the nearest is {_nearest_tool(tool)}")
    if match[2] is None:
        return Rule(tool)
    return Rule(tool, _validate_pattern(tool, match[2].strip()))


def _validate_pattern(tool: str, pattern: str) -> str:
    if tool not in _TOOLS_WITH_PATTERN:
        raise ValueError(f"must be just {tool}, which takes no pattern")
    if not pattern:
        raise ValueError(f"has an empty pattern; for every call, write just {tool}")
    if re.search(_SECOND_RULE, pattern):
        raise ValueError("holds several rules; give each by itself")
    if tool in PATH_TOOLS and (pattern.count("{") > MAX_BRACES or pattern.count(",") > 32):
        raise ValueError("has too many {a,b} choices; split it into several rules")
    if tool in PATH_TOOLS and pattern.startswith("!"):
        raise ValueError(r"cannot be negated with !; for a name that starts so, write \!")
    return pattern


def _nearest_tool(tool: str) -> str:
    from difflib import get_close_matches

    if tool.startswith("mcp"):
        return f"{tool.rstrip('_')}__*" if re.fullmatch(r"mcp__[^_].*", tool) else "mcp__SERVER__TOOL"
    return _TOOL_ALIASES.get(tool) or get_close_matches(tool, TOOLS, n=1, cutoff=0)[0]


def _validate_rule(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("must be a rule in quotes")
    return str(parse_rule(value))


def _validate_deny_rule(value: object) -> str | Explained:
    if not isinstance(value, Mapping | Explained):
        return _validate_rule(value)
    table = dict(value)
    reason = table.pop("reason", "")
    if set(table) != {"rule"} or not isinstance(reason, str):
        raise ValueError('must be a rule, or a table such as {rule = "web_fetch", reason = "Stay offline."}')
    rule = _validate_rule(table["rule"])
    return Explained(rule=rule, reason=reason.strip()) if reason.strip() else rule


def _one_or_many(item: Mapping[str, object]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [dict(item), {"type": "array", "items": dict(item)}]})


_TEXT_SCHEMA = {"type": "string"}
_TABLE_SCHEMA = {
    "type": "object",
    "properties": {"rule": _TEXT_SCHEMA, "reason": _TEXT_SCHEMA},
    "required": ["rule"],
    "additionalProperties": False,
}
_AS_LIST = BeforeValidator(lambda value: (value,) if isinstance(value, str | Mapping) else value)

AllowRules = Annotated[
    tuple[Annotated[str, PlainValidator(_validate_rule)], ...],
    _AS_LIST,
    _one_or_many(_TEXT_SCHEMA),
]
DenyRules = Annotated[
    tuple[Annotated[str | Explained, PlainValidator(_validate_deny_rule)], ...],
    _AS_LIST,
    _one_or_many({"anyOf": [_TEXT_SCHEMA, _TABLE_SCHEMA]}),
]
