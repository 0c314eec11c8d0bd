"""Call ids that are unique in the conversation, whatever the server sent."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from latchwork.messages import Reply, Request, ToolCall


def with_unique_ids(calls: Sequence[ToolCall], request: Request) -> tuple[ToolCall, ...]:
    if not calls:
        return ()
    taken = {call.id for message in request.messages if isinstance(message, Reply) for call in message.calls}
    spare = (f"call_{number}" for number in itertools.count(len(taken) + 1))
    unique = []
    for call in calls:
        if not call.id or call.id in taken:
            call = replace(call, id=next(name for name in spare if name not in taken))
        taken.add(call.id)
        unique.append(call)
    return tuple(unique)
