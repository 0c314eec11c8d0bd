"""Ask the user's repository which files it has already, so that a large snapshot need not copy them."""

import hashlib
import os
import re
from pathlib import Path

from latchwork.workspace.files.listing import ask_repository

_COMMITTED_FILE = re.compile(rb"\d+ blob (\w{40})\t([^\0]+)\0")


async def head(root: Path) -> str:
    """Return the id of the commit at HEAD, or an empty string if there is none."""
    return (await ask_repository(root, "rev-parse", "--verify", "HEAD^{commit}")).decode().strip()


async def blobs(root: Path, commit: str) -> dict[bytes, bytes]:
    """Return the blob of each of the workspace's files in a commit."""
    listed = await ask_repository(root, "ls-tree", "-r", "-z", commit) if commit else b""
    return {path: blob for blob, path in _COMMITTED_FILE.findall(listed)}


async def objects_folder(root: Path) -> bytes:
    """Return the folder of the repository's objects, or nothing if there is no repository."""
    folder = (await ask_repository(root, "rev-parse", "--git-path", "objects")).removesuffix(b"\n")
    return folder and os.fsencode(root / os.fsdecode(folder))


def blob_id(content: bytes) -> bytes:
    """Return the id that git gives to this content."""
    digest = hashlib.sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    digest.update(content)
    return digest.hexdigest().encode()
