"""What a turn works with. Every agent in the turn shares it."""

import os
import shutil
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from latchwork.agent.gate import Gate
from latchwork.agent.modes import Mode
from latchwork.checks.bench import Bench
from latchwork.checks.breaker import Breaker
from latchwork.checks.changes import Changes
from latchwork.checks.verdict import Verdict
from latchwork.events import Demands, Emit, Notice
from latchwork.permissions.judge import Permissions
from latchwork.run.order import Order
from latchwork.run.secrets import key_variables
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.tools.base import Tool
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
        session: Session,
        store: Store,
        resources: AsyncExitStack,
    ) -> None:
        self.order = order
        self.mode = mode
        self.session = session
        self.settings = settings = order.config.settings
        self._refusals: set[str] = set()
        # In bytes, so that one result takes at most about a fifth of a small window.
        self._output_limit = max(
            1000, min(_OUTPUT_LIMIT, int((settings.model.context_window or _OUTPUT_LIMIT * 2) * 0.7))
        )
        root, emit = order.root, session.emit

        scratch = Path(tempfile.mkdtemp(prefix="latchwork-"))
        resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        protected = [store.root, *filter(None, [order.config_file])]
        bounds = settings.sandbox
        self.policy = Policy(root, scratch, bounds.mode, bounds.network == "on", bounds.writable, protected)
        self.shell = self.open_shell(self.policy, resources)
        self.permissions = Permissions(settings.permissions.allow, settings.permissions.deny, root)

        self.changes = Changes(Snapshots(root, store.snapshots, session.id), emit)
        breaker = Breaker(settings.tests.max_failures)
        self.bench = Bench(self.shell, demands.checks_in_force, breaker, self.changes, emit)
        kept_back = sorted(withheld(os.environ, bounds.pass_env, key_variables(settings)))
        self.verdict = Verdict(
            root, demands, self.bench, self.changes, session.history, emit, settings.tests, kept_back
        )

    def open_shell(self, policy: Policy, resources: AsyncExitStack) -> Shell:
        bounds = self.settings.sandbox
        sandbox = open_sandbox(policy, bounds.backend)
        resources.callback(sandbox.close)
        shell = Shell(
            policy.root,
            policy.scratch,
            environment=user_environment(
                self.order.root, os.environ, bounds.pass_env, key_variables(self.settings)
            ),
            output_limit=self._output_limit,
            marker=self.session.id,
            sandbox=sandbox,
            on_refusal=self._tell_refusal,
        )
        resources.push_async_callback(shell.aclose)
        return shell

    def work_tools(self) -> list[Tool[Any]]:
        files = Files(self.policy.root, self._output_limit, policy=self.policy, on_refusal=self._tell_refusal)
        timeout = self.settings.limits.command_timeout
        return [
            ReadFile(files),
            WriteFile(files),
            EditFile(files),
            Search(files, self.permissions.hides),
            RunCommand(self.shell, self.bench, timeout),
            RunTests(self.bench, timeout),
        ]

    def gate(self, emit: Emit) -> Gate:
        ask = self.settings.permissions.ask
        return Gate(
            self.permissions,
            self.session.masker,
            emit,
            ask=ask,
            prompter=self.order.prompter if self.mode.may_ask else None,
        )

    def _tell_refusal(self, note: str) -> None:
        if note not in self._refusals:
            self._refusals.add(note)
            self.session.emit(Notice(note))
