"""Puts one agent, the main one or a child, on the loop."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from latchwork.agent import guards
from latchwork.agent.dispatcher import Dispatcher
from latchwork.agent.loop import run_loop
from latchwork.agent.near_cap import NearCap
from latchwork.agent.requester import Requester
from latchwork.agent.sender import Sender
from latchwork.events import Briefed
from latchwork.messages import Request
from latchwork.run.site import Site
from latchwork.tools.base import Toolbox
from latchwork.tools.finish import Conclude


@dataclass(frozen=True)
class Seat:
    site: Site
    agent: str  # empty for the main one
    root: Path
    system: str
    toolbox: Toolbox
    sender: Sender
    conclude: Conclude
    go_on: str | None  # what a reply without a call is told, where it does not end the work
    max_iterations: int
    started: float
    timeout: float | None
    own_guards: Sequence[guards.Guard] = ()

    @cached_property
    def _permitted(self) -> Toolbox:
        """A tool that is always refused would only cost bytes and calls. The way to end a turn stays."""
        names = [tool.name for tool in self.toolbox.offered if not tool.ends_turn]
        rules_out = self.site.permissions.rules_out
        return self.toolbox.forbidding({name: reason for name in names if (reason := rules_out(name))})

    @property
    def prefix(self) -> Request:
        session = self.site.session
        specs = tuple(tool.spec() for tool in self._permitted.offered)
        return Request(session.masker.mask(self.system), (), specs, cache_key=session.id + self.agent)

    async def work(self) -> None:
        site, prefix = self.site, self.prefix
        emit = partial(site.session.emit, agent=self.agent)
        conversation = site.session.conversations[self.agent]
        names = tuple(self._permitted.names)
        digest = hashlib.sha256(repr((prefix.system, prefix.tools)).encode()).hexdigest()[:16]
        if digest != conversation.briefing:
            emit(Briefed(prefix.system, names, digest))
        # What can still end the work well comes before the caps that would cut it short.
        watching: list[guards.Guard] = [
            guards.Refusal(),
            guards.Truncated(),
            guards.PlainReply(names, self.conclude, self.go_on),
            *self.own_guards,
            guards.Stuck(conversation),
            guards.Iterations(self.max_iterations),
            NearCap(self.sender.budget, self.max_iterations, self.started, self.timeout),
        ]
        requester = Requester(self.sender, prefix, conversation, emit)
        dispatcher = Dispatcher(self._permitted, site.gate(self.agent, self.root, emit), site.changes, emit)
        await run_loop(requester, dispatcher, watching, emit)
