"""Every way that a command can end, in one table, and the one exception that carries them."""

from collections.abc import Mapping, Sequence
from enum import Enum

# Stands for the session's id in a next step, until the error reaches code that knows the id.
SESSION = "{session}"


class Ending(Enum):
    """Exit status, result status and title of each ending other than success."""

    INTERNAL = 1, "error", "stopped by a bug in latchwork"
    USAGE = 2, "error", "the command line cannot be used"
    CONFIG = 3, "error", "the settings cannot be used"
    AUTH = 4, "error", "there is no usable API key"
    SESSION = 5, "error", "the session cannot be used"
    SANDBOX = 6, "error", "the confinement that was asked for cannot be had here"
    EXTENSION = 7, "error", "an MCP server would not start, or a hook stopped the run"
    CHECK_UNAVAILABLE = 8, "error", "the check cannot be run"
    CONFLICT = 9, "error", "undo would overwrite later edits"
    UNREACHABLE = 10, "error", "could not connect to the provider"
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
    APPROVAL_PENDING = 40, "pending", "a plan is waiting for its owner"
    PLAN_REJECTED = 41, "failed", "the plan's owner rejected it"
    HANGUP = 129, "cancelled", "the terminal went away"
    INTERRUPTED = 130, "cancelled", "interrupted"
    BROKEN_PIPE = 141, "cancelled", "the reader of the output went away"
    TERMINATED = 143, "cancelled", "terminated"

    def __init__(self, exit_code: int, status: str, title: str) -> None:
        self.exit_code = exit_code
        self.status = status
        self.title = title

    @property
    def code(self) -> str:
        return f"AGENT_E_{self.name}"

    @property
    def worth_retrying(self) -> bool:
        return self in (Ending.UNREACHABLE, Ending.RATE_LIMITED, Ending.PROVIDER)


class AgentError(Exception):
    """Ends the command. A next step is a command that works when pasted, or a short sentence."""

    def __init__(
        self,
        ending: Ending,
        cause: str,
        next_steps: Sequence[str] = (),
        meta: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(cause)
        self.ending = ending
        self.cause = cause
        self.next_steps = list(next_steps)
        self.meta = dict(meta or {})
