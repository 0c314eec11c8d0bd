"""Offer the tools of Model Context Protocol servers to the model."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from latchwork.config.loader import Config
from latchwork.extensions.mcp.definitions import find_definitions
from latchwork.session.session import Session
from latchwork.tools.base import ToolSource


async def start_servers(
    *,
    config: Config,
    root: Path,
    environment: Mapping[str, str],
    scratch: Path,
    output_limit: int,
    session: Session,
    resources: AsyncExitStack,
) -> ToolSource | None:
    """Start the configured servers and return their tools. The servers run until `resources` closes."""
    definitions = find_definitions(config, root, session.emit)
    if not definitions:
        return None
    # The `mcp` library is slow to import, so it is loaded only if there is a server to start.
    from latchwork.extensions.mcp.server import Server, start_all
    from latchwork.extensions.mcp.tool import ServerTools

    servers = [Server(definition, environment, session) for definition in definitions]
    started = await start_all(servers, session.emit, resources)
    tools = ServerTools(started, output_limit, scratch)
    return ToolSource(tools.refresh, tools.current)
