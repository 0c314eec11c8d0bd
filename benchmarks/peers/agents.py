"""How each agent is set up and started, and how a model asks it for a command or tells it to stop."""

import json
from abc import ABC, abstractmethod

from benchmarks.peers.install import CACHE
from tests.support.server import call, say

PROMPT = "Do the job."


class Agent(ABC):
    package: str  # its folder in the cache
    executable: str  # within that folder
    version_flag = "--version"

    def __init__(self, name, flags=()):
        self.name, self.flags = name, flags

    @property
    def program(self):
        return CACHE / self.package / self.executable

    @abstractmethod
    def arguments(self):
        """For one unattended run of PROMPT."""

    @abstractmethod
    def configure(self, home, url):
        """Point it at the server. Returns the variables that it needs."""

    def shell(self, command):
        return call("bash", command=command)

    def done(self):
        return say("Done. The tests pass.")


class Ours(Agent):
    package, executable = "ours", "bin/agent"

    def arguments(self):
        return ["run", *self.flags, PROMPT]

    def configure(self, home, url):
        return {"AGENT_MODEL": "openai-compatible/scripted", "AGENT_BASE_URL": url}

    def shell(self, command):
        return call("run_command", command=command)


class Codex(Agent):
    package, executable = "codex", "node_modules/.bin/codex"

    def arguments(self):
        return ["exec", *self.flags, PROMPT]

    def configure(self, home, url):
        lines = [
            'model = "scripted"',
            'model_provider = "scripted"',
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            "feedback.enabled = false",
            "features = { apps = false, plugins = false, daemon_updates = false }",
            f'model_providers.scripted = {{ name = "scripted", base_url = "{url}", wire_api = "responses" }}',
        ]
        _write(home / ".codex/config.toml", "\n".join(lines))
        return {}

    def shell(self, command):
        return call("exec_command", cmd=command)


class Pi(Agent):
    package, executable = "pi", "node_modules/.bin/pi"

    def arguments(self):
        return ["--model", "scripted/scripted", "-p", PROMPT]

    def configure(self, home, url):
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "x"}
        provider["models"] = [{"id": "scripted"}]
        _write(home / ".pi/agent/models.json", json.dumps({"providers": {"scripted": provider}}))
        return {"PI_OFFLINE": "1"}


class Mini(Agent):
    package, executable = "mini", "bin/mini"
    version_flag = "--help"  # it has no --version

    def arguments(self):
        return ["-m", "openai/scripted", "-y", "--exit-immediately", "-t", PROMPT]

    def configure(self, home, url):
        return {
            "OPENAI_API_BASE": url,
            "OPENAI_API_KEY": "x",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }

    def done(self):
        return self.shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")


def every_agent(our_settings=()):
    return [
        Ours("ours", [word for setting in our_settings for word in ("--set", setting)]),
        Codex("codex", ["--sandbox", "workspace-write"]),
        Codex("codex-nosandbox", ["--sandbox", "danger-full-access"]),
        Pi("pi"),
        Mini("mini"),
    ]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
