import asyncio
import os
import re
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest
import uvicorn
from sse_starlette.sse import AppStatus

from latchwork.core.errors import AgentError
from latchwork.extensions.mcp import http
from latchwork.tools.base import ToolError
from tests.support.programs import needs

pytestmark = pytest.mark.anyio

TOKEN = "tok-1234567890"
# The reference server would listen on every interface, and does not say which port it got.
ON_LOOPBACK = """
const {Server} = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`port=${this.address().port}`));
};
"""


def table(port, more=""):
    return f"[mcp.web]\nurl = 'http://127.0.0.1:{port}/mcp'\n{more}"


class Gateway:
    """The SDK's own server on loopback, behind a gateway that can refuse requests."""

    def __init__(self, *, sessions=False, token=None, json_response=False):
        # The SDK is slow to import, and every worker collects this file.
        from tests.support.mcp_sdk_server import make_server

        self._app = make_server().streamable_http_app(json_response=json_response)
        self._sessions, self._token = sessions, token
        self.versions = set()
        self.seen_sessions = set()
        self._expired = set()
        self._expiry = None

    def expire(self, status, body):
        self._expired |= self.seen_sessions
        self._expiry = (status, body)

    def _refusal(self, headers):
        self.versions.add(version := headers.get(b"mcp-protocol-version"))
        if self._token and headers.get(b"authorization") != f"Bearer {self._token}".encode():
            return 401, b""
        if self._sessions and version == b"2026-07-28":
            return 400, b"unknown version"
        if session := headers.get(b"mcp-session-id"):
            self.seen_sessions.add(session)
        return self._expiry if session in self._expired else None

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http" and (refusal := self._refusal(dict(scope["headers"]))):
            await send({"type": "http.response.start", "status": refusal[0]})
            return await send({"type": "http.response.body", "body": refusal[1]})
        return await self._app(scope, receive, send)

    @asynccontextmanager
    async def serving(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            web = uvicorn.Server(uvicorn.Config(self, log_config=None))
            serving = asyncio.create_task(web.serve([listener]))
            try:
                yield listener.getsockname()[1]
            finally:
                web.should_exit = True
                await serving
                # The flag is global, and would end the streams of the next test's server.
                AppStatus.should_exit = False


@pytest.mark.parametrize("sessions", [False, True])
async def test_instructions_changing_tools_and_progress(harness, sessions):
    async with (
        Gateway(sessions=sessions).serving() as port,
        harness.started(table(port, "call_timeout = 0.5")),
    ):
        assert "> Log in first." in harness.tools["mcp__web__login"].guidance.text
        await harness.call("web__login")
        async with asyncio.timeout(30):
            # With sessions, the notice has a stream of its own, and may come after the result.
            while "mcp__web__query" not in harness.tools:
                await harness.call("web__count")
                await harness.refresh()
        assert "mcp__web__login" not in harness.tools
        assert (await harness.call("web__query")).text == "rows"
        assert (await harness.call("web__build", steps=14)).text == "built"


async def test_a_subscription_brings_a_change_that_another_client_made(harness):
    from mcp import Client

    async with Gateway().serving() as port, harness.started(table(port)):
        async with Client(f"http://127.0.0.1:{port}/mcp") as other:
            await other.call_tool("login")
            async with asyncio.timeout(30):
                while "mcp__web__query" not in harness.tools:
                    await other.list_tools()
                    await harness.refresh()
        assert (await harness.call("web__query")).text == "rows"


async def test_an_expired_session_is_renewed_any_number_of_times_and_each_call_runs_once(harness):
    gateway = Gateway(sessions=True)
    async with gateway.serving() as port, harness.started(table(port)):
        refusals = [(404, b""), (400, b"No valid session ID provided")] * 2
        for number, refusal in enumerate(refusals, 1):
            gateway.expire(*refusal)
            note, answer = (await harness.call("web__count")).text.splitlines()
            assert "new session" in note and answer == f"call {number}"
        gateway.expire(502, b"the session timed out")
        with pytest.raises(ToolError, match="failed the call"):
            await harness.call("web__count")
    assert len(gateway.seen_sessions) == 5


@pytest.mark.parametrize("json_response", [False, True])
async def test_a_message_over_the_limit_fails_only_its_own_call(harness, monkeypatch, json_response):
    monkeypatch.setattr(http, "MAX_MESSAGE_BYTES", 2**17)
    gateway = Gateway(sessions=True, json_response=json_response)
    async with gateway.serving() as port, harness.started(table(port)):
        with pytest.raises(ToolError, match=r"over the limit of 0\.125 MiB|the 131072 byte limit"):
            await harness.call("web__repeat", word="x", times=2**17)
        assert (await harness.call("web__count")).text == "call 1"


async def test_a_stateless_server_gets_the_headers_and_no_proxy_comes_between(harness, monkeypatch):
    monkeypatch.setenv("WEB_TOKEN", TOKEN)
    gateway = Gateway(token=TOKEN)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with gateway.serving() as port:
            async with harness.started(table(port, "headers.Authorization = 'Bearer ${WEB_TOKEN}'")):
                assert (
                    await harness.call("web__repeat", word=TOKEN, times=1)
                ).text == "[masked:Authorization]"
                assert (await harness.call("web__repeat", word="a")).is_error
            assert gateway.versions == {b"2026-07-28"}
            with pytest.raises(AgentError, match="HTTP 401"):
                async with harness.started(table(port)):
                    pass


@pytest.mark.parametrize(
    ("listens", "more", "cause"),
    [
        (False, "", "connect"),
        (True, "start_timeout = 0.3", "no answer in 0.3s"),
        (False, 'headers.A = "hidden\\nB: c"', "header A holds a character that cannot be sent$"),
    ],
)
async def test_an_http_server_that_will_not_start_is_named(harness, listens, more, cause):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        with pytest.raises(AgentError, match=f"(?i)MCP server web would not start: .*{cause}"):
            async with harness.started(table(silent.getsockname()[1], more)):
                pass


@needs("mcp-server-everything")
async def test_the_reference_server_works_over_http_until_it_dies(harness):
    (preload := harness.folder / "loopback.cjs").write_text(ON_LOOPBACK)
    environment = {"PATH": os.environ["PATH"], "NODE_OPTIONS": f'--require "{preload}"'}
    command = ["mcp-server-everything", "streamableHttp"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(match[1] for line in process.stdout if (match := re.match(r"port=(\d+)", line)))
            async with harness.started(table(port)):
                assert "5" in (await harness.call("web__get-sum", a=2, b=3)).text
                assert (await harness.call("web__get-tiny-image")).images[0].media_type == "image/png"
                assert "Resource 1" in (await harness.call("web__get-resource-reference")).text
                weather = await harness.call("web__get-structured-content", location="Chicago")
                assert weather.text.count("temperature") == 1
                process.kill()
                process.wait()
                with pytest.raises(ToolError, match="MCP server web gave no result"):
                    await harness.call("web__echo", message="hello")
        finally:
            process.kill()
