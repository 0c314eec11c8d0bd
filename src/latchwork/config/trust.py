"""Record which project configs the user trusts, and refuse what an untrusted one may not set."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from latchwork.config.files import MAX_BYTES, ConfigFile
from latchwork.config.schema import KeyPath
from latchwork.config.sources import ConfigEntry
from latchwork.config.types import NamesModel, NeedsTrust, TightenOnly
from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils import paths
from latchwork.utils.paths import project_folders

MODEL_NAME = ("model", "name")
_CREDENTIALS = ("api_key", "api_key_env", "api_key_command", "headers")

# Each setting's entries are in order of precedence, so the last one wins.
EntriesByKey = Mapping[KeyPath, Sequence[ConfigEntry]]
TrustCheck = Callable[[ConfigEntry], bool]


@dataclass(frozen=True)
class Fingerprint:
    """A digest of a project's config files. It covers their paths, so a copy elsewhere is not trusted."""

    files: tuple[Path, ...]
    digest: str


def fingerprint(workspace: Path, config: ConfigFile | None) -> Fingerprint | None:
    """Return the fingerprint of the project's config and its `.mcp.json`, or None if it has neither."""
    contents: dict[Path, bytes] = {}
    if config:
        text = config.text
        if config.is_pyproject:
            text = json.dumps(config.table, sort_keys=True, default=str)
        contents[config.path] = text.encode()
    for folder in project_folders(workspace):
        data = _read_bytes(folder / ".mcp.json")
        if data is not None:
            contents[folder / ".mcp.json"] = data
            break
    if not contents:
        return None
    hashes = json.dumps([(str(path), _hash(data)) for path, data in contents.items()])
    return Fingerprint(tuple(contents), _hash(hashes.encode()))


def is_stored(project: Fingerprint) -> bool:
    """Return whether `agent trust` has accepted exactly this config."""
    record = _record_path(project)
    return record is not None and _read_bytes(record) == project.digest.encode()


def store(project: Fingerprint) -> None:
    """Trust this config until it changes."""
    next_steps = ["Set XDG_STATE_HOME to a folder that you can write, or pass --trust to each run."]
    record = _record_path(project)
    if record is None:
        raise AgentError(ExitReason.CONFIG, "trust cannot be saved, as HOME is not set", next_steps)
    try:
        for folder in (record.parent.parent, record.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_text(project.digest)  # A digest that a crash cuts short matches nothing.
    except OSError as error:
        cause = f"trust cannot be saved in {record.parent}: {error.strerror}"
        raise AgentError(ExitReason.CONFIG, cause, next_steps) from None


def _record_path(project: Fingerprint) -> Path | None:
    state = paths.state_dir()
    return state / "trust" / _hash(os.fsencode(project.files[0].parent)) if state else None


def _read_bytes(path: Path) -> bytes | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)  # A config over the limit is never used.
    except OSError:
        return None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def provider_of(model_name: str) -> str:
    return model_name.partition("/")[0].lower()


def validate_untrusted(entries_by_key: EntriesByKey, is_untrusted: TrustCheck, workspace: Path) -> None:
    """Raise for the first untrusted entry that breaks a rule of its setting."""
    for entries in entries_by_key.values():
        user_entry = None
        for entry in entries:
            if is_untrusted(entry):
                problem = _violation(entry, user_entry, entries_by_key, is_untrusted)
                if problem:
                    raise entry.origin.error(entry.key, problem, *_next_steps(entry, workspace))
            if not entry.origin.by_project:
                user_entry = entry


def _violation(
    entry: ConfigEntry, user_entry: ConfigEntry | None, entries_by_key: EntriesByKey, is_untrusted: TrustCheck
) -> str | None:
    """Describe the rule that an untrusted entry breaks. `user_entry` is the user's value below it."""
    repeats_user = user_entry is not None and user_entry.value == entry.value
    if repeats_user and (entry.origin.is_saved or entry.node.marker(NamesModel)):
        return None
    if entry.node.marker(NeedsTrust):
        return "can be set only by a config that you trust"
    rule = entry.node.marker(TightenOnly)
    if rule and _loosens(entry, user_entry, rule):
        limit = entry.node.written(user_entry.value if user_entry else entry.node.default)
        source = user_entry.origin.description if user_entry else "the default"
        return f"can be loosened past {limit} ({source}) only by a config that you trust"
    if entry.node.marker(NamesModel) and entry is entries_by_key[entry.path][-1]:
        for provider in _providers(entry):
            if problem := _model_violation(provider, entry, entries_by_key, is_untrusted):
                return problem
    return None


def _loosens(entry: ConfigEntry, user_entry: ConfigEntry | None, rule: TightenOnly) -> bool:
    limit = user_entry.value if user_entry else entry.node.default
    if rule.order:
        return rule.order.index(entry.value) > rule.order.index(limit)
    if user_entry is None or limit is None:
        return False
    return entry.value is None or entry.value > limit


def _providers(entry: ConfigEntry) -> list[str]:
    """Return the provider of each model that the entry names."""
    names = entry.value if isinstance(entry.value, tuple) else [entry.value]
    return [provider_of(name) for name in names]


def _model_violation(
    provider: str, entry: ConfigEntry, entries_by_key: EntriesByKey, is_untrusted: TrustCheck
) -> str | None:
    """Describe why an untrusted config may not name a model of this provider.

    The provider receives the user's code and key, and `local` runs whatever it is told to download.
    """
    if provider == "local":
        return "can name a model to download and run only in a config that you trust"
    model_entries = [*entries_by_key[entry.path], *entries_by_key.get(MODEL_NAME, ())]
    trusted_providers = {
        name for other in model_entries if not is_untrusted(other) for name in _providers(other)
    }
    if trusted_providers and provider not in trusted_providers:
        return f"can switch the provider from {min(trusted_providers)} only in a config that you trust"
    has_key = any(path[0] == "model" and path[1] in _CREDENTIALS for path in entries_by_key)
    if not trusted_providers and has_key and ("model", "base_url") not in entries_by_key:
        return "can choose the provider that is sent your key only in a config that you trust"
    return None


def _next_steps(entry: ConfigEntry, workspace: Path) -> list[str]:
    if entry.origin.is_saved:
        return [f"Give {entry.key} yourself, or read the session's journal and pass --trust."]
    command = "agent trust"
    if workspace.resolve() != Path.cwd():
        command = f"cd {shlex.quote(str(workspace.resolve()))} && {command}"
    return [
        "Read the file. Pass --trust to accept it, --isolated to leave it out, or trust it until it changes:",
        command,
    ]
