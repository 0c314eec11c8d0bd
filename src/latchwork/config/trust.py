"""Which projects' configs the user has vouched for, kept as hashes outside the workspace."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from latchwork import paths
from latchwork.config.files import MAX_BYTES, ConfigFile
from latchwork.errors import AgentError, Ending
from latchwork.paths import project_folders


@dataclass(frozen=True)
class Fingerprint:
    """A project's config as it now stands, and where it stands: a copy elsewhere is not trusted."""

    files: tuple[Path, ...]
    digest: str


def fingerprint(workspace: Path, config: ConfigFile | None) -> Fingerprint | None:
    """None where the project has no config of any kind."""
    contents: dict[Path, bytes] = {}
    if config:
        ours = json.dumps(config.table, sort_keys=True, default=str) if config.is_pyproject else config.text
        contents[config.path] = ours.encode()
    for path in (folder / ".mcp.json" for folder in project_folders(workspace)):
        if (data := _bytes(path)) is not None:
            contents[path] = data
            break
    listed = json.dumps([(str(path), _hash(data)) for path, data in contents.items()])
    return Fingerprint(tuple(contents), _hash(listed.encode())) if contents else None


def is_stored(project: Fingerprint) -> bool:
    record = _record(project)
    return record is not None and _bytes(record) == project.digest.encode()


def store(project: Fingerprint) -> None:
    next_steps = ["Set XDG_STATE_HOME to a folder that you can write, or pass --trust to each run."]
    record = _record(project)
    if record is None:
        raise AgentError(Ending.CONFIG, "trust cannot be saved, as HOME is not set", next_steps)
    try:
        for folder in (record.parent.parent, record.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_text(project.digest)  # one cut short by a crash matches nothing
    except OSError as error:
        cause = f"trust cannot be saved in {record.parent}: {error.strerror}"
        raise AgentError(Ending.CONFIG, cause, next_steps) from None


def _record(project: Fingerprint) -> Path | None:
    state = paths.state_dir()
    return state / "trust" / _hash(os.fsencode(project.files[0].parent)) if state else None


def _bytes(path: Path) -> bytes | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)  # no config over the limit is ever used
    except OSError:
        return None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
