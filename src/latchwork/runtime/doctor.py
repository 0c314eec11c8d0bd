"""Try each thing that a run needs, short of asking the model."""

import asyncio
import difflib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from latchwork.config.loader import load_config
from latchwork.config.overrides import ConfigOverrides
from latchwork.config.settings import Settings
from latchwork.config.types import format_duration
from latchwork.core.errors import AgentError, ExitReason, render_steps
from latchwork.core.events import Requirements, Suite
from latchwork.providers.credentials import KEY_COMMAND
from latchwork.providers.factory import require_runnable
from latchwork.providers.http.discovery import ModelList, list_models
from latchwork.providers.http.key_command import run_key_command
from latchwork.providers.pricing import PriceList
from latchwork.providers.resolve import ModelConfig, resolve_model
from latchwork.runtime.context import command_environment, sandbox_policy
from latchwork.runtime.secrets import masker_for
from latchwork.session.journal import map_text
from latchwork.session.store import open_store
from latchwork.utils.format import format_elapsed, join_limited, last_lines, pluralize
from latchwork.utils.masking import Masker
from latchwork.verification.check_runner import run_check_command
from latchwork.verification.requirements import (
    first_program,
    missing_program,
    not_installed,
    resolve_requirements,
)
from latchwork.verification.setup import run_setup
from latchwork.verification.suites import describe_missing_tool, lacks_tool
from latchwork.verification.verdict import check_unavailable, describe_run
from latchwork.workspace.files.git import GitError, git
from latchwork.workspace.sandbox import open_sandbox
from latchwork.workspace.sandbox.base import Sandbox
from latchwork.workspace.shell.shell import Shell

T = TypeVar("T")

_INSTALL_STEP = "install what it needs, or give the command that does as --setup"


@dataclass(frozen=True)
class DoctorFinding:
    """One line of the report. Only a failure has a `reason`."""

    name: str
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str
    next_steps: tuple[str, ...] = ()
    reason: ExitReason | None = None


async def diagnose(
    root: Path, overrides: ConfigOverrides, *, run_check: bool
) -> AsyncIterator[DoctorFinding]:
    """Yield findings for the config, the key, the endpoint, the model, git, the sandbox and the check.

    With `run_check`, the set-up and the check are really run.
    """
    try:
        config = load_config(root, overrides, os.environ)
    except AgentError as error:
        yield map_text(_failed("config", error), masker_for().mask)
        for name in ("key", "endpoint", "model"):
            yield _skipped(name, needs="config")
        yield await _try_git()
        for name in ("sandbox", "check"):
            yield _skipped(name, needs="config")
        return

    settings, masker = config.settings, masker_for(config.settings)
    mask = masker.mask
    project_config = "no project config"
    if config.project_file:
        project_config = f"{config.project_file} ({'trusted' if config.trusted else 'not trusted'})"
    yield DoctorFinding("config", "ok", mask(f"valid, with {project_config}"))
    findings = await _try_provider(settings, masker)
    findings.append(await _try_git())
    for finding in findings:
        yield map_text(finding, mask)
    async for finding in _try_sandbox_and_check(root, settings, overrides.config_file, run_check):
        yield map_text(finding, mask)


def _failed(name: str, error: AgentError) -> DoctorFinding:
    steps = render_steps(error.next_steps, session=None)
    return DoctorFinding(name, "fail", error.cause, steps or ("put that right, and try again",), error.reason)


def _skipped(name: str, needs: str) -> DoctorFinding:
    return DoctorFinding(name, "skip", f"needs a usable {needs}")


async def _try_provider(settings: Settings, masker: Masker) -> list[DoctorFinding]:
    """Return the findings for the key, the endpoint and the model."""
    try:
        model = resolve_model(settings.model, os.environ, None, settings.providers)
        PriceList(model, settings.model)  # This refuses a `like` that is known nowhere.
        if model.key_command:
            printed = await run_key_command(model.key_command)
            masker.add({KEY_COMMAND: printed})
            model = replace(model, key=printed)
    except AgentError as error:
        return _provider_failed(_part_at_fault(error, settings), error)
    key_source = f"set in {model.key_variable}" if model.key else "none is set or asked for"
    if model.key_command:
        key_source = "printed by the key command"
    key = DoctorFinding("key", "ok", key_source)
    if model.preset.api_format == "embedded":
        endpoint = DoctorFinding("endpoint", "ok", "none: the model runs on this machine")
        return [key, endpoint, _try_embedded_engine(model)]
    try:
        model_list = await list_models(model)
    except AgentError as error:
        if error.reason is ExitReason.AUTH:
            return _provider_failed("key", error)
        return [key, _failed("endpoint", error), _skipped("model", needs="endpoint")]
    return [key, DoctorFinding("endpoint", "ok", f"{model.host} answers"), _look_up_model(model, model_list)]


