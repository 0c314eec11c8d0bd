"""Choose the tools of a turn. An extension is imported only if the turn uses it."""

import os
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from latchwork.core.events import Emit
from latchwork.runtime.context import TurnContext
from latchwork.tools.apply_patch import ApplyPatch
from latchwork.tools.base import Tool, Toolset, ToolSource
from latchwork.tools.commands import RunCommand, RunTests
from latchwork.tools.edits import EditFile, WriteFile
from latchwork.tools.read_file import ReadFile
from latchwork.tools.search import Search
from latchwork.utils.paths import home_dir, project_folders
from latchwork.workspace.workspace import Workspace


def build_toolset(context: TurnContext, workspace: Workspace, external: Toolset) -> Toolset:
    """Return the tools of an agent that works in `workspace`, followed by the external ones."""
    files, shell = workspace.files, workspace.shell
    timeout = context.settings.limits.command_timeout
    editing: list[Tool[Any]] = [WriteFile(files, shell), EditFile(files, shell), ApplyPatch(files, shell)]
    running: list[Tool[Any]] = [
        RunCommand(shell, context.check_runner, timeout),
        RunTests(shell, context.check_runner, timeout),
    ]
    tools = [ReadFile(files), *editing, Search(files, context.permissions.hides), *running, *external.enabled]
    toolset = Toolset(tools, dict(external.disabled), dict(external.denied), external.source)
    if not context.mode.read_only:
        return toolset
    reasons = {tool.name: _read_only_refusal(context, "changes") for tool in editing}
    if workspace.policy.mode == "off":
        for tool in running:
            reasons[tool.name] = _read_only_refusal(context, "commands while the sandbox is off")
    return toolset.denying(reasons)


async def start_external_tools(context: TurnContext, resources: AsyncExitStack) -> Toolset:
    """Return the tools that reach beyond the workspace. Every agent of the turn shares them."""
    toolset = _web_tools(context)
    source = await _start_mcp_servers(context, resources)
    if source and context.mode.read_only:
        source = source.through(partial(_deny_unless_allowed, context))
    return replace(toolset, source=source)


def find_skills(root: Path, emit: Emit) -> str:
    """Return the list of the user's and the project's skills, as text for the model."""
    names = (".claude/skills", ".agents/skills")
    places = [home_dir(), *reversed(project_folders(root))]
    candidates = [place / name for place in dict.fromkeys(places) if place for name in names]
    folders = [folder for folder in candidates if os.access(folder, os.R_OK | os.X_OK) and folder.is_dir()]
    if not folders:
        return ""
    from latchwork.extensions.skills import describe_skills

    return describe_skills(folders, root, emit)


def _read_only_refusal(context: TurnContext, what: str) -> str:
    return f"AGENT_E_READ_ONLY: {context.mode.name} mode forbids {what}."


def _deny_unless_allowed(context: TurnContext, toolset: Toolset) -> Toolset:
    reason = _read_only_refusal(context, "this tool, unless --allow names it")
    return toolset.denying(
        {name: reason for name in toolset.names if not context.permissions.rule_allows(name)}
    )


def _web_tools(context: TurnContext) -> Toolset:
    web, workspace = context.settings.web, context.workspace
    if not (web.enabled and workspace.policy.network):
        flag = "--network on" if web.enabled else "--set web.enabled=true"
        return Toolset([], {"web_fetch": f"AGENT_E_TOOL_OFF: web_fetch is off; the user can pass {flag}."})
    from latchwork.tools.web.tool import WebFetch

    def is_denied(url: str) -> bool:
        return context.permissions.decide(WebFetch.name, {"url": url}).kind == "deny"

    limit = workspace.settings.output_limit
    return Toolset([WebFetch(web.allow_hosts, limit, workspace.policy.scratch, is_denied)])


async def _start_mcp_servers(context: TurnContext, resources: AsyncExitStack) -> ToolSource | None:
    config, root, workspace = context.request.config, context.request.root, context.workspace
    has_file = any(os.path.lexists(folder / ".mcp.json") for folder in project_folders(root))
    if not context.settings.mcp and (config.isolated or not has_file):
        return None
    from latchwork.extensions.mcp import start_servers

    return await start_servers(
        config=config,
        root=root,
        environment=workspace.settings.environment,
        scratch=workspace.policy.scratch,
        output_limit=workspace.settings.output_limit,
        session=context.session,
        resources=resources,
    )
