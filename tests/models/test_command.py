"""The real command with the embedded engine."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.models.support import engines, eventually

pytestmark = pytest.mark.model

ENDLESS = "Write a very long essay on the history of Rome."


@pytest.fixture
def start(tiny_gguf, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_")}
    environment["XDG_STATE_HOME"] = str(tmp_path / "state")
    started = []

    def start(*arguments):
        command = [
            sys.executable,
            "-m",
            "latchwork",
            "run",
            "--isolated",
            "--json",
            "-m",
            f"local/{tiny_gguf}",
        ]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen([*command, *arguments], cwd=workspace, env=environment, **pipes))
        return started[-1]

    yield start
    for agent in started:
        agent.kill()
        agent.wait()


def test_a_reply_is_counted_and_the_engine_s_logs_stay_off_our_streams(start, tiny_gguf):
    agent = start("--max-iterations", "1", "--set", "model.max_output_tokens=8", ENDLESS)

    stdout, stderr = agent.communicate(timeout=200)

    result = json.loads(stdout)
    assert result["iterations"] == 1
    assert result["usage"]["output_tokens"] > 0
    assert not result["usage"]["estimated"]
    assert b"mistralrs" not in stderr
    eventually(lambda: not engines(tiny_gguf))


def test_the_time_cap_stops_the_engine(start, tiny_gguf):
    agent = start("--timeout", "5", ENDLESS * 400)
    eventually(lambda: engines(tiny_gguf))

    stdout, _ = agent.communicate(timeout=60)

    assert json.loads(stdout)["code"] == "AGENT_E_TIMEOUT"
    eventually(lambda: not engines(tiny_gguf))


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_stops_the_engine(start, tiny_gguf, number, status):
    agent = start(ENDLESS)
    eventually(lambda: engines(tiny_gguf))

    agent.send_signal(number)

    agent.communicate(timeout=60)
    assert agent.returncode == status
    eventually(lambda: not engines(tiny_gguf))
