"""Tool names that every wire takes."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection

LONGEST_NAME = 64
LONGEST_SERVER_NAME = 48  # so that `mcp__SERVER__*` still fits a name that was cut
_HASH_LENGTH = 8

Source = tuple[str, str]  # a server's name, and its own name for a tool


def offered_names(sources: Collection[Source]) -> dict[Source, str]:
    """A name that needed no change keeps it, since rules may spell it."""
    spelt = {source: "mcp__{}__{}".format(*source) for source in sources}
    safe = {source: re.sub(r"[^A-Za-z0-9_-]", "_", name) for source, name in spelt.items()}
    spellings, safe_names = Counter(spelt.values()), Counter(safe.values())

    def stands(source: Source) -> bool:
        name = safe[source]
        rivals = spellings if name == spelt[source] else safe_names
        return len(name) <= LONGEST_NAME and rivals[name] == 1

    return {source: name if stands(source) else _hashed(name, source) for source, name in safe.items()}


def _hashed(name: str, source: Source) -> str:
    digest = hashlib.sha256(json.dumps(source).encode()).hexdigest()
    return f"{name[: LONGEST_NAME - _HASH_LENGTH - 1]}_{digest[:_HASH_LENGTH]}"
