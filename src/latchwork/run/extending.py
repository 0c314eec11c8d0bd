"""Brings in the extensions that a turn uses. Each is imported only then."""

import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any

from latchwork.events import Emit
from latchwork.paths import home_dir, project_folders
from latchwork.run.order import Order
from latchwork.tools.base import Tool, Toolbox
from latchwork.workspace.shell import Shell

if TYPE_CHECKING:
    from latchwork.extensions.hooks import Hooks
    from latchwork.run.site import Site


def skills(order: Order, emit: Emit) -> str:
    places = [*filter(None, [home_dir()]), *reversed(project_folders(order.root))]
    folders = [
        folder
        for place in dict.fromkeys(places)
        if os.access(folder := place / ".agents/skills/.", os.R_OK | os.X_OK) and folder.is_dir()
    ]
    if not folders:
        return ""
    from latchwork.extensions.skills import describe_skills

    return describe_skills(folders, order.root, emit)


def hooks(site: "Site", resources: AsyncExitStack) -> "Hooks | None":
    if not any(vars(site.settings.hooks).values()):
        return None
    from latchwork.extensions.hooks import Hooks

    shell = Shell(
        site.order.root,
        site.policy.scratch,
        environment=site.environment,
        output_limit=8000,
        marker=site.session.id,
    )
    resources.push_async_callback(shell.aclose)
    return Hooks(site.settings.hooks, shell, site.session, site.changes, watch=site.demands.require_changes)


async def outside_tools(site: "Site", resources: AsyncExitStack) -> Toolbox:
    """The tools that reach beyond the workspace. Every agent in the turn shares them."""
    toolbox = _web(site)
    for tool in await _mcp(site, resources):
        if site.mode.read_only and not site.permissions.rule_allows(tool.name):
            toolbox.forbidden[tool.name] = (
                f"AGENT_E_READ_ONLY: {site.mode.name} mode forbids this tool, unless --allow names it."
            )
        else:
            toolbox += [tool]
    return toolbox


def _web(site: "Site") -> Toolbox:
    web = site.settings.web
    if not (web.enabled and site.policy.network):
        how = "--network on" if web.enabled else "--set web.enabled=true"
        return Toolbox([], {"web_fetch": f"AGENT_E_TOOL_OFF: web_fetch is off; the user can pass {how}."})
    from latchwork.tools.web_fetch import WebFetch

    def is_denied(url: str) -> bool:
        return site.permissions.decide(WebFetch.name, {"url": url}).kind == "deny"

    return Toolbox([WebFetch(web.allow_hosts, site.output_limit, site.policy.scratch, is_denied)])


async def _mcp(site: "Site", resources: AsyncExitStack) -> list[Tool[Any]]:
    order = site.order
    has_file = not order.config.isolated and any(
        os.path.lexists(folder / ".mcp.json") for folder in project_folders(order.root)
    )
    if not (site.settings.mcp or has_file):
        return []
    from latchwork.extensions.mcp import start_servers

    return await start_servers(
        config=order.config,
        root=order.root,
        environment=site.environment,
        scratch=site.policy.scratch,
        output_limit=site.output_limit,
        session=site.session,
        resources=resources,
    )
