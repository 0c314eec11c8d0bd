import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.models.support import TINY, eventually


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory, pytestconfig):
    cache = os.environ.get("LATCHWORK_CI_CACHE")
    folder = Path(cache, "gguf") if cache else tmp_path_factory.mktemp("gguf")
    folder.mkdir(exist_ok=True)
    file = folder / f"{Path(TINY).name}.gguf"
    if not file.exists():
        command = [sys.executable, "-m", "tests.models.to_gguf", TINY, file]
        subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    return file


@pytest.fixture(scope="module")
def server_url(tiny_gguf):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1"
    template = Path(__file__).with_name("chatml_tools.jinja")
    options = f"--offline --host 127.0.0.1 --port {port} --ctx-size 2048 --parallel 1 --temp 0 --jinja"
    command = ["llama-server", "--model", tiny_gguf, "--chat-template-file", template, *options.split()]

    def is_ready():
        assert server.poll() is None, "llama-server stopped"
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success
        return False

    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as server:
        try:
            eventually(is_ready)
            yield url
        finally:
            server.kill()
