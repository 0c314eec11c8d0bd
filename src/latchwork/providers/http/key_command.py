"""Run the user's command that prints a key, such as a token that lasts an hour."""

import asyncio
import subprocess
import tempfile
from typing import IO

from latchwork.core.errors import ExitReason
from latchwork.providers.base import ProviderError
from latchwork.providers.credentials import KEY_COMMAND, is_header_text
from latchwork.providers.http.errors import redact
from latchwork.utils.format import truncate_line
from latchwork.utils.paths import home_dir
from latchwork.workspace.shell.processes import kill_group

_TIMEOUT = 60
_MAX_OUTPUT_BYTES = 64 << 10


async def run_key_command(command: str) -> str:
    """Return the key that the command prints. It is the user's own, so it runs outside the sandbox."""
    # In the workspace, it could load a script or a module that the model has written.
    home = home_dir()
    folder = home if home and home.is_dir() else "/"
    # The output goes to files, because a daemon that the command starts would keep a pipe open.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        try:
            status = await asyncio.to_thread(process.wait, _TIMEOUT)
        except subprocess.TimeoutExpired:
            raise _failed(f"did not end within {_TIMEOUT} s") from None
        finally:
            kill_group(process.pid)
            process.wait()
        printed, complaint = (_start_of(file) for file in (output, errors))
    if status:
        last_line = complaint.rpartition("\n")[2]
        for line in filter(None, map(str.strip, printed.splitlines())):
            last_line = redact(last_line, line)
        detail = truncate_line(last_line, 200)
        raise _failed(f"exited with status {status}{': ' if detail else ''}{detail}")
    if not printed or len(printed) >= _MAX_OUTPUT_BYTES or not is_header_text(printed):
        raise _failed("must print the key on one line, and nothing else")
    return printed


def _start_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(_MAX_OUTPUT_BYTES).decode("utf-8-sig", errors="replace").strip()


def _failed(problem: str) -> ProviderError:
    """Return the error. It is a `ProviderError`, so that the request that was never sent costs nothing."""
    steps = ["run the command yourself, and sign in if it asks you to"]
    return ProviderError(ExitReason.AUTH, f"{KEY_COMMAND} {problem}", steps)
