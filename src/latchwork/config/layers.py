"""Puts the layers together, key by key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latchwork.config import declared, files, sources, trust
from latchwork.config.declared import KeyPath
from latchwork.config.earlier import Earlier, recall, remember
from latchwork.config.given import Given
from latchwork.config.markers import AddsUp, FixedInSession, PerModel, PerProvider
from latchwork.config.settings import Settings
from latchwork.config.sources import Entry, Layer, Origin
from latchwork.config.untrusted import MODEL_NAME, Stacks, provider, refuse_overreach
from latchwork.errors import AgentError, Ending


@dataclass(frozen=True)
class Config:
    settings: Settings
    origins: Mapping[str, Origin]  # by dotted key, for every setting
    trusted: bool  # the project's config, `.mcp.json` included
    isolated: bool
    project_file: Path | None
    _entries: Sequence[Entry] = field(repr=False)
    _trusted_digest: str | None = field(repr=False)

    def remembered(self, model_name: str | None = None) -> dict[str, Any]:
        """JSON without secrets, to hand back as `earlier` on the session's next turn.

        `model_name` is the model in use. Where no layer named it, it is kept, as a default, all the same.
        """
        entries = list(self._entries)
        if model_name and self.settings.model.name is None and (node := declared.find(MODEL_NAME)):
            entries.append(Entry(MODEL_NAME, node, model_name, Origin(Layer.DEFAULT)))
        return remember(entries, self.isolated, self._trusted_digest)


def load_config(
    workspace: Path,
    given: Given,
    environ: Mapping[str, str],
    earlier: Mapping[str, Any] | None = None,
    earlier_trusted: bool = True,
) -> Config:
    """`earlier` is the last turn's `Config.remembered()`; it is not trusted when it comes from an export."""
    command_line = list(sources.from_command_line(given))
    granted = _trust_variable(environ) or given.trust
    stranger = not (earlier_trusted or granted)
    before = recall(earlier or {})
    if stranger:
        before = before.as_strangers()
    isolated = given.isolated or before.isolated

    project = None if isolated else files.project_config(workspace)
    now = [*_from_files(given, isolated, project), *sources.from_environment(environ), *command_line]
    if earlier is not None:
        now = [entry for entry in now if not (entry.origin.by_project and entry.node.marker(FixedInSession))]
    if stranger:  # of two strangers, the session's word stands
        kept = {entry.path for entry in before.entries if not entry.node.marker(AddsUp)}
        now = [entry for entry in now if not (entry.origin.layer is Layer.PROJECT and entry.path in kept)]
    stacks = _stack([*_still_holding(before, now, given.isolated and not stranger), *now])

    found = None if isolated else trust.fingerprint(workspace, project)
    trusted = found is not None and (
        granted or found.digest == before.trusted_digest or trust.is_stored(found)
    )
    refuse_overreach(
        stacks,
        lambda entry: entry.origin.by_project and (stranger if entry.origin.earlier else not trusted),
        workspace,
    )

    entries = [entry for stack in stacks.values() for entry in _counting(stack)]
    settings = _build(entries)
    origins = {".".join(path): Origin(Layer.DEFAULT) for path, _, _ in declared.effective(settings)}
    origins.update((entry.key, entry.origin) for entry in entries)
    digest = found.digest if found and trusted else None
    return Config(settings, origins, trusted, isolated, project.path if project else None, entries, digest)


def _trust_variable(environ: Mapping[str, str]) -> bool:
    text = environ.get("AGENT_TRUST", "").strip().lower()
    if text in ("1", "true", "yes", "on"):
        return True
    if text in ("", "0", "false", "no", "off"):
        return False
    raise Origin(Layer.ENVIRONMENT, "AGENT_TRUST").error("trust", "must be 1 or 0 (or true or false)")


def _from_files(given: Given, isolated: bool, project: files.ConfigFile | None) -> list[Entry]:
    found = {
        Layer.USER: None if isolated else files.user_config(),
        Layer.PROJECT: project,
        Layer.CONFIG: files.named_config(given.config_file.absolute()) if given.config_file else None,
    }
    read = [sources.from_file(file, layer) for layer, file in found.items() if file]
    entries = [entry for file in read for entry in file.own]
    if given.profile is None:
        return entries
    known = sorted({name for file in read for name in file.profiles})
    if given.profile not in known:
        others = f"the known ones are {', '.join(known[:50])}" if known else "none is defined"
        raise AgentError(
            Ending.CONFIG,
            f"--profile: there is no profile {given.profile}; {others}",
            [f"Add a [profiles.{given.profile}] table to a config file, or name another."],
        )
    return entries + [entry for file in read for entry in file.profiles.get(given.profile, ())]


def _still_holding(before: Earlier, now: Sequence[Entry], newly_isolated: bool) -> list[Entry]:
    given_at = {entry.path: entry.origin.layer for entry in now}  # the highest, as `now` is in order
    held = [
        entry
        for entry in before.entries
        if (
            entry.node.marker(AddsUp) or entry.origin.layer > given_at.get(entry.path, -1) or _is_model(entry)
        )
        and not (newly_isolated and entry.origin.layer in (Layer.USER, Layer.PROJECT))
    ]
    old, new = _model_of(before.entries), _model_of([*held, *now])
    if provider(old) != provider(new):
        held = [entry for entry in held if not entry.node.marker(PerProvider)]
    if old != new:
        held = [entry for entry in held if not entry.node.marker(PerModel)]
    return held


def _is_model(entry: Entry) -> bool:
    # Kept even when outranked, to show an untrusted project's switch of provider for what it is.
    return entry.path == MODEL_NAME


def _model_of(entries: Iterable[Entry]) -> str:
    names = _stack(entries).get(MODEL_NAME)
    return str(names[-1].value) if names else ""


def _stack(entries: Iterable[Entry]) -> Stacks:
    stacks: dict[KeyPath, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.origin.layer):
        stacks.setdefault(entry.path, []).append(entry)
    return stacks


def _counting(stack: Sequence[Entry]) -> Iterable[Entry]:
    """The winning entry, or all of a list that adds up, less those that a resumed turn gave again."""
    if not stack[0].node.marker(AddsUp):
        return stack[-1:]
    return {(entry.origin.layer, repr(entry.value)): entry for entry in stack}.values()


def _build(entries: Sequence[Entry]) -> Settings:
    tree: dict[str, Any] = {}
    for entry in entries:
        *tables, name = entry.path
        table = tree
        for inner in tables:
            table = table.setdefault(inner, {})
        if entry.node.marker(AddsUp):
            table[name] = list({repr(item): item for item in (*table.get(name, ()), *entry.value)}.values())
        else:
            table[name] = entry.value
    try:
        settings: Settings = declared.ROOT.base(**tree)
    except ValidationError as error:
        raise _table_error(error, entries) from None
    return settings


def _table_error(error: ValidationError, entries: Sequence[Entry]) -> AgentError:
    """What only a whole table shows, such as a missing key, is laid at the last layer that wrote to it."""
    place, problem = declared.first_problem(error)
    path = tuple(map(str, place))
    nearest = max(
        entries,
        key=lambda entry: (sum(a == b for a, b in zip(entry.path, path, strict=False)), entry.origin.layer),
    )
    return nearest.origin.error(".".join(path) or "the settings", problem)
