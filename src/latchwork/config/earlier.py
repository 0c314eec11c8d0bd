"""The settings of a session's last turn, as they are journalled and as they come back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from latchwork.config import declared
from latchwork.config.markers import Secret
from latchwork.config.sources import Entry, Layer, Origin
from latchwork.errors import AgentError, Ending


@dataclass(frozen=True)
class Earlier:
    entries: tuple[Entry, ...] = ()
    isolated: bool = False
    trusted_digest: str | None = None

    def as_strangers(self) -> "Earlier":
        """Its word on layers, isolation and trust counts for nothing: it is one more project's config."""
        origin = Origin(Layer.PROJECT, "the exported session", by_project=True, earlier=True)
        return Earlier(tuple(replace(entry, origin=origin) for entry in self.entries))


def remember(entries: Iterable[Entry], isolated: bool, trusted_digest: str | None) -> dict[str, Any]:
    values = [
        {
            "key": list(entry.path),
            "value": declared.plain(entry.value),
            "layer": str(entry.origin.layer),
            "source": entry.origin.description,
            "by_project": entry.origin.by_project,
        }
        for entry in entries
        if not entry.node.marker(Secret)
    ]
    return {"values": values, "isolated": isolated, "trusted_digest": trusted_digest}


def recall(record: Mapping[str, Any]) -> Earlier:
    try:
        entries = tuple(_entry(item) for item in record.get("values", ()))
        return Earlier(entries, record.get("isolated") is True, record.get("trusted_digest"))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise AgentError(
            Ending.SESSION,
            "the session's settings are damaged, or from a newer version",
            ["Upgrade latchwork, or start a new session with agent run."],
        ) from None


def _entry(item: Mapping[str, Any]) -> Entry:
    path = tuple(map(str, item["key"]))
    node = declared.find(path)
    if node is None or node.is_table or node.marker(Secret) or item["value"] is None:
        raise LookupError(path)
    origin = Origin(Layer[item["layer"].upper()], str(item["source"]), bool(item["by_project"]), earlier=True)
    return Entry(path, node, node.parse(item["value"]), origin)
