import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from latchwork.core.errors import ExitReason

KEY = "sk-0123456789abcdefXYZ"
NAMES = ["config", "key", "endpoint", "model", "git", "sandbox", "check"]
FOREIGN_BACKEND = "landlock" if sys.platform == "darwin" else "seatbelt"


class Listing(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["authorization"]))
        status, body = self.server.answer
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Listing) as server:
        server.seen, server.answer = [], (200, {"data": [{"id": "scripted"}]})
        server.env = {"AGENT_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "AGENT_API_KEY": KEY}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def examine(project, *flags, env=None):
    ran = project.agent("doctor", "--json", *flags, env=env)
    report = json.loads(ran.stdout)
    assert (report["exit_code"], ran.requests, ran.stderr) == (ran.exit_code, [], "")
    assert KEY not in ran.stdout
    assert [check["name"] for check in report["checks"]] == NAMES
    failed = {check["name"]: check for check in report["checks"] if check["status"] == "fail"}
    assert all(check["next_steps"] for check in failed.values())
    return ran.exit_code, failed


def test_a_healthy_set_up_gets_a_line_each_and_nothing_is_run(project, server):
    ran = project.agent("doctor", "--set", "tests.command=touch ran", env=server.env)
    assert ran.exit_code == 0, ran.stdout
    assert [line.split()[1] for line in ran.stdout.splitlines()] == NAMES
    assert "`touch ran`" in ran.stdout
    assert "AGENT_API_KEY" in ran.stdout
    assert KEY not in ran.stdout
    assert server.seen == [("/v1/models", f"Bearer {KEY}")]
    assert not list(project.root.iterdir())


def test_a_server_with_no_list_is_no_failure(project):
    assert examine(project) == (0, {})


def test_a_refused_key_is_not_shown_and_later_failures_are_still_found(project, server):
    server.answer = 401, {"error": {"message": f"bad key {KEY}"}}
    code, failed = examine(project, "--set", "tests.command=CI=1 no-such-runner -q", env=server.env)
    assert (code, list(failed)) == (ExitReason.AUTH.exit_code, ["key", "check"])
    assert failed["check"]["code"] == ExitReason.CHECK_UNAVAILABLE.code


def test_a_misspelt_model_gets_the_nearest_name(project, server):
    code, failed = examine(project, "--model", "openai-compatible/scirpted", env=server.env)
    assert (code, list(failed)) == (ExitReason.REQUEST_REJECTED.exit_code, ["model"])
    assert "openai-compatible/scripted" in failed["model"]["next_steps"][0]


def test_a_closed_port_a_missing_git_and_an_impossible_sandbox_are_all_named(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"AGENT_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}", "PATH": str(project.outside)}
        code, failed = examine(project, "--set", f"sandbox.backend={FOREIGN_BACKEND}", env=env)
    assert (code, list(failed)) == (ExitReason.UNREACHABLE.exit_code, ["endpoint", "git", "sandbox"])


def test_a_broken_config_is_named(project):
    code, failed = examine(project.write({"agent.toml": "[limits]\nmax_iteration = 3\n"}))
    assert (code, list(failed)) == (ExitReason.CONFIG.exit_code, ["config"])
    assert "max_iteration" in failed["config"]["detail"]


def test_the_doctor_and_a_run_miss_the_same_program(project):
    flags = ("--set", "tests.command=CI=1 no-such-runner -q")
    _, failed = examine(project, *flags)
    ran = project.run([], *flags, "--json").ended("CHECK_UNAVAILABLE")
    assert (ran.json["error"]["cause"], ran.requests) == (failed["check"]["detail"], [])


@pytest.mark.parametrize(("model", "part"), [("openai-compatible/x", "endpoint"), ("no/such", "model")])
def test_a_bad_setting_is_blamed_on_its_own_part(project, model, part):
    code, failed = examine(project, "--model", model, env={"AGENT_BASE_URL": ""})
    assert (code, list(failed)) == (ExitReason.CONFIG.exit_code, [part])
