"""What a turn works with. Every agent in the turn shares it."""

import os
import shutil
import tempfile
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from latchwork.agent.gate import Gate
from latchwork.agent.modes import Mode
from latchwork.agent.prompt import system_prompt
from latchwork.checks.bench import Bench
from latchwork.checks.breaker import Breaker
from latchwork.checks.changes import Changes
from latchwork.checks.verdict import Verdict
from latchwork.events import Demands, Emit, Notice
from latchwork.permissions.judge import Permissions
from latchwork.run import extending
from latchwork.run.order import Order
from latchwork.run.secrets import key_variables
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.tools.base import Tool, Toolbox
from latchwork.tools.edit_file import EditFile
from latchwork.tools.read_file import ReadFile
from latchwork.tools.run_command import RunCommand
from latchwork.tools.run_tests import RunTests
from latchwork.tools.search import Search
from latchwork.tools.write_file import WriteFile
from latchwork.workspace.environment import user_environment, withheld
from latchwork.workspace.files import Files
from latchwork.workspace.sandbox.choose import open_sandbox
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell import Shell
from latchwork.workspace.snapshots import Snapshots

_OUTPUT_LIMIT = 30_000


class Site:
    def __init__(
        self,
        order: Order,
        mode: Mode,
        demands: Demands,
        skills: str,
        session: Session,
        store: Store,
        resources: AsyncExitStack,
    ) -> None:
        self.order = order
        self.mode = mode
        self.demands = demands
        self.skills = skills
        self.session = session
        self.settings = settings = order.config.settings
        self._refusals: set[str] = set()
        # In bytes, so that one result takes at most about a fifth of a small window.
        self.output_limit = max(
            1000, min(_OUTPUT_LIMIT, int((settings.model.context_window or _OUTPUT_LIMIT * 2) * 0.7))
        )
        root, emit = order.root, session.emit

        scratch = Path(tempfile.mkdtemp(prefix="latchwork-"))
        resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        protected = [store.root, *filter(None, [order.config_file])]
        bounds = settings.sandbox
        confinement = "read-only" if mode.read_only and bounds.mode != "off" else bounds.mode
        self.policy = Policy(
            root,
            scratch,
            confinement,
            bounds.network == "on",
            bounds.writable,
            protected,
            read_only_mode=mode.name if mode.read_only else "",
        )
        self.environment = user_environment(root, os.environ, bounds.pass_env, key_variables(settings))
        self.shell = self.open_shell(self.policy, resources)
        self.system_prompt = system_prompt(emit)
        self.permissions = Permissions(settings.permissions.allow, settings.permissions.deny, root)

        self.changes = Changes(Snapshots(root, store.snapshots, session.id), emit)
        breaker = Breaker(settings.tests.max_failures)
        self.bench = Bench(self.shell, demands.checks_in_force, breaker, self.changes, emit)
        kept_back = sorted(withheld(os.environ, bounds.pass_env, key_variables(settings)))
        self.verdict = Verdict(
            root, demands, self.bench, self.changes, session.history, emit, settings.tests, kept_back
        )
        self.hooks = extending.hooks(self, resources)
        self.outside_tools = Toolbox([])  # filled once their servers have started

    def open_shell(self, policy: Policy, resources: AsyncExitStack) -> Shell:
        bounds = self.settings.sandbox
        sandbox = open_sandbox(policy, bounds.backend)
        resources.callback(sandbox.close)
        shell = Shell(
            policy.root,
            policy.scratch,
            environment=self.environment,
            output_limit=self.output_limit,
            marker=self.session.id,
            sandbox=sandbox,
            on_refusal=self._tell_refusal,
        )
        resources.push_async_callback(shell.aclose)
        return shell

    def work_tools(self, root: Path | None = None, resources: AsyncExitStack | None = None) -> Toolbox:
        """The main agent's or, given a root and what closes them, a fresh set for a child."""
        policy, shell = self.policy, self.shell
        if root and resources:
            policy = policy.narrowed_to(root)
            shell = self.open_shell(policy, resources)
        # Without a sandbox for its commands, a child's file tools still keep to its root.
        bounds = (
            replace(policy, mode="workspace")
            if policy.mode == "off" and policy.root != self.order.root
            else policy
        )
        files = Files(policy.root, self.output_limit, policy=bounds, on_refusal=self._tell_refusal)
        timeout = self.settings.limits.command_timeout
        changing: list[Tool[Any]] = [WriteFile(files), EditFile(files)]
        running: list[Tool[Any]] = [
            RunCommand(shell, self.bench, timeout),
            RunTests(shell, self.bench, timeout),
        ]
        toolbox = Toolbox([ReadFile(files), *changing, Search(files, self.permissions.hides), *running])
        toolbox += self.outside_tools.offered
        toolbox.withheld |= self.outside_tools.withheld
        toolbox.forbidden |= self.outside_tools.forbidden
        if not self.mode.read_only:
            return toolbox
        forbids = f"AGENT_E_READ_ONLY: {self.mode.name} mode forbids"
        reasons = {tool.name: f"{forbids} changes." for tool in changing}
        if policy.mode == "off":
            reasons |= {tool.name: f"{forbids} commands while the sandbox is off." for tool in running}
        return toolbox.forbidding(reasons)

    def gate(self, agent: str, root: Path, emit: Emit) -> Gate:
        return Gate(
            self.permissions,
            self.order.root,
            root,
            agent,
            self.session.masker,
            emit,
            ask=self.settings.permissions.ask,
            prompter=self.order.prompter if self.mode.may_ask else None,
            hooks=self.hooks,
        )

    def _tell_refusal(self, note: str) -> None:
        if note not in self._refusals:
            self._refusals.add(note)
            self.session.emit(Notice(note))
