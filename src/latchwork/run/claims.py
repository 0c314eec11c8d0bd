"""All that stands between the main agent's claim to be done and the end of the turn, in order."""

from collections.abc import Awaitable, Callable

from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Claimed
from latchwork.run.site import Site


class Claims:
    def __init__(self, site: Site) -> None:
        self.stop_jobs: Callable[[], Awaitable[None]] | None = None
        self._site = site
        self._typed = None
        if site.demands.output_schema is not None and site.mode.ends_by_claim:
            from latchwork.extensions.typed_answer import TypedAnswer

            self._typed = TypedAnswer(site.demands.output_schema)

    async def conclude(self, claim: Claimed) -> str | None:
        """Returns None if the claim ends the turn, or else what the model must do first."""
        site, misfit = self._site, None
        is_done = claim.status != "blocked" and site.mode.ends_by_claim
        if is_done and self._typed:
            claim, misfit = self._typed.examine(claim)
        site.session.emit(claim)
        if misfit and self._typed:
            return self._typed.object_to(misfit)
        return await self._judge(claim, is_done)

    async def force(self, claim: Claimed) -> str | None:
        """For a model that has run out of replies: the work is judged, whatever its last words were."""
        claim, misfit = self._typed.examine(claim) if self._typed else (claim, None)
        self._site.session.emit(claim)
        objection = await self._judge(claim, is_done=True)
        if misfit and not objection:
            raise AgentError(
                Ending.OUTPUT_SCHEMA, f"the work passed, but {misfit}", [f"agent resume {SESSION}"]
            )
        return objection

    async def _judge(self, claim: Claimed, is_done: bool) -> str | None:
        site = self._site
        if is_done and self.stop_jobs:
            await self.stop_jobs()
        if is_done and site.hooks:
            await site.shell.stop_background()
            if reason := await site.hooks.fire(
                "before_finish", {"status": claim.status, "summary": claim.summary}
            ):
                return f"Not done yet. The user's hook objects: {reason}"
            await site.hooks.quieten()
        return await site.mode.conclude(site.verdict, claim)
