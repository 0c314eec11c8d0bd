"""Whole trials with real Harbor, against the scripted server."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from latchwork import __version__
from latchwork.export.trajectory import trajectory_text
from latchwork.export.validating import validate
from latchwork.integrations.harbor_errors import ERROR_NAMES
from tests.support.journals import opening, step, write_journal
from tests.support.manual import REPOSITORY
from tests.support.programs import needs
from tests.support.server import ScriptedServer, call, calls, finish, forever, http_error, raw_call, silent

pytestmark = [pytest.mark.tools, needs("harbor", "bwrap", "git")]

KEY, OTHER_KEY = "sk-ant-0123456789abcdef", "sk-other-0123456789abcdef"
MODEL = "anthropic/claude-sonnet-4-5"
USAGE = (100, 20, 1000, 30)
OWN_VARIABLES = ("AGENT_", "ANTHROPIC_", "OPENAI_", "HARBOR_", "XDG_")
INSTRUCTION = '--help isn\'t "it": write $(touch /app/ran) `touch /app/ran` $HOME\n\nto answer.txt, café.'
WRITE = call("write_file", path="answer.txt", content="42\n")
VERIFIER = """#!/bin/sh
if grep -qx 42 /app/answer.txt; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
"""


@dataclass
class Trial:
    root: Path
    folder: Path
    server: ScriptedServer

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    @property
    def result(self):
        return self.read("result.json")

    @property
    def error(self):
        return (self.result["exception_info"] or {}).get("exception_type")

    @property
    def reward(self):
        return self.result["verifier_result"]["rewards"]["reward"]

    @property
    def counted(self):
        [row] = self.read("../result.json")["stats"]["evals"].values()
        return row["n_trials"]


class Host:
    """Harbor, with a copy of latchwork that came from a wheel and so has no source tree."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = Path(shutil.which("harbor")).resolve().parent
        build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
        subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder / "site")
        shutil.copy(REPOSITORY / "tests/support/harbor_environment.py", folder / "site")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(OWN_VARIABLES)}
        self.env |= {
            "HOME": str(folder),
            "PYTHONPATH": str(folder / "site"),
            "HARBOR_TELEMETRY": "0",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_API_KEY": OTHER_KEY,
        }

    def call(self, program, *arguments, **env):
        command = [self.bin / program, *arguments]
        return subprocess.run(
            command, cwd=self.folder, env=self.env | env, capture_output=True, text=True, timeout=400
        )

    def run(self, folder, *arguments, timeout=120, **env):
        (folder / "root/app").mkdir(parents=True)
        for name, text in {
            "instruction.md": INSTRUCTION,
            "task.toml": f"[agent]\ntimeout_sec = {timeout}\n",
            "environment/Dockerfile": "FROM scratch\n",
            "tests/test.sh": VERIFIER,
        }.items():
            (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "task" / name).write_text(text, encoding="utf-8")
        return self.call(
            *("harbor", "run", "-p", folder / "task", "-o", folder, "--job-name", "job"),
            *("-a", "latchwork.integrations.harbor:Latchwork", "-m", MODEL),
            *("-e", "harbor_environment:Folder", "--ek", f"root={folder / 'root'}", *arguments),
            **env,
        )

    def trial(self, folder, script, *arguments, image=None, timeout=120, url_by_flag=False):
        """With `image`, the environment has what that trial installed."""
        if image:
            installed = "installed-agent/latchwork"
            shutil.copytree(image.root / installed, folder / "root" / installed, True, copy_function=os.link)
            arguments = (*arguments, "--ak", "skip_install=true")
        with ScriptedServer(script) as server:
            variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": server.url}
            if url_by_flag:
                arguments = (*arguments, "--base-url", f"{server.url}/flag/v1")
            ran = self.run(folder, *arguments, timeout=timeout, **variables)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        assert server.rejections == []
        return Trial(folder / "root", next(folder.glob("job/task__*")), server)

    def validate(self, path):
        ran = self.call("python", "-m", "harbor.utils.trajectory_validator", path)
        assert ran.returncode == 0, ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="module")
def passed(host, tmp_path_factory):
    """A trial that installs latchwork, and then solves the task."""
    folder = tmp_path_factory.mktemp("passed")
    look = call("run_command", command="env; cat /installed-agent/*/variables /proc/$PPID/environ")
    script = [
        calls(look, raw_call("search", "[1]"), text=f"The key is {KEY}.", thinking="Hm.", usage=USAGE),
        calls(call("spawn_subagent", tasks=[{"task": "Find the number."}]), usage=USAGE),
        calls(finish("It is 42."), usage=USAGE),
        calls(WRITE, usage=USAGE),
        calls(finish(), usage=USAGE),
    ]
    trial = host.trial(folder, script, "--ak", "max_cost=7", "--ak", f"flags=--set model.like={MODEL}")
    assert trial.result["exception_info"] is None
    return trial


