"""Load the layers of configuration into `Settings`, and save them for a session's next turn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from latchwork.config import schema, sources, trust
from latchwork.config.files import ConfigFile, named_config, project_config, user_config
from latchwork.config.overrides import ConfigOverrides
from latchwork.config.schema import KeyPath
from latchwork.config.settings import Settings
from latchwork.config.sources import ConfigEntry, Layer, Origin
from latchwork.config.trust import MODEL_NAME, EntriesByKey, provider_of
from latchwork.config.types import AddsUp, FixedInSession, PerModel, PerProvider, Secret
from latchwork.core.errors import AgentError, ExitReason

_PROVIDERS_OWN = ("api_key_command", "headers")


@dataclass(frozen=True)
class SavedConfig:
    """The configuration that a turn records in the journal, for the session's next turn."""

    entries: tuple[ConfigEntry, ...] = ()
    isolated: bool = False
    trusted_digest: str | None = None

    def serialize(self) -> dict[str, Any]:
        """Return it as JSON, without secrets."""
        values = [
            {
                "key": list(entry.path),
                "value": schema.to_json(entry.value),
                "layer": str(entry.origin.layer),
                "source": entry.origin.description,
                "by_project": entry.origin.by_project,
            }
            for entry in self.entries
            if not entry.node.marker(Secret)
        ]
        return {"values": values, "isolated": self.isolated, "trusted_digest": self.trusted_digest}

    @classmethod
    def deserialize(cls, record: Mapping[str, Any]) -> "SavedConfig":
        """Read what `serialize` wrote, and validate every value again."""
        try:
            entries = tuple(_deserialize_entry(item) for item in record.get("values", ()))
            return cls(entries, record.get("isolated") is True, record.get("trusted_digest"))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise AgentError(
                ExitReason.SESSION,
                "the session's settings are damaged, or from a newer version",
                ["Upgrade latchwork, or start a new session with agent run."],
            ) from None

    def as_untrusted(self) -> "SavedConfig":
        """Return the values as a project's config, without the recorded layers, isolation and trust."""
        origin = Origin(Layer.PROJECT, "the exported session", by_project=True, is_saved=True)
        return SavedConfig(tuple(replace(entry, origin=origin) for entry in self.entries))


def _deserialize_entry(item: Mapping[str, Any]) -> ConfigEntry:
    path = tuple(map(str, item["key"]))
    node = schema.find(path)
    if node is None or node.is_table or node.marker(Secret) or item["value"] is None:
        raise LookupError(path)
    layer = Layer[item["layer"].upper()]
    origin = Origin(layer, str(item["source"]), bool(item["by_project"]), is_saved=True)
    return ConfigEntry(path, node, node.parse(item["value"]), origin)


@dataclass(frozen=True)
class Config:
    """The effective settings, and where each came from."""

    settings: Settings
    origins: Mapping[str, Origin]  # Every setting is here, under its dotted key.
    trusted: bool  # This covers the project's config file and its `.mcp.json`.
    isolated: bool
    project_file: Path | None
    warnings: tuple[str, ...]
    _to_save: SavedConfig = field(repr=False)

    def remembered(self, model_name: str | None = None) -> dict[str, Any]:
        """Return the JSON to pass to `load_config` on the session's next turn.

        `model_name` is the model in use. If no layer named it, it is saved as a default.
        """
        entries = self._to_save.entries
        node = schema.find(MODEL_NAME)
        if node and model_name and self.settings.model.name is None:
            entries += (ConfigEntry(MODEL_NAME, node, model_name, Origin(Layer.DEFAULT)),)
        return replace(self._to_save, entries=entries).serialize()


