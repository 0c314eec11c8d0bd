"""What the files were before a turn that did not complete, so that an export of it forgives nothing."""

import base64
import json
import os
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.events import SnapshotTaken
from latchwork.session.history import History
from latchwork.session.journal import read_journal
from latchwork.session.work import Work
from latchwork.workspace.snapshots import Versions
from latchwork.workspace.trees import EXECUTABLE, PLAIN, SYMLINK

ORIGINALS = "originals.json"


async def originals_document(folder: Path, work: Work) -> str | None:
    """None where every change has passed a verdict. `work.touched` must have run."""
    history = History()
    for entry in read_journal(folder):
        history.apply(entry.event)
    if history.owes_originals:
        return stored_originals(folder)
    last: SnapshotTaken | None = history.snapshot
    if last is None or not work.spans:
        return None
    versions = await work.snapshots.versions(last.baseline, work.spans[-1].end)
    return json.dumps(
        {
            path: version and [version[0].decode(), base64.b64encode(version[1]).decode()]
            for path, version in versions.items()
        }
    )


def stored_originals(folder: Path) -> str | None:
    return (folder / ORIGINALS).read_text(errors="replace") if (folder / ORIGINALS).is_file() else None


def read_originals(folder: Path) -> Versions:
    """The file is a stranger's."""
    try:
        versions: Versions = {}
        for path, version in json.loads(stored_originals(folder) or "").items():
            if b"\0" in os.fsencode(path) or {"", ".", "..", ".git"} & set(path.lower().split("/")):
                raise ValueError(path)
            versions[path] = (
                None
                if version is None
                else (version[0].encode(), base64.b64decode(version[1], validate=True))
            )
            if version and version[0].encode() not in (PLAIN, EXECUTABLE, SYMLINK):
                raise ValueError(path)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        cause = f"the export's last turn did not complete, and cannot be judged without a sound {ORIGINALS}"
        raise AgentError(Ending.SESSION, cause, ["start a new session with agent run"]) from None
    return versions
