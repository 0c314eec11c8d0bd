import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from latchwork.config.table import Table
from latchwork.config.values import Duration, Text


def _pattern(text: str) -> str:
    try:
        re.compile("" if text == "*" else text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


class Hook(Table):
    command: Text
    matcher: Annotated[str, AfterValidator(_pattern)] = ""
    timeout: Duration = 60.0


def _as_tables(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [{"command": item} if isinstance(item, str) else item for item in items]


HookList = Annotated[
    tuple[Hook, ...], BeforeValidator(_as_tables, json_schema_input_type=list[Hook | str] | Hook | str)
]


class HookSettings(Table):
    turn_start: HookList = Field(default=(), description="Before the turn's first request.")
    before_tool: HookList = Field(
        default=(), description="Before a call that the rules allow.", examples=[["./scripts/guard.sh"]]
    )
    after_tool: HookList = Field(default=(), description="After a call has run.")
    before_finish: HookList = Field(default=(), description="When the model is done, before the verdict.")
    turn_end: HookList = Field(default=(), description="After the turn, however it ended.")
