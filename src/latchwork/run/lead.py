"""Assembles the main agent."""

from contextlib import AsyncExitStack
from functools import partial

from latchwork.agent.budget import Budget, TokenPool
from latchwork.agent.guards import Guard, Latched
from latchwork.agent.sender import Sender
from latchwork.run.claims import Claims
from latchwork.run.crew import Crew
from latchwork.run.seat import Seat
from latchwork.run.site import Site
from latchwork.tools.finish import Finish
from latchwork.tools.spawn_subagent import SpawnSubagent

_JOBS_OFF = "AGENT_E_TOOL_OFF: jobs are off; the user can pass --set jobs.enabled=true."
_NOT_PLANNING = "AGENT_E_TOOL_OFF: propose_plan is only for --mode plan. {instead}, then call finish."


async def lead(site: Site, resources: AsyncExitStack) -> None:
    order, session, mode, limits = site.order, site.session, site.mode, site.settings.limits
    budget = Budget(session.ledger, [TokenPool(limits.max_tokens)], session.emit)
    toolbox = site.work_tools()
    crew = Crew(site, "", order.root, frozenset([*toolbox.names, SpawnSubagent.name]), budget)
    toolbox += [crew.tool(), *mode.tools()]
    instead = "Answer the question" if mode.read_only else "Do the work itself"
    toolbox.withheld |= {
        "propose_plan": _NOT_PLANNING.format(instead=instead),
        "run_in_background": _JOBS_OFF,
        "job": _JOBS_OFF,
    }

    claims = Claims(site)
    conclude = claims.conclude
    own_guards: list[Guard] = []
    if site.settings.jobs.enabled and not site.permissions.rules_out(SpawnSubagent.name):
        from latchwork.agent.jobs import Job, Jobs, RunInBackground

        jobs = Jobs(partial(crew.prepare, "job"), site.settings.jobs.max, session.emit)
        resources.push_async_callback(jobs.stop)
        toolbox += [RunInBackground(jobs), Job(jobs)]
        own_guards.append(jobs)
        claims.stop_jobs = jobs.stop

    if not mode.read_only:
        own_guards.append(Latched(site.bench, claims.force, lambda: session.conversation.last_text))
    toolbox += [Finish(conclude)]
    for tool in toolbox.offered:
        tool.on_turn_start()
    if site.settings.review.enabled and not mode.ends_by_claim:
        from latchwork.run.reviewing import attach_review

        attach_review(site, budget)
    await mode.before_work()
    await Seat(
        site=site,
        agent="",
        root=order.root,
        system=site.system_prompt,
        toolbox=toolbox,
        sender=Sender(order.models.main, budget, session.emit),
        conclude=conclude,
        go_on=mode.go_on,
        max_iterations=limits.max_iterations,
        started=order.started,
        timeout=limits.timeout,
        own_guards=own_guards,
    ).work()