def _part_at_fault(error: AgentError, settings: Settings) -> str:
    """Return which of the key, the endpoint and the model kept the settings from being resolved."""
    if error.reason is ExitReason.AUTH:
        return "key"
    # If the same error comes with a well-formed base URL, the URL is not its cause. Nothing is contacted.
    try:
        model = settings.model.model_copy(update={"base_url": "http://localhost"})
        resolve_model(model, os.environ, None, settings.providers)
    except AgentError as second_error:
        if second_error.reason is error.reason:
            return "model"
    return "endpoint"


def _provider_failed(part: str, error: AgentError) -> list[DoctorFinding]:
    names = ("key", "endpoint", "model")
    return [_failed(name, error) if name == part else _skipped(name, needs=part) for name in names]


def _look_up_model(model: ModelConfig, model_list: ModelList | None) -> DoctorFinding:
    if model_list is None:
        step = "if a run is rejected, check the name, and that --base-url is the API's root"
        return DoctorFinding("model", "skip", f"{model.name}: the server shows no list of models", (step,))
    if model_list.has(model.model):
        return DoctorFinding("model", "ok", f"{model.name} is on the server's list")
    steps = []
    nearest = difflib.get_close_matches(model.model, model_list.names, n=3, cutoff=0)
    if nearest:
        names = [f"{model.provider}/{name}" for name in nearest]
        steps.append(f"choose another --model: {join_limited(names)}")
    if model.provider == "ollama" or not nearest:
        steps.append(f"load {model.model} on the server")
    cause = f"{model.name} is not on the server's list"
    if model_list.exhaustive:
        return _failed("model", AgentError(ExitReason.REQUEST_REJECTED, cause, steps))
    return DoctorFinding("model", "warn", f"{cause}, which may leave out names that it takes", tuple(steps))


def _try_embedded_engine(model: ModelConfig) -> DoctorFinding:
    try:
        require_runnable(model)
    except AgentError as error:
        return _failed("model", error)
    return DoctorFinding("model", "ok", f"the engine is installed; {model.name} is loaded by the first run")


async def _try_git() -> DoctorFinding:
    try:
        version = (await git("--version", cwd=Path("/"))).decode(errors="replace").strip()
        store = open_store()
    except GitError as error:
        return _failed("git", AgentError(ExitReason.SESSION, f"git fails: {error}", ["install git again"]))
    except AgentError as error:
        return _failed("git", error)
    detail = f"{version}; sessions and snapshots are kept in {store.root}"
    if store.is_temporary:
        step = "to keep them, point XDG_STATE_HOME at a folder of yours"
        return DoctorFinding("git", "warn", detail, (step,))
    return DoctorFinding("git", "ok", detail)


async def _try_sandbox_and_check(
    root: Path, settings: Settings, config_file: Path | None, run_check: bool
) -> AsyncIterator[DoctorFinding]:
    """Open the sandbox that a run would have, and try the set-up and the check inside it."""
    open_shell = partial(_sandboxed_shell, root, settings, config_file)
    try:
        async with open_shell() as (sandbox, _):
            finding = _describe_sandbox(sandbox)
    except AgentError as error:
        yield _failed("sandbox", error)
        yield await _try_check(await _find_check(root, settings), shell=None)
        return
    yield finding

    if run_check and settings.tests.setup:
        try:
            async with open_shell() as (_, shell):
                setup = await _within_time_cap(run_setup(settings.tests.setup, shell), settings)
        except AgentError as error:
            yield _failed("setup", error)
            yield _skipped("check", needs="setup")
            return
        yield DoctorFinding("setup", "ok", f"`{setup.command}` took {format_elapsed(setup.duration_s)}")

    requirements = await _find_check(root, settings)
    async with open_shell() as (_, shell):
        finding = await _try_check(requirements, shell)
        if not run_check or not requirements.checks or finding.reason:
            yield finding
            return
        for command in requirements.checks:
            yield await _run_check(command, requirements.suites, shell, settings)