def load_config(
    workspace: Path,
    overrides: ConfigOverrides,
    environ: Mapping[str, str],
    saved_record: Mapping[str, Any] | None = None,
    saved_is_trusted: bool = True,
) -> Config:
    """Read every layer, check what the project may set, and return the merged settings.

    `saved_record` is the configuration that the session's last turn saved. It is not trusted if it
    comes from an export.
    """
    flag_entries = list(sources.from_command_line(overrides))
    trust_granted = _trust_variable(environ) or overrides.trust
    saved_is_trusted = saved_is_trusted or trust_granted
    saved = SavedConfig.deserialize(saved_record or {})
    if not saved_is_trusted:
        saved = saved.as_untrusted()
    isolated = overrides.isolated or saved.isolated

    files = _read_files(workspace, overrides.config_file, isolated)
    entries = [*_file_entries(files, overrides.profile), *sources.from_environment(environ), *flag_entries]
    if saved_record is not None:
        entries = _merge_saved(saved, entries, is_trusted=saved_is_trusted, isolate=overrides.isolated)
    entries_by_key = _group_by_key(entries)

    project = files.get(Layer.PROJECT)
    fingerprint = None if isolated else trust.fingerprint(workspace, project)
    trusted_digest = None
    if fingerprint and (
        trust_granted or fingerprint.digest == saved.trusted_digest or trust.is_stored(fingerprint)
    ):
        trusted_digest = fingerprint.digest
    project_is_trusted = trusted_digest is not None

    def is_untrusted(entry: ConfigEntry) -> bool:
        is_trusted = saved_is_trusted if entry.origin.is_saved else project_is_trusted
        return entry.origin.by_project and not is_trusted

    trust.validate_untrusted(entries_by_key, is_untrusted, workspace)

    entries = _without_other_providers_credentials(entries)
    effective = _effective_entries(_group_by_key(entries))
    try:
        settings: Settings = schema.ROOT.base(layers=sources.as_settings_sources(entries))
    except ValidationError as error:
        raise _table_error(error, effective) from None
    origins = {".".join(path): Origin(Layer.DEFAULT) for path, _, _ in schema.effective(settings)}
    origins.update((entry.key, entry.origin) for entry in effective)
    return Config(
        settings=settings,
        origins=origins,
        trusted=project_is_trusted,
        isolated=isolated,
        project_file=project.path if project else None,
        warnings=tuple(file.warning for file in files.values() if file.warning),
        _to_save=SavedConfig(tuple(effective), isolated, trusted_digest),
    )


def _trust_variable(environ: Mapping[str, str]) -> bool:
    text = environ.get("AGENT_TRUST", "").strip().lower()
    if text in ("1", "true", "yes", "on"):
        return True
    if text in ("", "0", "false", "no", "off"):
        return False
    raise Origin(Layer.ENVIRONMENT, "AGENT_TRUST").error("trust", "must be 1 or 0 (or true or false)")


def _read_files(workspace: Path, config_file: Path | None, isolated: bool) -> dict[Layer, ConfigFile]:
    """Return the config files that exist, lowest layer first."""
    files: dict[Layer, ConfigFile | None] = {}
    if not isolated:
        project = project_config(workspace)
        files = {Layer.USER: user_config(), Layer.PROJECT: project}
    if config_file:
        files[Layer.CONFIG] = named_config(config_file.absolute())
    return {layer: file for layer, file in files.items() if file}


def _file_entries(files: Mapping[Layer, ConfigFile], profile: str | None) -> list[ConfigEntry]:
    """Return the entries of the files, followed by those of the selected profile."""
    contents = [sources.from_file(file, layer) for layer, file in files.items()]
    entries = [entry for content in contents for entry in content.own]
    if profile is None:
        return entries
    known = sorted({name for content in contents for name in content.profiles})
    if profile not in known:
        hint = f"the known ones are {', '.join(known[:50])}" if known else "none is defined"
        raise AgentError(
            ExitReason.CONFIG,
            f"--profile: there is no profile {profile}; {hint}",
            [f"Add a [profiles.{profile}] table to a config file, or name another."],
        )
    return entries + [entry for content in contents for entry in content.profiles.get(profile, ())]


