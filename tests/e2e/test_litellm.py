"""Whole jobs through a real LiteLLM proxy, which stands between the command and the scripted server."""

import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack

import pytest

from tests.support.command import PATIENCE
from tests.support.programs import needs
from tests.support.projects import FIX, MENDED, RED, UNITTEST
from tests.support.server import ScriptedServer, call, calls, finish, http_error

pytestmark = [pytest.mark.tools, needs("litellm")]

KEY, TEAM = "sk-proxy-0123456789abcdef", "team-0987654321"
# Each route has the API that `agent` speaks, and the model that the proxy asks. The last one is translated.
ROUTES = {
    "chat": ("chat", "hosted_vllm/scripted"),
    "responses": ("responses", "openai/gpt-5"),
    "messages": ("messages", "anthropic/claude-sonnet-4-5"),
    "claude-by-chat": ("chat", "anthropic/claude-sonnet-4-5"),
}
# The proxy would otherwise download these lists as it starts.
LOCAL_LISTS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
USAGE = (1000, 20)


def job():
    limit = {"type": "error", "error": {"type": "rate_limit_error", "message": "10 requests per minute"}}
    reads = [call("read_file", path=name) for name in RED]
    return [
        calls(*reads, text="Let me look.", usage=USAGE),
        http_error(429, limit, {"retry-after": "1"}),
        calls(FIX, usage=USAGE),
        calls(finish("Fixed add."), usage=USAGE),
    ]


def proxy_config(servers):
    models = []
    for route, (_, model) in ROUTES.items():
        url = servers[route].url
        url = url.removesuffix("/v1") if model.startswith("anthropic/") else url
        models.append(
            {"model_name": route, "litellm_params": {"model": model, "api_base": url, "api_key": "x"}}
        )
    return {
        "model_list": models,
        "general_settings": {"master_key": KEY, "forward_client_headers_to_llm_api": True},
        # The rate limit must reach `agent`, so the proxy does not retry.
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "litellm_settings": {"telemetry": False},
    }


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """Yield the proxy's URL, and the scripted server behind each route."""
    folder = tmp_path_factory.mktemp("litellm")
    with ExitStack() as stack:
        servers = {route: stack.enter_context(ScriptedServer(job())) for route in ROUTES}
        (folder / "config.yaml").write_text(json.dumps(proxy_config(servers)))
        log = stack.enter_context((folder / "log").open("w"))
        flags = ("--config", "config.yaml", "--host", "127.0.0.1", "--port", "0", "--telemetry", "False")
        environment = {f"LITELLM_LOCAL_{name}": "True" for name in LOCAL_LISTS}
        process = subprocess.Popen(
            [shutil.which("litellm"), *flags],
            cwd=folder,
            env=environment | {"HOME": str(folder), "PATH": os.defpath},
            stdout=log,
            stderr=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        yield listening_url(process, log), servers


def listening_url(process, log):
    """Return the URL that the proxy announces. What it prints later goes to the log, so it never blocks."""
    watchdog = threading.Timer(PATIENCE, process.kill)
    watchdog.start()
    try:
        printed = ""
        for line in process.stderr:
            printed += line
            if found := re.search(r"running on (http://127\.0\.0\.1:\d+)", line):
                threading.Thread(target=log.writelines, args=(process.stderr,), daemon=True).start()
                return found[1]
        raise AssertionError(f"the proxy did not start:\n{printed}")
    finally:
        watchdog.cancel()


@pytest.mark.parametrize("route", ROUTES)
def test_a_job_gets_through_the_proxy_and_a_rate_limit(project, proxy, route):
    url, servers = proxy
    (project.outside / "key").write_text(KEY)
    project.write(RED).user_config(f"""
        [providers.work]
        api = "{ROUTES[route][0]}"
        base_url = "{url}"
        api_key_command = "cat {project.outside}/key"
        headers = {{ x-team = "{TEAM}" }}
    """)
    flags = ("--model", f"work/{route}", "--verify", UNITTEST, "--jsonl")
    ran = project.run([], *flags, env={"AGENT_BASE_URL": None}).ended()
    assert (project.read("calc.py"), ran.json["verified"]) == (MENDED, True)
    assert [event["code"] for event in ran.events if event["type"] == "retry"] == ["AGENT_E_RATE_LIMITED"]
    assert (ran.json["usage"]["input_tokens"], ran.json["usage"]["output_tokens"]) == (3000, 60)
    server = servers[route]
    assert (len(server.requests), server.rejections) == (4, [])
    assert server.requests[-1].headers["x-team"] == TEAM
    everything = ran.stdout + ran.stderr + project.journal_path(ran.session).read_text()
    assert KEY not in everything and TEAM not in everything
