"""Events as JSON records, and back."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from decimal import Decimal
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, cast

from latchwork.events import EVENT_TYPES, Event
from latchwork.messages import Image

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")


def all_event_types() -> dict[str, type[Event]]:
    """By name, with those that a plain run never imports."""
    import_module("latchwork.session.review_events")
    return EVENT_TYPES


def to_json(event: Event, **envelope: object) -> str:
    record = {"type": event.type, **envelope, **vars(event)}
    return json.dumps(record, default=_plain, ensure_ascii=False, separators=(",", ":"))


def from_record(record: Any) -> Event:
    """Raises ValueError for anything that is not one of our events."""
    name = record.get("type") if isinstance(record, dict) else None
    if not isinstance(name, str) or not (name in EVENT_TYPES or name in all_event_types()):
        raise ValueError("not a known kind of record")
    event = adapter(name).validate_python(record)
    if agent := record.get("agent"):
        event.agent = str(agent)
    return event


@cache
def adapter(name: str) -> "TypeAdapter[Event]":
    from pydantic import TypeAdapter

    return TypeAdapter(EVENT_TYPES[name])


def map_text(value: T, change: Callable[[str], str]) -> T:
    """A copy of an event, or of a part of one, with `change` applied to all its text."""
    if isinstance(value, str):
        return cast(T, change(value))
    if isinstance(value, (tuple, list)):
        return cast(T, type(value)(map_text(item, change) for item in value))
    if isinstance(value, dict):
        return cast(T, {map_text(key, change): map_text(item, change) for key, item in value.items()})
    if is_dataclass(value) and not isinstance(value, type | Image):  # base64 is no text
        return cast(T, replace(value, **{key: map_text(item, change) for key, item in vars(value).items()}))
    return value


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return vars(value) if is_dataclass(value) else str(value)
