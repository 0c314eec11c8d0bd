"""Runs git off the event loop, deaf to the user's GIT_* variables."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.workspace.processes import kill_group

_NO_CONFIG = {"GIT_CONFIG_NOSYSTEM": "1", "LC_ALL": "C"}
# Else glibc gives zlib's buffers back to the kernel after each file, which is most of a first snapshot.
_KEEP_BUFFERS = {"MALLOC_TOP_PAD_": str(4 << 20)}


class GitError(Exception):
    """Git failed; the message is its own."""


async def git(
    *arguments: str | Path,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    feed: Iterable[bytes] = (),
) -> bytes:
    """Git's output. `feed` is consumed in a thread, and must be of a kind that git answers briefly."""
    # Without HOME, git finds no config of the user's. Wrappers, as on macOS, need the rest.
    inherited = {name: os.environ[name] for name in ("PATH", "DEVELOPER_DIR", "TMPDIR") if name in os.environ}
    try:
        process = subprocess.Popen(
            ["git", *arguments],
            cwd=cwd,
            env={**inherited, **_NO_CONFIG, **_KEEP_BUFFERS, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is ours to act on
        )
    except OSError as error:
        if error.filename != "git":
            raise GitError(str(error)) from error
        cause = f"git is needed to record changes, and cannot be run: {error.strerror}"
        raise AgentError(Ending.SESSION, cause, ["install git, and put it on PATH"]) from error
    try:
        output, errors = await asyncio.to_thread(_converse, process, feed)
    except BaseException:
        _stop(process)
        raise
    if process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        raise GitError(lines[0] if lines else f"git ended with status {process.returncode}")
    return output


def _converse(process: subprocess.Popen[bytes], feed: Iterable[bytes]) -> tuple[bytes, bytes]:
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # git has died, and says why on stderr
        process.stdin.writelines(feed)
    return process.communicate()


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        kill_group(process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=1)
