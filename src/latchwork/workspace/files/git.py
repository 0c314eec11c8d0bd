"""Run git off the event loop, unaffected by the user's GIT_* variables."""

import asyncio
import contextlib
import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.workspace.shell.processes import kill_group

_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "LC_ALL": "C",
    # A partial clone fetches what it lacks, through a program that its config may name.
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    # Otherwise glibc returns zlib's buffers to the kernel after each file, which slows a first snapshot.
    "MALLOC_TOP_PAD_": str(4 << 20),
}


class GitError(Exception):
    """Git failed. The message is the first line that it printed."""


async def git(
    *arguments: str | Path,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    feed: bytes | Iterable[bytes] = b"",
    on_stderr: Callable[[bytes], object] | None = None,
) -> bytes:
    """Run git and return its output. `on_stderr` gets the warnings of a run that succeeds.

    A `feed` in pieces is written before any output is read, so git must not answer it at length.
    """
    # Without HOME, git finds no config of the user's. Wrappers, as on macOS, need the rest.
    inherited = {name: os.environ[name] for name in ("PATH", "DEVELOPER_DIR", "TMPDIR") if name in os.environ}
    try:
        process = subprocess.Popen(
            ["git", *arguments],
            cwd=cwd,
            env={**inherited, **_ENVIRONMENT, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C must reach only this program.
        )
    except OSError as error:
        if error.filename != "git":
            raise GitError(str(error)) from error
        cause = f"git is needed to record changes, and cannot be run: {error.strerror}"
        raise AgentError(ExitReason.SESSION, cause, ["install git, and put it on PATH"]) from error
    try:
        output, errors = await asyncio.to_thread(_communicate, process, feed)
    except BaseException:
        _stop(process)
        raise
    if process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        raise GitError(lines[0] if lines else f"git ended with status {process.returncode}")
    if on_stderr:
        on_stderr(errors)
    return output


def _communicate(process: subprocess.Popen[bytes], feed: bytes | Iterable[bytes]) -> tuple[bytes, bytes]:
    if isinstance(feed, bytes):
        return process.communicate(feed)
    assert process.stdin
    with contextlib.suppress(BrokenPipeError):  # Git has died, and says why on stderr.
        process.stdin.writelines(feed)
    return process.communicate()


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:
        kill_group(process.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=1)