def test_a_solved_task_is_rewarded_and_its_usage_is_reported(passed):
    assert (passed.reward, passed.counted) == (1.0, 1)
    assert passed.result["agent_info"]["version"] == __version__
    used = passed.result["agent_result"]
    assert (used["n_input_tokens"], used["n_cache_tokens"], used["n_output_tokens"]) == (5650, 5000, 100)
    assert used["cost_usd"] == passed.read("agent/result.json")["usage"]["cost_usd"] > 0
    assert used["model_usage"][MODEL]["n_input_tokens"] == 5650
    assert used["metadata"]["exit_code"] == 0


def test_the_instruction_arrives_as_text_and_the_default_caps_are_replaced(passed):
    assert passed.server.requests[0].last.endswith(INSTRUCTION)
    assert not (passed.root / "app/ran").exists()
    outcome = validate(passed.folder / "agent/export").outcome
    assert outcome.accounts.ledger.cap == 7
    limits = {each["key"][-1] for each in outcome.turn.config["values"] if each["key"][0] == "limits"}
    assert limits == {"max_iterations", "max_tokens", "timeout", "max_cost"}


def test_the_key_reaches_the_provider_and_no_file_or_command(passed):
    assert {request.headers["x-api-key"] for request in passed.server.requests} == {KEY}
    # Harbor scrubs its own folder afterwards, so the environment's files are the ones to search.
    files = [passed.root / "commands.log", *passed.root.glob("logs/**/*"), *passed.root.glob("*/*/variables")]
    assert [path for path in files if path.is_file() and b"0123456789abcdef" in path.read_bytes()] == []
    seen = passed.server.requests[1].results[0]
    assert "HOME=/home" in seen and "API_KEY" not in seen


def test_harbors_validator_accepts_the_trajectory(host, passed):
    host.validate(passed.folder / "agent/trajectory.json")
    trajectory = passed.read("agent/trajectory.json")
    first = next(each for each in trajectory["steps"] if each["source"] == "agent")
    assert (first["message"], first["reasoning_content"]) == ("The key is [masked:AGENT_API_KEY].", "Hm.")
    assert first["tool_calls"][1]["arguments"] == {"raw": "[1]"}
    assert len(trajectory["subagent_trajectories"]) == 1


def test_harbors_validator_accepts_old_and_killed_sessions(host, tmp_path):
    empty = write_journal(tmp_path / "empty", opening()[:1])
    killed = write_journal(tmp_path / "killed", [*opening(), *step(1)[:-1]])
    for folder in (REPOSITORY / "tests/samples/format-1", empty, killed):
        (tmp_path / "trajectory.json").write_text("".join(trajectory_text(folder)), encoding="utf-8")
        host.validate(tmp_path / "trajectory.json")


def test_a_red_check_is_graded_although_the_model_mentions_a_rate_limit(host, passed, tmp_path):
    script = [WRITE, forever(finish("I fixed the rate limit helper."))]
    flags = "flags=--verify 'echo Connection refused; false'"
    trial = host.trial(tmp_path, script, "--ak", flags, image=passed)
    assert "rate limit" in trial.read("agent/result.json")["answer"]
    assert trial.result["agent_result"]["metadata"]["exit_code"] == 30
    assert (trial.error, trial.reward, trial.counted) == (None, 1.0, 1)


def test_harbors_flags_choose_the_endpoint_and_its_rate_limit_is_an_error(host, passed, tmp_path):
    flags = "flags=--set model.max_attempts=1"
    arguments = ("--ak", flags, "--ak", "reasoning_effort=low", "--api-key-name", "OPENAI_API_KEY")
    trial = host.trial(tmp_path, [forever(http_error(429))], *arguments, image=passed, url_by_flag=True)
    [request] = trial.server.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/flag/v1/messages", OTHER_KEY)
    assert (trial.error, trial.counted) == ("ApiRateLimitError", 0)
    assert "AGENT_E_RATE_LIMITED" in trial.result["exception_info"]["exception_message"]


def test_a_timeout_ends_the_run_and_keeps_its_journal(host, passed, tmp_path):
    trial = host.trial(tmp_path, [calls(WRITE, usage=USAGE), silent()], image=passed, timeout=8)
    assert (trial.error, trial.reward) == ("AgentTimeoutError", 1.0)
    assert trial.result["agent_result"]["metadata"]["code"] == "AGENT_E_TERMINATED"
    assert trial.result["agent_result"]["n_cache_tokens"] == 1000
    host.validate(trial.folder / "agent/trajectory.json")


def test_a_job_without_a_key_does_not_start(host, tmp_path):
    ran = host.run(tmp_path)
    assert ran.returncode != 0 and "ANTHROPIC_API_KEY" in ran.stdout + ran.stderr
    assert not (tmp_path / "root/commands.log").exists()


def test_harbor_has_every_error_that_is_mapped(host):
    names = ", ".join(set(filter(None, ERROR_NAMES.values())))
    assert host.call("python", "-c", f"from harbor.agents.installed.base import {names}").stderr == ""
