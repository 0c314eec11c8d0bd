"""Run one turn, from its first record to its result."""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from latchwork.agent import prompts
from latchwork.agent.folder_instructions import FolderInstructions
from latchwork.agent.modes import GoalHandler, ModeHandler
from latchwork.core.errors import AgentError, ExitReason, SessionStep, resume_step
from latchwork.core.events import (
    PLAN_TOPIC,
    NoticeEvent,
    ProgressEvent,
    ReminderEvent,
    Requirements,
    SetupEvent,
    TurnStartEvent,
    UserPromptEvent,
)
from latchwork.core.modes import mode_named
from latchwork.core.prompter import Prompter
from latchwork.core.result import Result, with_error
from latchwork.providers.factory import import_client
from latchwork.runtime.context import (
    TurnContext,
    command_environment,
    open_context,
    open_instructions,
    open_workspace,
)
from latchwork.runtime.main_agent import run_main_agent
from latchwork.runtime.request import TurnRequest, no_judge
from latchwork.runtime.toolset import find_skills, start_external_tools
from latchwork.session.conversation import cancel_pending_calls
from latchwork.session.session import Session
from latchwork.session.store import Store, set_workspace
from latchwork.utils.format import pluralize
from latchwork.utils.text import clean
from latchwork.verification.requirements import require_programs, resolve_requirements
from latchwork.verification.setup import run_setup
from latchwork.verification.tampering.recovery import recover
from latchwork.workspace.files.listing import try_list_files
from latchwork.workspace.lock import WorkspaceLock
from latchwork.workspace.repository import head_commit
from latchwork.workspace.shell.processes import end_survivors
from latchwork.workspace.snapshots.snapshots import Change, Snapshots, Versions

_LAST_SNAPSHOT_TIMEOUT = 30


class TurnEnding(NamedTuple):
    """A turn's result, and what a run with several attempts needs to know besides."""

    result: Result
    error: AgentError | None
    failing_tests: int | None


