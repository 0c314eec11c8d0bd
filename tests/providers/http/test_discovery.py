import json
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.providers.factory import open_model
from latchwork.providers.resolve import resolve_model

pytestmark = pytest.mark.anyio

PROPS = {"/props": {"default_generation_settings": {"n_ctx": 4096}}}
OLLAMA = {
    "/api/ps": {
        "models": [{"name": "other", "context_length": 1}, {"name": "m:latest", "context_length": 4096}]
    }
}
UNLOADED = {"id": "m", "max_context_length": 131072}
LM_STUDIO = {"/api/v0/models": {"data": [{**UNLOADED, "loaded_context_length": 4096}]}}


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.keys.append(self.headers["authorization"])
        page = self.server.pages.get(self.path, b"<html>Not found")
        self.send_response(200 if self.path in self.server.pages else 404)
        self.end_headers()
        self.wfile.write(page if isinstance(page, bytes) else json.dumps(page).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def server():
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


async def window(server, provider, pages):
    server.pages, server.keys = pages, []
    url = f"http://127.0.0.1:{server.server_port}/v1"
    settings = ModelSettings(name=f"{provider}/m", base_url=url, api_key="dummy-key")
    async with aclosing(open_model(resolve_model(settings, {}), settings)) as model:
        return await model.context_window()


@pytest.mark.parametrize(
    ("provider", "pages"), [("llamacpp", PROPS), ("ollama", OLLAMA), ("lmstudio", LM_STUDIO)]
)
async def test_a_local_server_tells_its_window_whether_or_not_its_kind_is_named(server, provider, pages):
    assert await window(server, provider, pages) == 4096
    assert server.keys == ["Bearer dummy-key"]
    assert await window(server, "openai-compatible", pages) == 4096


@pytest.mark.parametrize("name", ["max_model_len", "context_length", "context_window", "max_context_length"])
async def test_a_listing_tells_the_window_of_the_model_in_use(server, name):
    entries = [{"id": "other", name: 1}, {"id": "m", name: 4096}]
    assert await window(server, "openai-compatible", {"/v1/models": {"data": entries}}) == 4096
    assert await window(server, "openai-compatible", {"/v1/models": entries}) == 4096


async def test_a_model_that_is_not_loaded_has_no_window_yet(server):
    assert await window(server, "ollama", {"/api/ps": {"models": []}}) is None
    assert await window(server, "lmstudio", {"/api/v0/models": {"data": [UNLOADED]}}) is None


@pytest.mark.parametrize(
    "page",
    [None, [1], {"data": 3}, b"\xff", b"[" * 9999]
    + [[{"id": "m", "context_length": odd}] for odd in (0, -1, True, "8k")],
    ids=lambda page: repr(page)[:40],
)
async def test_nonsense_is_no_window(server, page):
    pages = dict.fromkeys([*PROPS, *OLLAMA, *LM_STUDIO, "/v1/models"], page)
    assert await window(server, "openai-compatible", pages) is None
