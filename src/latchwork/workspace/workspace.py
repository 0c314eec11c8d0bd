"""Assemble the parts of one directory that an agent works in."""

from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from latchwork.workspace.files.access import Files
from latchwork.workspace.sandbox import Backend, open_sandbox
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.snapshots import Snapshots


@dataclass(frozen=True)
class WorkspaceSettings:
    """What a workspace and the narrower ones of its subagents have in common."""

    backend: Backend
    environment: Mapping[str, str]
    output_limit: int
    marker: str  # It marks every process, so that a later run can end those that a crash left.
    on_refusal: Callable[[str], object]


class Workspace:
    """A root with its sandbox policy, shell, files and snapshots. Closing `resources` ends its processes."""

    def __init__(
        self,
        policy: Policy,
        snapshots: Snapshots,
        settings: WorkspaceSettings,
        resources: AsyncExitStack,
        file_policy: Policy | None = None,
    ) -> None:
        self.root = policy.root
        self.policy = policy
        self.snapshots = snapshots
        self.settings = settings
        sandbox = open_sandbox(policy, settings.backend)
        resources.callback(sandbox.close)
        if sandbox.notice:
            settings.on_refusal(sandbox.notice)
        self.shell = Shell(
            policy.root,
            policy.scratch,
            environment=settings.environment,
            output_limit=settings.output_limit,
            marker=settings.marker,
            sandbox=sandbox,
            on_refusal=settings.on_refusal,
        )
        resources.push_async_callback(self.shell.aclose)
        self.files = Files(policy.root, settings.output_limit, file_policy or policy, settings.on_refusal)

    def narrowed_to(self, root: Path, resources: AsyncExitStack) -> "Workspace":
        """Return a workspace for a subagent, with its own shell, that can write only below `root`."""
        policy = self.policy.narrowed_to(root)
        file_policy = None
        if policy.mode == "off" and policy.root != self.root:
            # Commands cannot be confined without a sandbox, but the file tools still can.
            file_policy = replace(policy, mode="workspace")
        return Workspace(policy, self.snapshots, self.settings, resources, file_policy)
