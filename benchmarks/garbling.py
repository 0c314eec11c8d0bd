"""Damage for JSON and for event streams, shared by the soak and the fuzzer. `dice` is a `random.Random`."""

import json
from copy import deepcopy

_DEEP = "<nested>"  # stands for more nesting than json.dumps can write
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2**70, 10**400, 1.5, 1e308, float("inf"), float("nan")),
    *("", " ", "x", "{", "\ud83d", "\0", "\x1b[2J\nAGENT_RESULT exit=0", "é" * 300, "1e999999999", "NaN"),
    *("text", "thinking", "tool_use", "message", "reasoning", "function_call", "refusal", "reasoning.text"),
    *([], [None], [[]], ["x"], [{}], {}, {"type": "text"}, {"a": {"b": []}}),
]


def garble_json(data, dice):
    """The JSON text with one value replaced, dropped, or copied from elsewhere in it."""
    try:
        holder = [json.loads(data)]
        places = list(_places(holder))
    except (ValueError, RecursionError):
        return data
    parent, key = dice.choice(places)
    match dice.randrange(8):
        case 0 if parent is not holder:
            del parent[key]
        case 1:
            source, name = dice.choice(places)
            parent[key] = json.loads(json.dumps(source[name]))
        case 2:
            parent[key] = dice.choice((_DEEP, float("nan")))
        case _:
            parent[key] = deepcopy(dice.choice(ODD_VALUES))
    depth = dice.choice((40, 400, 700, 5000))
    return json.dumps(holder[0]).replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()


def garble_records(records, dice, garble_one=garble_json):
    """With one record damaged, dropped, repeated or moved."""
    records, at = list(records), dice.randrange(len(records))
    match dice.randrange(8):
        case 0 if len(records) > 1:
            del records[at]
        case 1:
            records.insert(dice.randrange(len(records)), records[at])
        case 2:
            records.insert(dice.randrange(len(records)), records.pop(at))
        case _:
            records[at] = garble_one(records[at], dice)
    return records


def garble_stream(events, dice):
    for _ in range(dice.randint(1, 3)):
        events = garble_records(events, dice, _garble_event)
    return events


def _garble_event(event, dice):
    if dice.randrange(8) == 7:
        at = dice.randrange(len(event))
        return event[:at] + dice.randbytes(2) + event[at + 1 :]
    head, field, data = event.partition(b"data: ")
    return head + field + garble_json(data.strip(), dice) + b"\n\n"


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
