"""Pack an export into a message, for a worker that shares no disk with the coordinator."""

import base64
import io
import shutil
import zipfile
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason

MAX_PACKED_BYTES = 128 * 2**20


def pack(folder: Path) -> str:
    """Return the folder's files as text."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        for path in sorted(folder.iterdir()):
            if path.is_file():
                files.write(path, path.name)
    if archive.tell() > MAX_PACKED_BYTES:
        cause = f"the export is over the limit of {MAX_PACKED_BYTES >> 20} MiB for a cluster"
        raise AgentError(ExitReason.SESSION, cause, ["run this target without --scheduler"])
    return base64.b64encode(archive.getvalue()).decode()


def unpack(packed: str, folder: Path) -> None:
    """Make the folder have these files. Its old ones go only once the new ones are all there."""
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))) as files:
        files.extractall(draft)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)
