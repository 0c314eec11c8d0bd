"""Run latchwork as an agent of Harbor: `harbor run -a latchwork.integrations.harbor:Latchwork`.

This module runs on Harbor's host. The `agent` command runs in the task's environment.
"""

import asyncio
import shlex
import shutil
import tempfile
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from harbor.agents import agent_auth_resolution as auth
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base as installed
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext, ModelUsage
from pydantic import Field, field_validator

from latchwork import __version__
from latchwork.core.errors import AgentError
from latchwork.core.result import Spending
from latchwork.export.outcome import SessionOutcome, read_outcome
from latchwork.export.trajectory import TRAJECTORY
from latchwork.export.writing import ExportSource, write_export
from latchwork.integrations.harbor_errors import error_name
from latchwork.integrations.wheel import write_wheel
from latchwork.providers.credentials import HEADER_VARIABLES
from latchwork.providers.presets import PRESETS, Preset

_HOME = "/installed-agent/latchwork"
# With `skip_install`, the image may have the command on its PATH instead.
_COMMAND = f'"$(command -v {_HOME}/venv/bin/latchwork || echo latchwork)"'
_LOG = "latchwork.log"
_STOP_SECONDS = 15

_FLAGS = (
    *("--json", "--isolated"),
    # The task's environment is the confinement, and most containers cannot make another inside.
    *("--set", "sandbox.mode=off"),
    # Harbor has its own time limit. A cap's own flag takes precedence over these.
    *("--set", "limits.max_iterations=1000000000000"),
    *("--set", "limits.max_tokens=1000000000000"),
    *("--set", "limits.timeout=8760h"),
)
# These providers make their address from variables.
_CLOUD_VARIABLES = {
    "bedrock": (
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "AWS_BEDROCK_BASE_URL",
    ),
    "foundry": ("ANTHROPIC_FOUNDRY_RESOURCE",),
    "vertex": ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
}


class LatchworkOptions(InstalledAgentOptions):
    """What `harbor run --ak NAME=VALUE` accepts."""

    reasoning_effort: Annotated[str | None, Cli("--effort")] = Field(
        default=None, description="How hard the model reasons, such as low or high."
    )
    max_cost: Annotated[str | None, Cli("--max-cost")] = Field(
        default=None, description="The most US dollars to spend on one trial."
    )
    flags: str = Field(default="", description="Further flags of `agent run`, quoted as in a shell.")

    @field_validator("flags")
    @classmethod
    def _quote_flags(cls, flags: str) -> str:
        return shlex.join(shlex.split(flags))


