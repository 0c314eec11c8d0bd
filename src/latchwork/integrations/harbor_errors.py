"""Say which of Harbor's errors each exit status is. This module does not need Harbor.

The error's class decides whether Harbor retries a trial and counts its reward. Harbor would choose it by
searching the output, where the model's own words can look like a provider's failure.
"""

from latchwork.core.errors import ExitReason

_OTHER = "NonZeroAgentExitCodeError"

# With None the agent has had its try, and the task's verifier alone decides.
ERROR_NAMES: dict[ExitReason, str | None] = {
    ExitReason.INTERNAL: _OTHER,
    ExitReason.USAGE: _OTHER,
    ExitReason.CONFIG: _OTHER,
    ExitReason.AUTH: "AgentAuthenticationError",
    ExitReason.SESSION: _OTHER,
    ExitReason.SANDBOX: _OTHER,
    ExitReason.EXTENSION: _OTHER,
    ExitReason.CHECK_UNAVAILABLE: _OTHER,
    ExitReason.CONFLICT: _OTHER,
    ExitReason.UNREACHABLE: "NetworkConnectionError",
    ExitReason.RATE_LIMITED: "ApiRateLimitError",
    ExitReason.QUOTA: "ApiUsageLimitError",
    ExitReason.PROVIDER: "UnknownApiError",
    # The request may be at fault, so the trial must count, which it would not with an API error.
    ExitReason.REQUEST_REJECTED: _OTHER,
    ExitReason.CONTEXT_OVERFLOW: "ContextWindowExceededError",
    ExitReason.REFUSED: "AgentSafetyRefusalError",
    ExitReason.TRUNCATED: "OutputTokenExceededError",
    ExitReason.MAX_ITERATIONS: None,
    ExitReason.TOKEN_BUDGET: None,
    ExitReason.SPEND_CAP: None,
    ExitReason.TIMEOUT: None,
    ExitReason.TEST_ITERATION_LIMIT: None,
    ExitReason.STUCK: None,
    ExitReason.STALLED: None,
    ExitReason.BLOCKED: None,
    ExitReason.CHECK_FAILED: None,
    ExitReason.TESTS_WEAKENED: None,
    ExitReason.NO_CHANGES: None,
    ExitReason.OUTPUT_SCHEMA: None,
    ExitReason.UNPROVEN: None,
    ExitReason.BATCH_INCOMPLETE: _OTHER,
    ExitReason.APPROVAL_PENDING: _OTHER,
    ExitReason.PLAN_REJECTED: _OTHER,
    ExitReason.HANGUP: _OTHER,
    ExitReason.INTERRUPTED: _OTHER,
    ExitReason.BROKEN_PIPE: _OTHER,
    ExitReason.TERMINATED: _OTHER,
}
_BY_EXIT_CODE = {0: None} | {reason.exit_code: name for reason, name in ERROR_NAMES.items()}


def error_name(exit_code: int) -> str | None:
    """Return the name of the class in `harbor.agents.installed.base` to raise, if there is one.

    A status that is not one of ours, such as that of a killed process, is an error.
    """
    return _BY_EXIT_CODE.get(exit_code, _OTHER)