class Turn:
    """The phases of a turn. Only `run` can be cancelled, and the others work on as much as it has set up."""

    def __init__(
        self,
        request: TurnRequest,
        session: Session,
        store: Store,
        prompter: Prompter | None,
        lock: WorkspaceLock,
        resources: AsyncExitStack,
    ) -> None:
        self._lock = lock
        self._request = request
        self._session = session
        self._store = store
        self._prompter = prompter
        self._resources = resources
        self._mode_handler = _mode_handler(request, session)
        self._context: TurnContext | None = None
        self._changes: list[Change] = []
        self._work: list[Change] = []  # These are the changes less what only the check wrote.

    async def run(self) -> None:
        """Set the turn up and run the main agent. Every ending but success is raised."""
        if not self._request.mode.read_only:
            await self._lock.acquire(self._session.emit)
        await _recover_session(self._request.root, self._session, self._store)
        context = await self._begin()
        if self._request.attempts:
            await self._prepare_attempt(context)
        await self._call_start_hooks(context)
        if not context.mode.read_only:
            await require_programs(context.requirements, context.workspace.shell, self._session.emit)
            await context.verifier.prepare()
            briefing = context.verifier.briefing()
            if briefing:
                self._session.emit(ReminderEvent(briefing, topic="known failures"))
        external_tools = await start_external_tools(context, self._resources)
        await run_main_agent(context, self._mode_handler, external_tools)

    async def wind_down(self, error: AgentError | None) -> None:
        """End the background commands, answer the open calls and take the last snapshot."""
        self._mode_handler.end(error)
        if self._context is None:
            return
        await self._context.workspace.shell.stop_background()
        if error:
            self._context.changes.journal_spans()
            why = f"the turn ended ({error.cause})"
            cancel_pending_calls(self._session.conversation, why, self._session.emit)
        try:
            async with asyncio.timeout(_LAST_SNAPSHOT_TIMEOUT):
                self._changes, self._work = await self._context.changes.end()
                await self._context.verifier.record_final_edits(self._changes)
        except TimeoutError:
            raise AgentError(ExitReason.SESSION, "the workspace's last snapshot took too long") from None

    def result(self, error: AgentError | None) -> Result:
        """Return the result of a turn that succeeded, or that this error ended."""
        session = self._session
        result = Result(
            session=None if self._store.private else session.id,
            model=self._request.models.main.in_use.name,
            duration_s=round(time.monotonic() - self._request.started, 2),
            workspace=str(self._request.root),
            base_commit=session.history.base_commit,
        )
        if self._context:
            awaits_approval = error is not None and error.reason.status == "pending"
            usage, usage_by_model = session.ledger.turn_usage()
            result = replace(
                self._context.verifier.add_to_result(result, self._changes),
                answer=session.plan.text if awaits_approval else session.conversation.last_text,
                iterations=session.conversation.iterations,
                usage=usage,
                usage_by_model=usage_by_model,
                changed_files=tuple(change.path for change in self._work),
                denied_calls=tuple(session.history.denied),
            )
        if error is None:
            return result
        return with_error(result, self._with_advice(error), self._request.resume_flags)

    def failing_tests(self) -> int | None:
        """Return how many tests fail on the final files, if that is known."""
        snapshot = self._session.history.snapshot
        if self._context is None or snapshot is None:
            return None
        return self._context.verifier.failing_tests(snapshot.tree)

    async def commit(self, result: Result) -> Result:
        """Commit the work of a completed turn if that was asked for, and add the commit to its result."""
        request = self._request
        if not request.commit or request.mode.read_only:
            return result
        from latchwork.runtime.commit import commit_work

        commit = await commit_work(self._session, self._store, request.root, request.branch, result)
        return replace(result, commit=commit)

    @property
    def has_hooks(self) -> bool:
        return bool(self._context and self._context.hooks)

    async def call_end_hooks(self, result: Result) -> None:
        """Run the `turn_end` hooks, which cannot change the result."""
        if self._context and self._context.hooks:
            await self._context.hooks.fire("turn_end", {"result": result})

    def _with_advice(self, error: AgentError) -> AgentError:
        """Return the error with what the turn leaves behind, and with the ways to go on from there."""
        cause = error.cause
        steps = [*error.next_steps, *self._mode_handler.next_steps(error)]
        if error.reason.retryable or error.reason.status == "cancelled":
            steps.append(resume_step())
        if self._work:
            cause += f"; {pluralize(len(self._work), 'file')} changed and kept"
        if self._changes:
            steps.append(SessionStep("undo"))
        return AgentError(error.reason, cause, steps, error.meta)

    async def _begin(self) -> TurnContext:
        """Run the user's set-up and start the turn. The set-up goes first, as it may decide the check."""
        setup = None
        try:
            setup = await self._run_setup()
        finally:
            # The turn is journalled even if the set-up fails, so that the session can be resumed.
            context = await self._start(setup)
        return context

    async def _prepare_attempt(self, context: TurnContext) -> None:
        """Make sure that the attempt can be judged, and later taken out of the workspace."""
        from latchwork.session.set_aside import AttemptFiles

        if self._request.attempts > self._session.attempts.made and not context.requirements.checks:
            raise no_judge("none was detected")
        await context.changes.baseline()
        await AttemptFiles(self._request.root, self._session, context.workspace.snapshots).note_ignored()

    async def _run_setup(self) -> SetupEvent | None:
        """Run the set-up command, unless the mode is read-only or an earlier turn ran it here."""
        request, session = self._request, self._session
        command = request.config.settings.tests.setup
        if command is None or request.mode.read_only:
            return None
        if session.history.setup == (session.masker.mask(clean(command)), clean(str(request.root))):
            return None
        session.emit(ProgressEvent(f"running {command}"))
        # It has a shell of its own, because a virtualenv that it makes changes the next one's PATH.
        async with AsyncExitStack() as resources:
            return await run_setup(command, open_workspace(request, session, self._store, resources).shell)

    async def _start(self, setup: SetupEvent | None) -> TurnContext:
        """Journal the turn's start, open the workspace, and journal the instruction."""
        request, session = self._request, self._session
        previous = session.history.turn
        skills = find_skills(request.root, session.emit)
        instructions = open_instructions(request, session, self._store)
        guidance = list(filter(None, [*instructions.for_root(request.root), skills]))
        is_first = not session.conversation.messages
        listing = await try_list_files(request.root) if is_first else None
        search_path = command_environment(request.root, request.config.settings)["PATH"]
        requirements = await resolve_requirements(
            request.root, request.requirements, previous.demands if previous else None, search_path, listing
        )
        preamble = []
        if is_first:
            preamble = await prompts.project_context(request.root, listing, guidance)
        has_new_rules = (
            is_first
            or previous is None
            or previous.demands != requirements
            or mode_named(previous.mode) != request.mode
        )
        has_moved = previous is not None and previous.workspace != clean(str(request.root))

        base_commit = session.history.base_commit or await head_commit(request.root)
        self._journal_start(previous, requirements, base_commit)
        if setup:
            session.emit(setup)
        if not is_first:
            if reminder := prompts.changed_guidance(session, guidance):
                session.emit(reminder)
            FolderInstructions(instructions, request.root, session).refresh()
        try:
            context = self._context = open_context(
                request,
                session,
                self._store,
                requirements,
                skills,
                instructions,
                self._prompter,
                self._resources,
            )
            import_client(request.models.main.config)  # Meanwhile the sandbox gets ready for commands.
            if has_new_rules or has_moved:
                workspace = context.workspace
                preamble.append(
                    await prompts.describe_surroundings(request.root, workspace.policy, workspace.shell)
                )
            # This comes last, so that it overlaps the first request and does not delay it.
            context.changes.begin(session.history.snapshot, self._imported_originals())
        finally:
            # The instruction is journalled even without a workspace, so that the session can be resumed.
            if has_new_rules and not request.mode.ends_with_plan:
                preamble.append(prompts.describe_requirements(requirements, read_only=request.mode.read_only))
            if is_first and (request.attempts or request.commit):
                preamble.append(prompts.DO_NOT_COMMIT)
            if is_first:
                preamble += [session.attempts.briefing, "The task:"]
            self._journal_instruction(previous, "\n\n".join(filter(None, preamble)))
        return context

    def _journal_start(
        self, previous: TurnStartEvent | None, requirements: Requirements, base_commit: str | None
    ) -> None:
        request, session = self._request, self._session
        session.emit(
            TurnStartEvent(
                session=session.id,
                number=previous.number + 1 if previous else 1,
                workspace=str(request.root),
                model=request.models.main.name,
                mode=request.mode.name,
                demands=requirements,
                config=request.config.remembered(request.models.usual.name),
                base_commit=base_commit,
                commit=request.commit,
                branch=request.branch,
                attempt=session.attempts.number,
                max_attempts=request.attempts or 1,
            )
        )
        for event in request.initial_events:
            session.emit(event)

    def _journal_instruction(self, previous: TurnStartEvent | None, preamble: str) -> None:
        request, session = self._request, self._session
        plan_decision = prompts.describe_plan_decision(request.initial_events, session.plan.briefing)
        prompt = request.prompt or _default_prompt(session, has_plan_decision=plan_decision is not None)
        if prompt or preamble:
            session.emit(UserPromptEvent(prompt or "", preamble, request.images))
        self._mode_handler.begin(mode_named(previous.mode) if previous else None)
        if plan_decision:
            session.emit(ReminderEvent(plan_decision, topic=PLAN_TOPIC))

    def _imported_originals(self) -> Versions | None:
        """Return the original files of an imported session, from which its baseline is rebuilt."""
        if not self._session.history.needs_baseline:
            return None
        from latchwork.session.changes import read_originals

        return read_originals(self._session.folder)

    async def _call_start_hooks(self, context: TurnContext) -> None:
        if context.hooks is None:
            return
        await context.changes.baseline()
        details = {"mode": context.mode.name, "prompt": self._request.prompt}
        objection = await context.hooks.fire("turn_start", details)
        if objection:
            self._session.emit(
                ReminderEvent(f"The user's hook stopped that turn before it began: {objection}")
            )
            cause = f"a turn_start hook blocked the turn: {objection}"
            raise AgentError(ExitReason.EXTENSION, cause, meta={"hook": "turn_start"})


