from latchwork.checks.verdict import Verdict
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed, Emit


async def conclude(verdict: Verdict, emit: Emit, claim: Claimed) -> str | None:
    """Returns None if the claim ends the turn, or else what the model must do first."""
    emit(claim)
    if claim.status == "blocked":
        raise AgentError(
            Ending.BLOCKED,
            claim.summary[:500] or claim.blocker or "it gave no reason",
            [f"remove what stops it, then: agent resume {SESSION}"],
            {"blocker": claim.blocker} if claim.blocker else {},
        )
    return await verdict.judge(answered=claim.status == "answered")
