"""The embedded engine up to the point where it needs real weights, against a hub on loopback."""

import asyncio
import hashlib
import importlib.util
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.factory import open_model
from latchwork.providers.local.model import LocalModel
from latchwork.providers.local.weights import chat_template, find_weights
from latchwork.providers.resolve import resolve_model
from tests.models.support import QUESTION, Heard, engines, eventually
from tests.support.programs import needs

pytestmark = pytest.mark.anyio
needs_extra = pytest.mark.skipif(not importlib.util.find_spec("mistralrs"), reason="needs the local extra")

COMMIT = "c" * 40
FILES = {
    "config.json": b"{}",
    "tokenizer.json": b"{ }",
    "tokenizer_config.json": b'{"chat_template": "{{ messages }}"}',
    "model.safetensors": bytes(50_000),
    "onnx/config.json": b"unwanted",
}


class Hub(BaseHTTPRequestHandler):
    """Serves FILES as every model, except those whose names ask for something else."""

    def do_GET(self):
        self.server.asked.append(self.path)
        if "stalled" in self.path:
            self.server.closing.wait()
        elif "unknown" in self.path:
            self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif "gated" in self.path:
            self.answer(b"", 403, {"X-Error-Code": "GatedRepo"})
        elif "/resolve/" in self.path:
            body = FILES[self.path.partition(f"{COMMIT}/")[2]]
            self.answer(body, 200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()})
        elif "/tree/" in self.path:
            tree = [
                {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
                for name, body in FILES.items()
            ]
            self.answer(json.dumps(tree).encode())
        else:
            siblings = [{"rfilename": name} for name in FILES]
            self.answer(json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode())

    do_HEAD = do_GET

    def answer(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.asked, server.closing = [], threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def stalled():
    return f"owner/stalled-{uuid.uuid4().hex}"


async def failure(name, heard=None):
    with pytest.raises(AgentError) as caught:
        await LocalModel(name, None, None).send(QUESTION, heard or Heard())
    assert caught.value.next_steps
    return caught.value


async def test_without_the_extra_the_error_installs_it_from_where_we_came(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)

    error = await failure("owner/model")

    assert error.reason is ExitReason.CONFIG
    assert "latchwork[local] @ file://" in error.next_steps[0]


@needs_extra
@pytest.mark.parametrize(
    ("name", "ending"), [("owner/unknown", ExitReason.REQUEST_REJECTED), ("owner/gated", ExitReason.AUTH)]
)
async def test_a_model_that_the_hub_refuses_is_a_coded_error(hub, name, ending):
    error = await failure(name)

    assert error.reason is ending
    assert name in error.cause


@needs_extra
async def test_no_network_is_unreachable(hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")

        assert (await failure("owner/model")).reason is ExitReason.UNREACHABLE


@needs_extra
async def test_a_download_reports_its_bytes_and_is_never_repeated(hub, capfd):
    heard = Heard()
    await failure("owner/junk", heard)

    assert ("downloading owner/junk", 50_000, 50_000) in heard.steps
    assert not any("onnx" in path for path in hub.asked)

    hub.asked.clear()
    assert "did not load" in (await failure("owner/junk")).cause
    assert hub.asked == []
    assert capfd.readouterr() == ("", "")


@needs_extra
async def test_the_workspace_cannot_plant_modules_in_the_engine(hub, tmp_path, monkeypatch):
    (tmp_path / "huggingface_hub.py").write_text("raise SystemExit(7)")
    monkeypatch.chdir(tmp_path)

    assert (await failure("owner/unknown")).reason is ExitReason.REQUEST_REJECTED


@needs_extra
async def test_a_crash_quotes_the_end_of_the_log(hub, tmp_path, monkeypatch):
    (tmp_path / "huggingface_hub.py").write_text("raise SystemExit('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)

    error = await failure("owner/model")

    assert error.reason is ExitReason.PROVIDER
    assert "a broken install" in error.cause


@needs_extra
@needs("ps")
async def test_an_engine_that_is_killed_points_to_memory(hub, stalled):
    failing = asyncio.create_task(failure(stalled))
    await asyncio.to_thread(eventually, lambda: hub.asked)

    os.kill(os.getpgid(engines(stalled)[0]), signal.SIGKILL)

    assert "memory" in (await failing).cause
    eventually(lambda: not engines(stalled))


@needs_extra
@needs("ps")
async def test_an_engine_that_is_silent_and_idle_is_ended(hub, stalled):
    settings = ModelSettings(name=f"local/{stalled}", idle_timeout=0.3)

    with pytest.raises(AgentError, match=r"did nothing for 0\.3 s") as caught:
        await open_model(resolve_model(settings, {}), settings).send(QUESTION, Heard())

    assert caught.value.reason is ExitReason.PROVIDER
    eventually(lambda: not engines(stalled))


@needs_extra
@needs("ps")
async def test_cancelling_a_download_leaves_no_process(hub, stalled):
    sending = asyncio.create_task(LocalModel(stalled, None, None).send(QUESTION, Heard()))
    await asyncio.to_thread(eventually, lambda: hub.asked)
    assert engines(stalled)

    sending.cancel()

    with pytest.raises(asyncio.CancelledError):
        await sending
    eventually(lambda: not engines(stalled))


@needs_extra
@needs("ps")
def test_the_engine_dies_with_an_agent_that_is_killed_outright(hub, stalled, pytestconfig):
    script = (
        "import asyncio; from latchwork.providers.local.model import LocalModel;"
        "from tests.models.support import QUESTION, Heard;"
        f"asyncio.run(LocalModel({stalled!r}, None, None).send(QUESTION, Heard()))"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=pytestconfig.rootpath) as agent:
        try:
            eventually(lambda: hub.asked)
            assert engines(stalled)
        finally:
            agent.kill()

    eventually(lambda: not engines(stalled))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "no file or folder"),
        ("nothing", "no file or folder"),
        ("./a/b", "no file or folder"),
        ("models/absent.gguf", "no file or folder"),
        ("page.gguf", "not a GGUF file"),
        ("sharded", "it has no tokenizer.json, two.safetensors"),
    ],
)
def test_a_path_that_holds_no_model_says_what_is_wrong(tmp_path, monkeypatch, name, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    (sharded := tmp_path / "sharded").mkdir()
    (sharded / "config.json").write_text("{}")
    (sharded / "one.safetensors").touch()
    index = {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    (sharded / "model.safetensors.index.json").write_text(json.dumps(index))

    with pytest.raises(AgentError, match=cause):
        find_weights(name, Heard().progress)


def test_the_chat_template_is_found_wherever_models_keep_it(tmp_path):
    assert chat_template(tmp_path) == ""
    (tmp_path / "tokenizer_config.json").write_text('{"chat_template": "older"}')
    assert chat_template(tmp_path) == "older"
    (tmp_path / "chat_template.jinja").write_text("newer")
    assert chat_template(tmp_path) == "newer"
    gguf = tmp_path / "model.gguf"
    gguf.write_bytes(b"GGUF" + struct.pack("<Q23sIQ", 23, b"tokenizer.chat_template", 8, 6) + b"inside...")
    assert chat_template(gguf) == "inside"
