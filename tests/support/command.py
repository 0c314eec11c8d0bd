"""Drives the installed `agent` command in a scratch project, against the scripted server."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from latchwork.core.errors import ExitReason
from tests.support.server import ScriptedServer
from tests.support.warm import WarmProcess

AGENT = str(Path(sys.executable).with_name("agent"))
MODEL = "openai-compatible/scripted"
WIRE_MODELS = [MODEL, "anthropic/scripted", "openai/scripted"]
PATIENCE = 120
_INHERITED = ("PATH", "LANG", "CARGO_HOME", "RUSTUP_HOME", "GOROOT", "SSL_CERT_FILE")


def after(setup):
    """The command, in a new interpreter that has first run `setup`."""
    return (sys.executable, "-c", f"{setup}\nfrom latchwork.__main__ import main\nmain()")


@dataclass
class Ran:
    exit_code: int
    stdout: str
    stderr: str
    requests: list

    @cached_property
    def line(self):
        """The fields of the last line on stderr."""
        word, *fields = self.stderr.splitlines()[-1].split(" ")
        assert word == "AGENT_RESULT", self.stderr
        return dict(field.split("=", 1) for field in fields)

    @cached_property
    def events(self):
        return [json.loads(line) for line in self.stdout.splitlines()]

    @property
    def json(self):
        return self.events[-1]

    @property
    def session(self):
        return self.line["session"]

    @property
    def next_steps(self):
        return [
            line.removeprefix("  next: ") for line in self.stderr.splitlines() if line.startswith("  next: ")
        ]

    @property
    def results(self):
        """Every tool result that the model was sent."""
        return self.requests[-1].results

    def ended(self, name=None):
        """Assert that the exit status, the error line, the last line and any JSON tell the same story."""
        ending = ExitReason[name] if name else None
        exit_code, code, status = (
            (ending.exit_code, ending.code, ending.status) if ending else (0, None, "completed")
        )
        assert self.exit_code == exit_code, self.stderr
        assert (self.line["status"], self.line["code"], self.line["exit"]) == (
            status,
            code or "-",
            str(exit_code),
        )
        errors = [line for line in self.stderr.splitlines() if line.startswith("error[")]
        assert errors == ([f"error[{code}]: {ending.title}"] if ending else []), self.stderr
        assert "Traceback" not in self.stderr.replace("│ Traceback", "")
        if self.stdout.startswith(('{"type":"result"', '{"type":"session"', '{"type":"turn"')):
            assert (self.json["type"], self.json["status"], self.json["code"]) == ("result", status, code)
            assert (self.json["exit_code"], self.json["error"] is None) == (exit_code, ending is None)
            assert self.json["verified"] == (self.line["verified"] == "yes")
        return self


class Project:
    def __init__(self, folder):
        self.root = folder / "project"
        self.home = folder / "home"
        self.outside = folder / "outside"  # for what must not count as a change
        for each in (self.root, self.home, self.outside, folder / "tmp"):
            each.mkdir()
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.env |= {"HOME": str(self.home), "TMPDIR": str(folder / "tmp"), "AGENT_MODEL": MODEL}
        # Most tests are not about the evidence, and its runs would double their time.
        self.env["AGENT_TESTS__COMPARE"] = "false"
        self.env["PATH"] = os.pathsep.join([str(Path(AGENT).parent), self.env["PATH"]])

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def read(self, name):
        return (self.root / name).read_text()

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return subprocess.run(
            ["git", *identity, *arguments],
            cwd=self.root,
            env=self.env,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "start", "--allow-empty")
        return self

    def user_config(self, text, name="config.toml"):
        path = self.home / ".config/agent" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def journal_path(self, session):
        return self.home / ".local/state/agent/sessions" / session / "journal.jsonl"

    def journal(self, session):
        return [json.loads(line) for line in self.journal_path(session).read_bytes().splitlines()]

    def run(self, script, *flags, prompt="Do the job.", **how):
        return self.agent("run", prompt, *flags, script=script, **how)

    def resume(self, session, script, *arguments, **how):
        return self.agent("resume", session, *arguments, script=script, **how)

    def paste(self, step, script):
        """Run a `next:` line as it stands."""
        program, *arguments = shlex.split(step)
        assert program == "agent"
        return self.agent(*arguments, script=script)

    def agent(self, *arguments, script=(), input=None, **how):
        if input is not None:
            how["stdin"] = subprocess.PIPE
        with self.start(*arguments, script=script, **how) as running:
            return running.wait(input)

    def _environment(self, server, changes):
        environment = {**self.env, "AGENT_BASE_URL": server.url, **(changes or {})}
        return {name: str(value) for name, value in environment.items() if value is not None}

    @contextmanager
    def start(self, *arguments, script=(), env=None, program=None, setup="", **popen):
        """Start the command, after the Python code `setup`. It is forked from a warm process if it can be."""
        popen = {"cwd": self.root, "stdin": subprocess.DEVNULL, **popen}
        can_be_warm = popen.keys() == {"cwd", "stdin"} and popen["stdin"] in (
            subprocess.PIPE,
            subprocess.DEVNULL,
        )
        with ScriptedServer(script) as server:
            environment = self._environment(server, env)
            if can_be_warm and program is None and not os.environ.get("LATCHWORK_COLD"):
                process = WarmProcess(arguments, environment, setup=setup, **popen)
            else:
                program = after(setup) if setup else program
                process = subprocess.Popen(
                    [*(program or [AGENT]), *map(str, arguments)],
                    env=environment,
                    **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **popen},
                )
            with process:
                try:
                    yield Running(process, server)
                finally:
                    process.kill()


@dataclass
class Running:
    process: subprocess.Popen | WarmProcess
    server: ScriptedServer

    def wait(self, input=None):
        stdout, stderr = self.process.communicate(input, timeout=PATIENCE)
        stdout, stderr = (stdout or b"").decode(), (stderr or b"").decode()
        assert not self.server.rejections, stderr
        return Ran(self.process.returncode, stdout, stderr, self.server.requests)

    def read_until(self, kind):
        """With --jsonl: the next event of this type."""
        for line in self.process.stdout:
            if (event := json.loads(line))["type"] == kind:
                return event
        raise AssertionError(f"no {kind} event came")


class Gate:
    """A FIFO through which a command tells the test that it is running."""

    def __init__(self, folder):
        self.path = folder / "gate"
        os.mkfifo(self.path)

    def wait(self):
        return subprocess.run(["cat", self.path], capture_output=True, text=True, timeout=PATIENCE).stdout


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(int(pid))], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")
