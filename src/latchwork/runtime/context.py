"""Set up what every agent of a turn shares: the workspace and the services around it."""

import os
import shutil
import tempfile
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from latchwork.agent.instructions import ProjectInstructions, standing_instructions
from latchwork.config.settings import Settings
from latchwork.core.events import NoticeEvent, Requirements
from latchwork.core.modes import Mode, mode_named
from latchwork.core.prompter import Prompter
from latchwork.permissions.policy import Permissions
from latchwork.runtime.request import TurnRequest
from latchwork.runtime.secrets import key_variables
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.verification.breaker import Breaker
from latchwork.verification.check_runner import CheckRunner
from latchwork.verification.verifier import Verifier
from latchwork.workspace.files.access import Files
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell.environment import user_environment, withheld
from latchwork.workspace.shell.shell import Shell
from latchwork.workspace.snapshots.snapshots import Snapshots
from latchwork.workspace.snapshots.tracker import ChangeTracker
from latchwork.workspace.workspace import Workspace, WorkspaceSettings

if TYPE_CHECKING:
    from latchwork.extensions.hooks import Hooks

_HOOK_OUTPUT_LIMIT = 8000


@dataclass(frozen=True)
class TurnContext:
    """The parts of a turn that the main agent, its subagents and the reviewers have in common."""

    request: TurnRequest
    session: Session
    requirements: Requirements  # Unlike the request's, these include the detected check.
    workspace: Workspace
    permissions: Permissions
    prompter: Prompter | None
    changes: ChangeTracker
    check_runner: CheckRunner
    verifier: Verifier
    hooks: "Hooks | None"
    skills: str
    instructions: ProjectInstructions
    standing_instructions: str

    @property
    def settings(self) -> Settings:
        return self.request.config.settings

    @property
    def mode(self) -> Mode:
        return self.request.mode


def open_context(
    request: TurnRequest,
    session: Session,
    store: Store,
    requirements: Requirements,
    skills: str,
    instructions: ProjectInstructions,
    prompter: Prompter | None,
    resources: AsyncExitStack,
) -> TurnContext:
    """Set up the workspace and the services around it. Closing `resources` releases them."""
    settings, root = request.config.settings, request.root
    workspace = open_workspace(request, session, store, resources)
    changes = ChangeTracker(workspace.snapshots, session.emit, session.history)
    check_runner = CheckRunner(
        workspace.shell,
        session,
        changes,
        Breaker(settings.tests.max_failures, latched=session.history.breaker_latched),
        requirements,
        allow_known_failures=settings.tests.allow_known_failures and not request.mode.read_only,
        reports=settings.tests.reports,
        baseline_runs=request.baseline_runs,
    )
    withheld_variables = sorted(withheld(os.environ, settings.sandbox.pass_env, key_variables(settings)))
    verifier = Verifier(
        workspace, session, requirements, settings.tests, check_runner, changes, withheld_variables
    )
    return TurnContext(
        request=request,
        session=session,
        requirements=requirements,
        workspace=workspace,
        permissions=Permissions(settings.permissions.allow, settings.permissions.deny, root),
        prompter=prompter if request.mode.may_ask else None,
        changes=changes,
        check_runner=check_runner,
        verifier=verifier,
        hooks=_open_hooks(settings, session, requirements, workspace, changes, resources),
        skills=skills,
        instructions=instructions,
        standing_instructions=standing_instructions(session.emit),
    )


def open_instructions(request: TurnRequest, session: Session, store: Store) -> ProjectInstructions:
    """Return the reader of the project's instruction files, which works even if no sandbox can be opened."""
    settings, root = request.config.settings, request.root

    @cache
    def guards() -> tuple[Permissions, Files]:
        policy = sandbox_policy(root, Path(tempfile.gettempdir()), settings, store, request.config_file)
        return Permissions((), settings.permissions.deny, root), Files(root, policy=policy)

    def may_read(path: Path) -> bool:
        permissions, files = guards()
        return permissions.decide("read_file", {"path": str(path)}).kind != "deny" and files.may_read(path)

    return ProjectInstructions(root, may_read, session.emit)


def sandbox_policy(
    root: Path, scratch: Path, settings: Settings, store: Store, config_file: Path | None
) -> Policy:
    """Return what commands and file tools may do under these settings. `agent doctor` tries the same."""
    sandbox, mode = settings.sandbox, mode_named(settings.mode)
    protected = [store.root]
    if config_file:
        protected.append(config_file)
    return Policy(
        root,
        scratch,
        "read-only" if mode.read_only and sandbox.mode != "off" else sandbox.mode,
        sandbox.network == "on",
        sandbox.writable,
        protected,
        read_only_mode=mode.name if mode.read_only else "",
    )


def command_environment(root: Path, settings: Settings) -> dict[str, str]:
    """Return the variables that commands get, which leave out the keys and other secrets."""
    return user_environment(root, os.environ, settings.sandbox.pass_env, key_variables(settings))


def open_workspace(
    request: TurnRequest, session: Session, store: Store, resources: AsyncExitStack
) -> Workspace:
    """Return the turn's workspace, with a new scratch folder. Closing `resources` releases it."""
    settings, root = request.config.settings, request.root
    scratch = Path(tempfile.mkdtemp(prefix="latchwork-"))
    resources.callback(shutil.rmtree, scratch, ignore_errors=True)

    @cache
    def report_once(refusal: str) -> None:
        session.emit(NoticeEvent(refusal))

    return Workspace(
        sandbox_policy(root, scratch, settings, store, request.config_file),
        Snapshots(root, store.snapshots, session.id),
        WorkspaceSettings(
            backend=settings.sandbox.backend,
            environment=command_environment(root, settings),
            output_limit=request.models.main.output_limit,
            marker=session.marker,
            on_refusal=report_once,
        ),
        resources,
    )


def _open_hooks(
    settings: Settings,
    session: Session,
    requirements: Requirements,
    workspace: Workspace,
    changes: ChangeTracker,
    resources: AsyncExitStack,
) -> "Hooks | None":
    if not any(vars(settings.hooks).values()):
        return None
    from latchwork.extensions.hooks import Hooks

    # The hooks are the user's own commands, so they run outside the sandbox.
    shell = Shell(
        workspace.root,
        workspace.policy.scratch,
        environment=workspace.settings.environment,
        output_limit=_HOOK_OUTPUT_LIMIT,
        marker=session.marker,
    )
    resources.push_async_callback(shell.aclose)
    return Hooks(settings.hooks, shell, session, changes, watch=requirements.require_changes)