class Latchwork(installed.BaseInstalledAgent):
    """Installs this copy of latchwork in a task's environment, and runs it there."""

    capabilities = AgentCapabilities(atif=True, base_url=True, reasoning_effort=True)
    options_model = LatchworkOptions
    MODEL_CONNECTION = auth.ModelConnectionSpec(
        agent_provider_access=auth.ProviderAccess(["AGENT_API_KEY"], ["AGENT_BASE_URL"]),
        # Where a task restricts the network, Harbor allows the host of this address.
        base_url_overrides={(name, None): preset.base_url for name, preset in PRESETS.items()},
    )

    _run_id = ""  # A task with several steps has a run for each.
    _exit_code: int | None = None

    @staticmethod
    def name() -> str:
        return "latchwork"

    @staticmethod
    def _parse_model_name_for_connection(
        model_name: str, *, skip_model_parsing: bool = False
    ) -> tuple[str | None, str]:
        """Split the name as `agent` does. Harbor may guess another provider, and so choose its key."""
        provider, slash, model = model_name.partition("/")
        return (provider.lower(), model) if slash else (None, model_name)

    @classmethod
    def check_model_credentials(
        cls, connection: auth.ResolvedModelConnection, *, env: Mapping[str, str], **_: Any
    ) -> None:
        """Refuse a job that has no model or no key, before any environment is built."""
        if connection.provider is None:
            raise ValueError("latchwork needs a model: add -m PROVIDER/NAME")
        if not any(map(env.get, PRESETS.get(connection.provider, Preset()).key_variables)):
            auth.require_api_key_for_default_endpoint(connection, cls.name())

    def get_version_command(self) -> str:
        return f"{_COMMAND} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.strip().rpartition(" ")[2]

    async def install(self, environment: BaseEnvironment) -> None:
        if self.version() not in (None, __version__):
            raise ValueError(f"only the host's own latchwork can be installed, which is {__version__}")
        has_uv_source = await environment.exec(command="command -v uv || python3 -m pip --version")
        downloader = ("curl", "ca_certificates") if has_uv_source.return_code else ()
        await self.ensure_system_dependencies(environment, ("git", *downloader))
        with tempfile.TemporaryDirectory() as folder:
            wheel = await asyncio.to_thread(write_wheel, Path(folder))
            shutil.copy(Path(__file__).with_name("install.sh"), folder)
            await self._upload(environment, Path(folder), _HOME)
        await self.exec_as_agent(environment, f"sh install.sh {shlex.quote(wheel.name)}", cwd=_HOME)

    @installed.with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        self._run_id, self._exit_code = uuid.uuid4().hex[:8], None
        private = f"/installed-agent/latchwork-{self._run_id}"
        # As files, the instruction meets no shell and the key appears in no command line or log.
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in self._variables().items())
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "instruction").write_text(instruction, encoding="utf-8")
            Path(folder, "variables").write_text("".join(exports), encoding="utf-8")
            await self._upload(environment, Path(folder), private)
        try:
            # `exec_as_agent` would choose an error by searching the output.
            ran = await environment.exec(command=self._run_command(private))
        except asyncio.CancelledError:
            await self._stop(environment, private)
            raise
        self._exit_code = ran.return_code
        if name := error_name(ran.return_code):
            log = await environment.exec(command=f"tail -c 2000 {self._in_logs(_LOG)}")
            output = "".join(filter(None, (ran.stdout, ran.stderr, log.stdout)))
            raise getattr(installed, name)(f"latchwork exited with {ran.return_code}:\n{output}")

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Report the usage and write the trajectory. Both come from the journal, which a timeout leaves."""
        sessions = self._read_sessions()
        context.metadata = {"exit_code": self._exit_code}
        if not sessions:
            return
        _report_usage(list(sessions.values()), context)
        # Of several attempts, the one whose work is in place has the whole run's result.
        folder, outcome = max(
            sessions.items(),
            key=lambda item: (bool(item[1].result(running=False).attempts), item[1].started_at),
        )
        result = outcome.result(running=False)
        context.metadata.update(code=result.code, verified=result.verified, evidence=result.evidence)
        export = self.logs_dir / "export"
        notes = ["there is no patch: the files were in the task's environment"]
        try:
            write_export(ExportSource(folder, False, None, list(result.changed_files), notes, []), export)
            (self.logs_dir / TRAJECTORY).unlink(missing_ok=True)  # The task could have left a link here.
            shutil.copyfile(export / TRAJECTORY, self.logs_dir / TRAJECTORY)
        except (AgentError, OSError) as error:  # The trial can still be graded.
            self.logger.warning("Cannot write latchwork's trajectory: %s", error)

    def _variables(self) -> dict[str, str]:
        """Return the variables that reach the model. No other provider's key is among them."""
        provider = self._parse_model_name_for_connection(self.model_name or "")[0] or ""
        preset = PRESETS.get(provider, Preset())
        connection = self.model_connection
        names = [
            *(() if connection.api_key else preset.key_variables),
            *filter(None, [preset.base_url_variable]),
            *HEADER_VARIABLES.get(preset.sdk or "", {}),
            *_CLOUD_VARIABLES.get(provider, ()),
        ]
        values = {name: self._get_env(name) for name in names}
        values["AGENT_MODEL"] = self.model_name
        values["AGENT_API_KEY"] = connection.api_key
        values["AGENT_BASE_URL"] = connection.execution_base_url
        return {name: value for name, value in values.items() if value}

    def _run_command(self, private: str) -> str:
        sessions = self._in_logs(f"sessions/{self._run_id}")
        flags = f"{shlex.join(_FLAGS)} {self.build_cli_flags()} {self.options.flags}"
        steps = [
            f"echo $$ >{private}/pid",
            f". {private}/variables",
            f"rm {private}/variables",
            # The journal is written straight into Harbor's logs. The snapshots are large, and stay out.
            f"mkdir -p {sessions} {private}/agent",
            f"ln -s {sessions} {private}/agent/sessions",
            f"export XDG_STATE_HOME={private}",
            # With `exec`, no shell remains from whose environment a command could read the key.
            f"exec {_COMMAND} run --prompt-file {private}/instruction {flags}"
            f" </dev/null >{self._in_logs('result.json')} 2>{self._in_logs(_LOG)}",
        ]
        return " && ".join(steps)

    def _in_logs(self, name: str) -> str:
        return shlex.quote(str(self.environment_logs_dir / name))

    async def _upload(self, environment: BaseEnvironment, folder: Path, target: str) -> None:
        """Copy the folder's files to a folder that only the agent's user can open."""
        user = (await self.exec_as_agent(environment, "id -u")).stdout.split()[-1]
        await self.exec_as_root(environment, f"mkdir -p {target} && chmod 700 {target}")
        for path in folder.iterdir():
            await environment.upload_file(path, f"{target}/{path.name}")
        await self.exec_as_root(environment, f"chown -R {shlex.quote(user)} {target}")

    async def _stop(self, environment: BaseEnvironment, private: str) -> None:
        """End the run. Harbor only stops waiting, so it would go on spending and editing during grading."""
        command = (
            f'pid=$(cat {private}/pid) && kill "$pid" || exit 0; '
            f'for _ in $(seq {_STOP_SECONDS}); do sleep 1; kill -0 "$pid" || exit 0; done; kill -9 "$pid"'
        )
        try:
            await environment.exec(command=command, timeout_sec=2 * _STOP_SECONDS)
        except Exception as error:  # Each environment has its own errors, and none may hide the timeout.
            self.logger.warning("Cannot stop latchwork: %s", error)

    def _read_sessions(self) -> dict[Path, SessionOutcome]:
        sessions = {}
        for folder in self.logs_dir.glob(f"sessions/{self._run_id or '*'}/*/"):
            try:
                sessions[folder] = read_outcome(folder)
            except AgentError as error:
                self.logger.warning("Cannot read latchwork's session: %s", error)
        return sessions


def _report_usage(outcomes: list[SessionOutcome], context: AgentContext) -> None:
    by_model: dict[str, Spending] = {}
    for outcome in outcomes:
        for model, spending in outcome.accounts.ledger.session_by_model.items():
            by_model[model] = by_model.get(model, Spending()) + spending
    for name, value in _harbor_usage(sum(by_model.values(), Spending())).items():
        setattr(context, name, value)
    context.model_usage = {model: ModelUsage(**_harbor_usage(part)) for model, part in by_model.items()}


def _harbor_usage(spending: Spending) -> dict[str, Any]:
    """Return the figures as Harbor defines them: the input includes the cached tokens."""
    return {
        "n_input_tokens": spending.usage.prompt_tokens,
        "n_cache_tokens": spending.usage.cache_read_tokens,
        "n_output_tokens": spending.usage.output_tokens,
        "cost_usd": spending.total().cost_usd,
    }