@asynccontextmanager
async def _sandboxed_shell(
    root: Path, settings: Settings, config_file: Path | None
) -> AsyncIterator[tuple[Sandbox, Shell]]:
    with tempfile.TemporaryDirectory(prefix="latchwork-", ignore_cleanup_errors=True) as folder:
        policy = sandbox_policy(root, Path(folder), settings, open_store(), config_file)
        with closing(open_sandbox(policy, settings.sandbox.backend)) as sandbox:
            shell = Shell(
                root, Path(folder), environment=command_environment(root, settings), sandbox=sandbox
            )
            async with aclosing(shell):
                yield sandbox, shell


async def _within_time_cap(work: Awaitable[T], settings: Settings) -> T:
    try:
        return await asyncio.wait_for(work, settings.limits.timeout)
    except TimeoutError:
        cause = f"it did not end within {format_duration(settings.limits.timeout)}"
        raise AgentError(ExitReason.TIMEOUT, cause, ["give it more time with --timeout"]) from None


def _describe_sandbox(sandbox: Sandbox) -> DoctorFinding:
    policy = sandbox.policy
    if policy.mode == "off":
        step = "outside a container or a throwaway machine, use --sandbox workspace"
        return DoctorFinding("sandbox", "warn", "off: commands can write wherever you can", (step,))
    summary = f"{sandbox.name}, mode {policy.mode}, network {'on' if policy.network else 'off'}"
    return DoctorFinding(
        "sandbox", "warn" if sandbox.warnings else "ok", "; ".join([summary, *sandbox.warnings])
    )


async def _find_check(root: Path, settings: Settings) -> Requirements:
    configured = Requirements(checks=tuple(settings.tests.command), check_source="tests.command")
    return await resolve_requirements(root, configured, None, command_environment(root, settings)["PATH"])


async def _try_check(requirements: Requirements, shell: Shell | None) -> DoctorFinding:
    """Describe the check, and look for its programs if there is a sandboxed `shell` to ask."""
    if not requirements.checks:
        step = "pass --verify CMD, or set tests.command"
        return DoctorFinding(
            "check", "warn", "none is set or detected, so runs end with verified=no", (step,)
        )
    commands = " and ".join(f"`{command}`" for command in requirements.checks)
    detail = f"{commands}, from {requirements.check_source}"
    if shell is None:
        return DoctorFinding("check", "skip", f"{detail}; looking for its program needs a usable sandbox")
    suites = requirements.suites
    lacking = [suite for suite in suites if await lacks_tool(suite, shell)]
    if lacking and len(suites) == 1:
        error = check_unavailable(suites[0].command, f"{suites[0].tool} is not installed").as_error()
        return _failed("check", error)
    if lacking:
        warnings = [describe_missing_tool(suite, suites) for suite in lacking]
        return DoctorFinding("check", "warn", "; ".join([detail, *warnings]), (_INSTALL_STEP,))
    for command in () if suites else requirements.checks:
        program = await missing_program(command, shell)
        if program:
            return _failed("check", not_installed(command, program))
    for command in requirements.checks:
        script = first_program(command)
        if script and "/" in script and not shutil.which(shell.root / script):
            step = "write it and make it executable, unless that is the task"
            return DoctorFinding("check", "warn", f"{detail}; {script} cannot be run", (step,))
    return DoctorFinding("check", "ok", f"{detail} (not run)")


async def _run_check(
    command: str, suites: Sequence[Suite], shell: Shell, settings: Settings
) -> DoctorFinding:
    """Run one command of the check as a turn does, and report how it ended."""
    for suite in suites:
        if suite.command == command and await lacks_tool(suite, shell):
            return DoctorFinding("check", "warn", describe_missing_tool(suite, suites), (_INSTALL_STEP,))
    try:
        run = await _within_time_cap(run_check_command(shell, command, settings.tests.reports), settings)
    except AgentError as error:
        return _failed("check", error)
    if run.state == "green":
        count = "" if run.passed_count is None else f" {pluralize(run.passed_count, 'test')}"
        return DoctorFinding("check", "ok", f"`{command}` passed{count} in {format_elapsed(run.duration)}")
    detail = f"{describe_run(run)}\n{last_lines(run.output)}".strip()
    if run.state == "unavailable":
        return DoctorFinding("check", "fail", detail, (_INSTALL_STEP,), ExitReason.CHECK_UNAVAILABLE)
    step = "unless the task is to fix this, correct the set-up, or pass --allow-known-failures to the run"
    return DoctorFinding("check", "fail", detail, (step,), ExitReason.CHECK_FAILED)