def _mode_handler(request: TurnRequest, session: Session) -> ModeHandler:
    """Return the handler for the turn's mode."""
    if request.mode.has_objective:
        return GoalHandler(request.mode, session, request.prompt, request.objective)
    if request.mode.ends_with_plan:
        from latchwork.planning.mode import PlanHandler

        return PlanHandler(request.mode, session)
    return ModeHandler(request.mode, session)


def _default_prompt(session: Session, *, has_plan_decision: bool) -> str | None:
    """Return what the model is told in place of a prompt that the user did not give, if it needs anything."""
    if has_plan_decision:
        return None if session.conversation.messages else prompts.SEE_THE_PLAN
    if session.plan.state in ("proposed", "rejected"):
        return None
    return prompts.CARRY_ON


async def _recover_session(root: Path, session: Session, store: Store) -> None:
    """Repair what a killed turn left behind, and follow a workspace that has moved."""
    history = session.history
    # An export of a run that is still alive has no result either.
    if history.turn and history.result is None and not history.imported:
        survivors = await end_survivors(session.marker)
        if survivors:
            note = f"the last turn was killed; {survivors} of its processes lived on, and were ended"
            session.emit(NoticeEvent(note))
    await follow_workspace(root, session, store)
    restored = await recover(root, store.locks)
    if restored:
        session.emit(NoticeEvent(restored))
    session.answer_open_calls(ExitReason.INTERRUPTED.code)


async def follow_workspace(root: Path, session: Session, store: Store) -> None:
    """If the session's workspace has moved to `root`, fetch its snapshots and list the session there."""
    previous = session.history.workspace
    if previous != clean(str(root)):
        await Snapshots(root, store.snapshots, session.id).migrate_from(Path(previous))
        set_workspace(session.folder, root)
