"""The list of an export's files, with their hashes. Whoever wrote the folder may be a stranger."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from latchwork.errors import AgentError, Ending
from latchwork.wording import shortened

KIND = "latchwork-export"
FORMAT = 1
MANIFEST = "manifest.json"
RESULT = "result.json"
LEDGER = "ledger.json"
PATCH = "changes.patch"
EARLIER_PATCH = re.compile(r"earlier-([0-9]{1,4})\.patch")

MAX_FILES = 1000
MAX_FILE_BYTES = 2**30
MAX_JSON_BYTES = 64 * 2**20  # a JSON file, or one record of the journal

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Manifest:
    kind: str
    format: int
    version: str
    session: str
    running: bool  # when it was exported
    changed_files: list[str]
    notes: list[str]  # where the patch is more or less than the session's work
    sha256: dict[str, str]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def read_manifest(folder: Path) -> Manifest:
    from pydantic import TypeAdapter

    path = folder / MANIFEST
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises on a name that is too long)
        raise AgentError(Ending.SESSION, f"there is no folder {folder}")
    found = read_json(path)
    if not isinstance(found, dict) or found.get("kind") != KIND:
        raise damaged(path, "is not the manifest of an exported session")
    if isinstance(found.get("format"), int) and found["format"] > FORMAT:
        version = shortened(str(found.get("version")), 40)
        cause = f"{path} has format {found['format']}, from latchwork {version}; we read up to {FORMAT}"
        raise AgentError(Ending.SESSION, cause, ["upgrade latchwork"], {"file": MANIFEST})
    try:
        manifest = TypeAdapter(Manifest).validate_python(found)
    except ValueError:
        raise damaged(path, "lacks a field, or has one of the wrong type") from None
    if len(manifest.sha256) > MAX_FILES:
        raise damaged(path, f"lists more than the limit of {MAX_FILES:,} files")
    for name in manifest.sha256:
        if not _PLAIN_NAME.fullmatch(name):
            raise damaged(path, f"lists {shortened(name, 100)!r}, which is not a plain file name")
    return manifest


def read_json(path: Path) -> Any:
    require_plain_file(path, MAX_JSON_BYTES)
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise damaged(path, f"cannot be read: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise damaged(path, "is not valid JSON") from error


def require_plain_file(path: Path, limit: int) -> None:
    """A link could lead out of the folder, and a FIFO would never be read to its end."""
    try:
        found = path.lstat()
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except OSError as error:
        raise damaged(path, f"cannot be read: {error.strerror}") from error
    if not stat.S_ISREG(found.st_mode):
        raise damaged(path, "is not a plain file")
    if found.st_size > limit:
        raise damaged(path, f"is over the limit of {limit // 2**20:,} MiB")


def digest(chunks: Iterable[bytes]) -> str:
    hashed = hashlib.sha256()
    for chunk in chunks:
        hashed.update(chunk)
    return hashed.hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def damaged(path: Path, problem: str) -> AgentError:
    step = "fetch the folder again, or export the session again"
    return AgentError(Ending.SESSION, f"{path} {problem}", [step], {"file": path.name})
