"""Turns a bug of ours into a coded error, with its traceback in a file."""

import errno
import os
import tempfile
import traceback

from latchwork import __version__
from latchwork.errors import AgentError, Ending

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_agent_error(error: Exception) -> AgentError:
    if isinstance(error, AgentError):
        return error
    if isinstance(error, OSError) and error.errno in _NO_ROOM:  # no bug, wherever it strikes
        place = error.filename2 or error.filename or "a file"
        steps = ["free some space for the workspace, $TMPDIR and $XDG_STATE_HOME"]
        return AgentError(Ending.SESSION, f"cannot write {place}: {error.strerror}", steps)
    cause = f"{type(error).__name__}: {error}"[:500]
    try:
        descriptor, path = tempfile.mkstemp(prefix="latchwork-crash-", suffix=".txt")
        with os.fdopen(descriptor, "w", errors="replace") as file:
            file.writelines([f"latchwork {__version__}\n", *traceback.format_exception(error)])
    except OSError:
        return AgentError(Ending.INTERNAL, cause, ["please report this"])
    return AgentError(Ending.INTERNAL, cause, [f"please report this, with {path}"], {"traceback": path})
