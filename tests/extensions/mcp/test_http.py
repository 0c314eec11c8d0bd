import asyncio
import os
import re
import socket
import subprocess
from contextlib import asynccontextmanager

import pytest

from latchwork.errors import AgentError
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


@asynccontextmanager
async def stateless_server(versions):
    """The SDK's own server, behind a check of the token."""
    import uvicorn
    from mcp.server import MCPServer

    server = MCPServer("web")

    @server.tool()
    def repeat(word: str, times: int) -> str:
        return word * times

    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            versions.append(headers.get(b"mcp-protocol-version"))
            if headers.get(b"authorization") != f"Bearer {TOKEN}".encode():
                await send({"type": "http.response.start", "status": 401})
                return await send({"type": "http.response.body"})
        return await app(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(guarded, log_config=None))
        serving = asyncio.create_task(web.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            web.should_exit = True
            await serving


async def test_a_stateless_server_gets_the_headers_and_no_proxy_comes_between(bench, monkeypatch):
    monkeypatch.setenv("WEB_TOKEN", TOKEN)
    versions = []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        async with stateless_server(versions) as port:
            async with bench.started(table(port, "headers.Authorization = 'Bearer ${WEB_TOKEN}'")):
                assert (await bench.call("web__repeat", word=TOKEN, times=1)).text == "[masked:Authorization]"
                assert (await bench.call("web__repeat", word="a")).is_error
            assert set(versions) == {b"2026-07-28"}
            with pytest.raises(AgentError, match="HTTP 401"):
                async with bench.started(table(port)):
                    pass


@pytest.mark.parametrize(
    ("listens", "more", "cause"),
    [
        (False, "", "connect"),
        (True, "start_timeout = 0.3", "no answer in 0.3s"),
        (False, 'headers.A = "hidden\\nB: c"', "header A holds a character that cannot be sent$"),
    ],
)
async def test_an_http_server_that_will_not_start_is_named(bench, listens, more, cause):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        with pytest.raises(AgentError, match=f"(?i)MCP server web would not start: .*{cause}"):
            async with bench.started(table(silent.getsockname()[1], more)):
                pass


@needs("mcp-server-everything")
async def test_the_reference_server_works_over_http_until_it_dies(bench):
    (preload := bench.folder / "loopback.cjs").write_text(ON_LOOPBACK)
    environment = {"PATH": os.environ["PATH"], "NODE_OPTIONS": f'--require "{preload}"'}
    command = ["mcp-server-everything", "streamableHttp"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = next(match[1] for line in process.stdout if (match := re.match(r"port=(\d+)", line)))
            async with bench.started(table(port)):
                assert "5" in (await bench.call("web__get-sum", a=2, b=3)).text
                assert (await bench.call("web__get-tiny-image")).images[0].media_type == "image/png"
                assert "Resource 1" in (await bench.call("web__get-resource-reference")).text
                weather = await bench.call("web__get-structured-content", location="Chicago")
                assert weather.text.count("temperature") == 1
                process.kill()
                process.wait()
                with pytest.raises(ToolError, match="MCP server web is out of reach"):
                    await bench.call("web__echo", message="hello")
        finally:
            process.kill()
