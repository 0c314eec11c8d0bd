"""Turns a bug of ours into a coded error, with its traceback in a file."""

import os
import tempfile
import traceback

from latchwork import __version__
from latchwork.errors import AgentError, Ending


def as_agent_error(error: Exception) -> AgentError:
    if isinstance(error, AgentError):
        return error
    cause = f"{type(error).__name__}: {error}"[:500]
    try:
        descriptor, path = tempfile.mkstemp(prefix="latchwork-crash-", suffix=".txt")
        with os.fdopen(descriptor, "w", errors="replace") as file:
            file.writelines([f"latchwork {__version__}\n", *traceback.format_exception(error)])
    except OSError:
        return AgentError(Ending.INTERNAL, cause, ["please report this"])
    return AgentError(Ending.INTERNAL, cause, [f"please report this, with {path}"], {"traceback": path})
