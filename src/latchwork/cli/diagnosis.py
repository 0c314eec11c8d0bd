"""Tries each thing that a run needs, short of asking the model or running the check."""

import difflib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latchwork.checks.detect import detect_check
from latchwork.checks.objections import check_unavailable
from latchwork.config.given import Given
from latchwork.config.layers import load_config
from latchwork.config.settings import Settings
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.providers.choose import Choice, choose_model
from latchwork.providers.probe import Served, list_models
from latchwork.run.secrets import key_variables, masker_for
from latchwork.session.records import map_text
from latchwork.session.store import open_store
from latchwork.wording import listed
from latchwork.workspace.environment import user_environment
from latchwork.workspace.git import GitError, git
from latchwork.workspace.sandbox.choose import open_sandbox
from latchwork.workspace.sandbox.policy import Policy

# The first word, after any plain assignments other than to PATH.
_PROGRAM = re.compile(r"\s*(?:(?!PATH=)\w+=[\w./:,-]*\s+)*([\w./+-]+)(?:\s|$)")
_SHELL_WORDS = (".", "cd", "command", "eval", "exec", "exit", "export", "for", "if", "set", "source", "time")


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str
    next_steps: tuple[str, ...] = ()
    ending: Ending | None = None


async def diagnose(root: Path, given: Given) -> AsyncIterator[Finding]:
    try:
        config = load_config(root, given, os.environ)
    except AgentError as error:
        yield map_text(_failed("config", error), masker_for().mask)
        for name in ("key", "endpoint", "model", "git", "sandbox", "check"):
            yield await _git() if name == "git" else Finding(name, "skip", "needs a usable config")
        return
    settings, mask = config.settings, masker_for(config.settings).mask
    project = f"{config.project_file} ({'' if config.trusted else 'not '}trusted)"
    detail = f"valid, with {project if config.project_file else 'no project config'}"
    yield Finding("config", "ok", mask(detail))
    for finding in (
        *await _provider(settings),
        await _git(),
        _sandbox(root, settings),
        _check(root, settings),
    ):
        yield map_text(finding, mask)


def _failed(name: str, error: AgentError) -> Finding:
    steps = tuple(step for step in error.next_steps if SESSION not in step)
    return Finding(name, "fail", error.cause, steps or ("put that right, and try again",), error.ending)


def _only(failure: Finding) -> list[Finding]:
    skipped = f"needs a usable {failure.name}"
    names = ("key", "endpoint", "model")
    return [failure if name == failure.name else Finding(name, "skip", skipped) for name in names]


async def _provider(settings: Settings) -> list[Finding]:
    """The key, the endpoint and the model."""
    try:
        choice = choose_model(settings.model, os.environ)
    except AgentError as error:
        about_url = "base URL" in error.cause
        name = "key" if error.ending is Ending.AUTH else "endpoint" if about_url else "model"
        return _only(_failed(name, error))
    key = Finding("key", "ok", f"set in {choice.key_variable}" if choice.key else "none is set or asked for")
    if choice.preset.wire == "embedded":
        return [key, Finding("endpoint", "ok", "none: the model runs on this machine"), _embedded(choice)]
    try:
        served = await list_models(choice)
    except AgentError as error:
        if error.ending is Ending.AUTH:
            return _only(_failed("key", error))
        return [key, *_only(_failed("endpoint", error))[1:]]
    return [key, Finding("endpoint", "ok", f"{choice.host} answers"), _model(choice, served)]


def _model(choice: Choice, served: Served | None) -> Finding:
    if served is None:
        step = "if a run is rejected, check the name, and that --base-url is the API's root"
        return Finding("model", "skip", f"{choice.name}: the server shows no list of models", (step,))
    if served.has(choice.model):
        return Finding("model", "ok", f"{choice.name} is on the server's list")
    near = difflib.get_close_matches(choice.model, served.names, n=3, cutoff=0)
    steps = [f"choose another --model: {listed([f'{choice.provider}/{n}' for n in near])}"] if near else []
    if choice.provider == "ollama" or not near:
        steps.append(f"load {choice.model} on the server")
    cause = f"{choice.name} is not on the server's list"
    if served.exhaustive:
        return _failed("model", AgentError(Ending.REQUEST_REJECTED, cause, steps))
    return Finding("model", "warn", f"{cause}, which may leave out names that it takes", tuple(steps))


def _embedded(choice: Choice) -> Finding:
    from latchwork.providers.local.model import require_extra

    try:
        require_extra()
    except AgentError as error:
        return _failed("model", error)
    return Finding("model", "ok", f"the engine is installed; {choice.name} is loaded by the first run")


async def _git() -> Finding:
    try:
        version = (await git("--version", cwd=Path("/"))).decode(errors="replace").strip()
        store = open_store()
    except GitError as error:
        return _failed("git", AgentError(Ending.SESSION, f"git fails: {error}", ["install git again"]))
    except AgentError as error:
        return _failed("git", error)
    detail = f"{version}; sessions and snapshots are kept in {store.root}"
    if store.is_temporary:
        return Finding("git", "warn", detail, ("to keep them, point XDG_STATE_HOME at a folder of yours",))
    return Finding("git", "ok", detail)


def _sandbox(root: Path, settings: Settings) -> Finding:
    bounds = settings.sandbox
    try:
        with tempfile.TemporaryDirectory(prefix="latchwork-") as scratch:
            network, protected = bounds.network == "on", [open_store().root]
            policy = Policy(root, Path(scratch), bounds.mode, network, bounds.writable, protected)
            with closing(open_sandbox(policy, bounds.backend)) as sandbox:
                name, warnings = sandbox.name, sandbox.warnings
    except AgentError as error:
        return _failed("sandbox", error)
    if bounds.mode == "off":
        step = "outside a container or a throwaway machine, use --sandbox workspace"
        return Finding("sandbox", "warn", "off: commands can write wherever you can", (step,))
    detail = "; ".join([f"{name}, mode {bounds.mode}, network {bounds.network}", *warnings])
    return Finding("sandbox", "warn" if warnings else "ok", detail)


def _check(root: Path, settings: Settings) -> Finding:
    commands, source = settings.tests.command, "tests.command"
    if not commands and (detected := detect_check(root)):
        commands, source = (detected.command,), detected.source
    if not commands:
        step = "pass --verify CMD, or set tests.command"
        return Finding("check", "warn", "none is set or detected, so runs end with verified=no", (step,))
    path = user_environment(root, os.environ, settings.sandbox.pass_env, key_variables(settings)).get("PATH")
    detail = f"{' and '.join(f'`{command}`' for command in commands)}, from {source}"
    for command in commands:
        match = _PROGRAM.match(command)
        if not match or (program := match[1]) in _SHELL_WORDS:
            continue
        if "/" in program and not shutil.which(root / program):
            step = "write it and make it executable, unless that is the task"
            return Finding("check", "warn", f"{detail}; {program} cannot be run", (step,))
        if "/" not in program and not shutil.which(program, path=path):
            return _failed("check", check_unavailable(command, f"{program} is not on PATH"))
    return Finding("check", "ok", f"{detail} (not run)")