def _merge_saved(
    saved: SavedConfig, current: Sequence[ConfigEntry], *, is_trusted: bool, isolate: bool
) -> list[ConfigEntry]:
    """Return the entries of a resumed turn: the saved ones that still apply, then the current ones."""
    # The model can edit the project's config, so some of its settings count only on the first turn.
    current = [
        entry for entry in current if not (entry.origin.by_project and entry.node.marker(FixedInSession))
    ]
    if not is_trusted:
        # An untrusted session and the project's config share a layer. Prefer the session's values.
        saved_keys = {entry.path for entry in saved.entries if not entry.node.marker(AddsUp)}
        current = [
            entry
            for entry in current
            if entry.origin.layer is not Layer.PROJECT or entry.path not in saved_keys
        ]

    # The current entries are in order, so each key ends up with its highest layer.
    current_layers = {entry.path: entry.origin.layer for entry in current}
    kept = [entry for entry in saved.entries if not _is_replaced(entry, current_layers)]
    if is_trusted:
        # A file's table of a provider counts as a whole, or an old key could go to a new address.
        tables = {_provider_table(entry) for entry in current} - {None}
        kept = [entry for entry in kept if _provider_table(entry) not in tables]
    if isolate and is_trusted:
        kept = [entry for entry in kept if entry.origin.layer not in (Layer.USER, Layer.PROJECT)]

    old_model, new_model = _model_name(saved.entries), _model_name([*kept, *current])
    if old_model != new_model:
        kept = [entry for entry in kept if not entry.node.marker(PerModel)]
        if not (old_model and new_model and provider_of(old_model) == provider_of(new_model)):
            kept = [entry for entry in kept if not entry.node.marker(PerProvider)]
    return [*kept, *current]


def _provider_table(entry: ConfigEntry) -> tuple[Layer, str] | None:
    """Return the layer and the name of the `[providers.NAME]` table that the entry is in, if any."""
    is_in_table = entry.path[0] == "providers" and entry.origin.layer < Layer.ENVIRONMENT
    return (entry.origin.layer, entry.path[1]) if is_in_table else None


def _without_other_providers_credentials(entries: list[ConfigEntry]) -> list[ConfigEntry]:
    """Leave out the key command and the headers that a file gives beside a model of another provider.

    With `model.base_url` they stay, because every provider's requests then go to that address.
    """
    if any(entry.path == ("model", "base_url") for entry in entries):
        return entries
    provider = provider_of(_model_name(entries) or "")
    files = {
        entry.origin
        for entry in entries
        if entry.path == MODEL_NAME
        and entry.origin.layer < Layer.ENVIRONMENT
        and provider_of(entry.value) != provider
    }
    return [
        entry
        for entry in entries
        if not (entry.origin in files and entry.path[0] == "model" and entry.path[1] in _PROVIDERS_OWN)
    ]


def _is_replaced(saved: ConfigEntry, current_layers: Mapping[KeyPath, Layer]) -> bool:
    # The saved model is always kept, so that the trust check sees a project's switch of provider.
    if saved.path == MODEL_NAME or saved.node.marker(AddsUp):
        return False
    return saved.path in current_layers and current_layers[saved.path] >= saved.origin.layer


def _model_name(entries: Iterable[ConfigEntry]) -> str | None:
    names = _group_by_key(entries).get(MODEL_NAME)
    return str(names[-1].value) if names else None


def _group_by_key(entries: Iterable[ConfigEntry]) -> EntriesByKey:
    groups: dict[KeyPath, list[ConfigEntry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.origin.precedence):
        groups.setdefault(entry.path, []).append(entry)
    return groups


def _effective_entries(entries_by_key: EntriesByKey) -> list[ConfigEntry]:
    """Return the entries that the settings' values come from."""
    effective: list[ConfigEntry] = []
    for entries in entries_by_key.values():
        if entries[0].node.marker(AddsUp):
            # A resumed turn reads the same files again, and their lists must not pile up in the journal.
            distinct = {(entry.origin.layer, repr(entry.value)): entry for entry in entries}
            effective.extend(distinct.values())
        else:
            effective.append(entries[-1])
    return effective


def _table_error(error: ValidationError, entries: Sequence[ConfigEntry]) -> AgentError:
    """Attribute an error in a merged table, such as a missing key, to the last layer that wrote to it."""
    location, problem = schema.first_problem(error)
    path = tuple(map(str, location))

    def closeness(entry: ConfigEntry) -> tuple[int, Layer]:
        shared_names = sum(left == right for left, right in zip(entry.path, path, strict=False))
        return shared_names, entry.origin.layer

    return max(entries, key=closeness).origin.error(".".join(path) or "the settings", problem)
