import json
import os
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from latchwork.config.loader import load_config
from latchwork.config.overrides import ConfigOverrides
from latchwork.extensions.mcp import start_servers
from latchwork.session.session import Session


class Bench:
    """A workspace whose servers are started as a turn would start them."""

    def __init__(self, folder):
        self.folder = folder
        self.root, self.scratch = folder / "project", folder / "scratch"
        records = folder / os.urandom(6).hex()
        for each in (self.root, self.scratch, records):
            each.mkdir()
        self.session = Session(records)
        self.events = []
        self.session.open(self.root, self.events.append)
        self.tools = {}

    @property
    def notices(self):
        return [event.text for event in self.events if event.type == "notice"]

    def config(self, toml="", environ=None, **given):
        (path := self.folder / "given.toml").write_text(toml)
        return load_config(self.root, ConfigOverrides(config_file=path, **given), environ or {})

    @asynccontextmanager
    async def started(self, toml="", **given):
        async with AsyncExitStack() as resources:
            self._source = await start_servers(
                config=self.config(toml, **given),
                root=self.root,
                environment={"PATH": os.environ["PATH"]},
                scratch=self.scratch,
                output_limit=2000,
                session=self.session,
                resources=resources,
            )
            await self.refresh()
            yield

    async def refresh(self):
        """Do what an agent does before each request."""
        await self._source.refresh()
        self.tools = {tool.name: tool for tool in self._source.current().enabled}

    async def call(self, name, /, **arguments):
        tool = self.tools[f"mcp__{name}"]
        return await tool.run(tool.parse(json.dumps(arguments)))


@pytest.fixture
def harness(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))
    made = Bench(tmp_path.resolve())
    yield made
    made.session.close()
