"""Our own client, pointed at a scripted server."""

import contextlib
import json

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.messages import Request, ToolSpec, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import open_model
from latchwork.providers.resolve import resolve_model
from tests.support.server import ScriptedServer, raw

PROVIDERS = ("anthropic", "openai", "openai-compatible")
each_wire = pytest.mark.parametrize("provider", PROVIDERS)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = (ToolSpec("read_file", "Read.", SCHEMA), ToolSpec("write_file", "Write.", SCHEMA))
TASK = UserMessage("Fix it.")


class Client:
    """A model, and a listener to it."""

    def __init__(self, server, model):
        self.server = server
        self.model = model
        self.heard = ""
        self.thought = ""
        self.notices = []

    def text(self, fragment):
        self.heard += fragment

    def reasoning(self, fragment):
        self.thought += fragment

    def notice(self, text):
        self.notices.append(text)

    async def send(self, *history, system="Be brief.", tools=TOOLS, **options):
        return await self.model.send(Request(system, (TASK, *history), tools, **options), self)

    async def failure(self, *history, **options):
        with pytest.raises(ProviderError) as caught:
            await self.send(*history, **options)
        return caught.value

    @property
    def body(self):
        return self.server.requests[-1].body


@contextlib.asynccontextmanager
async def connect(provider, *script, model="m", tls=None, **settings):
    with ScriptedServer(script, tls=tls) as server:
        url = settings.pop("base_url", server.url).format(port=server.port)
        chosen = ModelSettings(name=f"{provider}/{model}", base_url=url, **settings)
        async with contextlib.aclosing(open_model(resolve_model(chosen, {}), chosen)) as opened:
            yield Client(server, opened)


def stream(*events):
    """A step that sends these events and no others."""
    return raw(b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events))


def chunk(reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
