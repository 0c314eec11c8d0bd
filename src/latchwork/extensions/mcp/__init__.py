"""Tools from MCP servers. The `mcp` library is slow to import, so it waits until one is to start."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from latchwork.config.layers import Config
from latchwork.extensions.mcp.definitions import find_definitions
from latchwork.session.session import Session
from latchwork.tools.base import Tool


async def start_servers(
    *,
    config: Config,
    root: Path,
    environment: Mapping[str, str],
    scratch: Path,
    output_limit: int,
    session: Session,
    resources: AsyncExitStack,
) -> list[Tool[Any]]:
    """The servers live until `resources` closes."""
    definitions = find_definitions(config, root, session.emit)
    if not definitions:
        return []
    from latchwork.extensions.mcp.server import Server, start_all
    from latchwork.extensions.mcp.tool import tools_of

    servers = [Server(each, environment, session.id, session.masker) for each in definitions]
    return tools_of(await start_all(servers, session.emit, resources), output_limit, scratch)
