"""The ways in which a command can fail, and the exception that reports them."""

import errno
import os
import shlex
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Literal

from latchwork import __version__

Status = Literal["completed", "failed", "incomplete", "pending", "cancelled", "error"]


class ExitReason(Enum):
    """An ending other than success, with its exit status, result status and title.

    The members' names are public, because each `AGENT_E_*` code is made from one.
    """

    INTERNAL = 1, "error", "stopped by a bug in latchwork"
    USAGE = 2, "error", "the command line cannot be used"
    CONFIG = 3, "error", "the settings cannot be used"
    AUTH = 4, "error", "there is no usable API key"
    SESSION = 5, "error", "the session cannot be used"
    SANDBOX = 6, "error", "the confinement that was asked for cannot be had here"
    EXTENSION = 7, "error", "an MCP server would not start, or a hook stopped the run"
    CHECK_UNAVAILABLE = 8, "error", "the check cannot be run"
    CONFLICT = 9, "error", "the undo or the commit could not be completed"
    UNREACHABLE = 10, "error", "could not connect"
    RATE_LIMITED = 11, "error", "still rate-limited after the retries"
    QUOTA = 12, "error", "the account is out of credit"
    PROVIDER = 13, "error", "the provider kept failing"
    REQUEST_REJECTED = 14, "error", "the provider rejected the request"
    CONTEXT_OVERFLOW = 15, "incomplete", "the conversation does not fit the model's window"
    REFUSED = 16, "incomplete", "the model or a filter refused the task"
    TRUNCATED = 17, "incomplete", "the model's replies keep being cut at the output limit"
    MAX_ITERATIONS = 20, "incomplete", "stopped at the iteration cap before the task was finished"
    TOKEN_BUDGET = 21, "incomplete", "stopped at the token cap before the task was finished"
    SPEND_CAP = 22, "incomplete", "stopped at the money cap before the task was finished"
    TIMEOUT = 23, "incomplete", "stopped at the time cap before the task was finished"
    TEST_ITERATION_LIMIT = 24, "incomplete", "the test breaker latched and the work is still red"
    STUCK = 25, "incomplete", "the model keeps repeating calls that give the same results"
    STALLED = 26, "incomplete", "the model keeps replying without doing anything"
    BLOCKED = 27, "incomplete", "the model says that it cannot go on"
    CHECK_FAILED = 30, "failed", "the model is done, but the check fails"
    TESTS_WEAKENED = 31, "failed", "the check is green only because the tests were changed"
    NO_CHANGES = 32, "failed", "changes were required, and nothing changed"
    OUTPUT_SCHEMA = 33, "failed", "the answer does not fit the output schema"
    UNPROVEN = 34, "failed", "the check passes, but the evidence is weaker than was required"
    BATCH_INCOMPLETE = 35, "failed", "not every target of the batch has completed"
    APPROVAL_PENDING = 40, "pending", "a plan is waiting for its owner"
    PLAN_REJECTED = 41, "failed", "the plan's owner rejected it"
    HANGUP = 129, "cancelled", "the terminal went away"
    INTERRUPTED = 130, "cancelled", "interrupted"
    BROKEN_PIPE = 141, "cancelled", "the reader of the output went away"
    TERMINATED = 143, "cancelled", "terminated"

    def __init__(self, exit_code: int, status: Status, title: str) -> None:
        self.exit_code = exit_code
        self.status = status
        self.title = title

    @classmethod
    def from_code(cls, code: str) -> "ExitReason":
        """Return the member for a code such as `AGENT_E_USAGE`."""
        return cls[code.removeprefix("AGENT_E_")]

    @property
    def code(self) -> str:
        return f"AGENT_E_{self.name}"

    @property
    def retryable(self) -> bool:
        """Return whether the same command may succeed later."""
        return self in (ExitReason.UNREACHABLE, ExitReason.RATE_LIMITED, ExitReason.PROVIDER)


@dataclass(frozen=True)
class SessionStep:
    """A next step that is a command on the session. It is written out once the session's id is known."""

    command: Literal["resume", "diff", "undo"]
    arguments: tuple[str, ...] = ()
    lead: str = ""  # The words before the command, such as "fix the hook, then".


NextStep = str | SessionStep


def resume_step(*arguments: object, lead: str = "") -> SessionStep:
    """Return the next step `agent resume SESSION` with these arguments."""
    return SessionStep("resume", tuple(map(str, arguments)), lead)


def render_steps(
    steps: Sequence[NextStep], session: str | None, resume_flags: Sequence[str] = ()
) -> tuple[str, ...]:
    """Return each step as text. Without a session, the commands that need one are left out."""
    lines = []
    for step in steps:
        if isinstance(step, str):
            lines.append(step)
        elif session:
            flags = resume_flags if step.command == "resume" else ()
            command = shlex.join(["agent", step.command, session, *step.arguments, *flags])
            lines.append(f"{step.lead}: {command}" if step.lead else command)
    return tuple(dict.fromkeys(lines))


class AgentError(Exception):
    """A run could not start or did not succeed.

    Attributes:
        cause: What happened.
        next_steps: What to try next.
        meta: Details for programs. Its keys depend on the code.
    """

    def __init__(
        self,
        reason: ExitReason,
        cause: str,
        next_steps: Sequence[NextStep] = (),
        meta: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(cause)
        self.reason = reason
        self.cause = cause
        self.next_steps = list(next_steps)
        self.meta = dict(meta or {})

    @property
    def code(self) -> str:
        """Return the error's code, such as `AGENT_E_USAGE`."""
        return self.reason.code

    @property
    def exit_code(self) -> int:
        """Return the status that the `agent` command would exit with."""
        return self.reason.exit_code


_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_agent_error(error: Exception) -> AgentError:
    """Return the coded error for any exception. For a bug, save its traceback in a file."""
    if isinstance(error, AgentError):
        return error
    if isinstance(error, OSError) and error.errno in _DISK_FULL_ERRORS:
        path = error.filename2 or error.filename or "a file"
        steps = ["free some space for the workspace, $TMPDIR and $XDG_STATE_HOME"]
        return AgentError(ExitReason.SESSION, f"cannot write {path}: {error.strerror}", steps)
    cause = f"{type(error).__name__}: {error}"[:500]
    try:
        descriptor, path = tempfile.mkstemp(prefix="latchwork-crash-", suffix=".txt")
        with os.fdopen(descriptor, "w", errors="replace") as file:
            file.writelines([f"latchwork {__version__}\n", *traceback.format_exception(error)])
    except OSError:
        return AgentError(ExitReason.INTERNAL, cause, ["please report this"])
    return AgentError(ExitReason.INTERNAL, cause, [f"please report this, with {path}"], {"traceback": path})
