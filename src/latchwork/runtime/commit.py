"""Commit the work of a completed turn, for `--commit` and `--branch`."""

import asyncio
import json
import os
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from latchwork.core.errors import AgentError, ExitReason, resume_step
from latchwork.core.events import NoticeEvent
from latchwork.core.result import Result
from latchwork.runtime.commit_message import commit_message
from latchwork.session.changes import read_changes
from latchwork.session.commit_plan import CommitPlan, CommitPlanner
from latchwork.session.journal import read_journal
from latchwork.session.session import Session
from latchwork.session.store import Store
from latchwork.utils.atomic import replace_file
from latchwork.utils.format import join_limited, pluralize
from latchwork.utils.paths import repository_top
from latchwork.utils.text import parse_json
from latchwork.workspace.files.git import GitError
from latchwork.workspace.lock import WorkspaceLock
from latchwork.workspace.repository import BRANCHES, Repository, is_branch_name, open_repository
from latchwork.workspace.staging import open_staging

# This file is not exported, so an imported session has no claim to any branch.
_RECORDS = "commits.json"
_UPDATE_TIMEOUT = 20


@dataclass(frozen=True)
class _Record:
    """A commit of the session's. It is saved before a branch moves, so it counts only if a branch has it."""

    commit: str
    branch: str | None
    position: int  # The commit has the changes of the snapshots up to this place in the journal.


@dataclass(frozen=True)
class _Target:
    """Where the next commit goes."""

    repository: Repository
    branch: str | None  # This is None for a detached HEAD.
    tip: str | None  # Where the branch that `--branch` names is, if it exists.
    parent: str | None
    moves_head: bool
    follows_head: bool
    previous: _Record | None  # The session's latest commit among the parent and its ancestors.


async def require_committable(root: Path, branch: str | None, session: Session | None) -> None:
    """Raise if something is already known to stop a commit to `branch`, or to the current branch."""
    if branch is not None and not await is_branch_name(branch):
        raise AgentError(ExitReason.USAGE, f"--branch takes a name that git accepts, not {branch!r}")
    with _coded_errors():
        await _find_target(root, branch, _read_records(session))


async def commit_work(
    session: Session, store: Store, root: Path, branch: str | None, result: Result
) -> str | None:
    """Commit the session's changes that the branch lacks. Return the commit, or None if there are none."""
    # Runs in different folders of one repository share its index and its branches, so they take turns.
    with closing(WorkspaceLock((repository_top(root) or root) / ".git", store.locks)) as lock:
        await lock.acquire(lambda _notice: None)
        return await _commit(session, store, root, branch, result)


async def _commit(
    session: Session, store: Store, root: Path, branch: str | None, result: Result
) -> str | None:
    changes = read_changes(session.folder, store, root)
    with _coded_errors():
        records = _read_records(session)
        target = await _find_target(root, branch, records)
        repository, previous = target.repository, target.previous
        turns = [turn for turn in changes.turns if previous is None or turn.position > previous.position]
        if not turns:
            return _without_new_commit(session, target, [])
        async with open_staging(repository, changes.snapshots, target.parent, keep_objects=True) as staging:
            planner = CommitPlanner(changes, repository, staging)
            plan = await planner.plan(turns, moves_head=target.moves_head, follows_head=target.follows_head)
            if not plan.files:
                return _without_new_commit(session, target, plan.notes)
            message = commit_message(session.masker.mask(result.answer), session.id, result.evidence)
            commit = await repository.write_commit(
                await staging.write_tree(plan.files), target.parent, message
            )
            uncommitted = await planner.uncommitted(commit) if result.checks else []
        records.append(_Record(commit, branch, turns[-1].position))
        replace_file(session.folder / _RECORDS, json.dumps([asdict(record) for record in records]).encode())
        await _run_to_the_end(_publish(target, plan, commit, f"commit: agent session {session.id}"))

    notes = [f"committed {pluralize(len(plan.files), 'file')} as {_describe(commit, target)}", *plan.notes]
    if uncommitted:
        notes.append(
            f"the check ran with uncommitted work of yours that the commit lacks: {join_limited(uncommitted)}"
        )
    for note in notes:
        session.emit(NoticeEvent(note))
    return commit


async def _find_target(root: Path, branch: str | None, records: list[_Record]) -> _Target:
    """Return where the commit goes, or raise if it cannot be made."""
    repository = await open_repository(root)
    if repository is None:
        raise _conflict(
            f"{root} is not in a git repository", "run git init, or leave out --commit and --branch"
        )
    if not os.access(objects := await repository.git_path("objects"), os.W_OK):
        raise _conflict(f"{objects} cannot be written", "run as a user who can write to the repository")
    if repository.prefix and await repository.ignored(["."]):
        raise _conflict(f"the repository at {repository.top} ignores {root}", "run git init in the workspace")

    current = await repository.current_branch()
    tip = await repository.resolve(BRANCHES + branch) if branch else None
    head = await repository.resolve("HEAD")
    parent = tip or head
    own = [record for record in records if parent and await repository.contains(parent, record.commit)]
    if branch:
        is_own = tip is not None and any(record.branch == branch for record in own)
        await _require_usable_branch(repository, branch, current, is_own=is_own)
    moves_head = branch is None or branch == current
    if moves_head and (operation := await repository.unfinished_operation()):
        raise _conflict(f"{operation} is in progress", "finish or abort it, or use --branch NAME")
    name = branch or current
    for file in (*(("index", "HEAD") if moves_head else ()), *([BRANCHES + name] if name else ())):
        if lock := await repository.lasting_lock(file):
            raise _conflict(
                f"{lock} exists", "let the other git command end, or remove the file if none runs"
            )
    return _Target(repository, name, tip, parent, moves_head, parent == head, own[-1] if own else None)


async def _require_usable_branch(
    repository: Repository, branch: str, current: str | None, *, is_own: bool
) -> None:
    """Raise unless the branch can be created, or is one that the session made and may add to."""
    branches = await repository.branches()
    step = "give --branch another name"
    if is_own:
        if branches.get(branch) and branch != current:
            raise _conflict(f"the branch {branch} is checked out in another work tree", step)
        return
    for other in filter(None, (*branches, current)):
        if other == branch:
            raise _conflict(f"the branch {branch} exists", step)
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise _conflict(f"git cannot have both the branch {other} and a branch {branch}", step)


async def _publish(target: _Target, plan: CommitPlan, commit: str, reason: str) -> None:
    """Update the index and then the branch. If the branch cannot move, put the index back."""
    repository = target.repository
    if not target.moves_head:
        await repository.move(target.branch, target.tip, commit, reason)
        return
    await repository.stage(plan.index)
    kept = {path: file for path, file in plan.staged.items() if plan.index[path]}
    try:
        await repository.move(None, target.parent, commit, reason)
    except GitError:
        kept = plan.staged
        await repository.stage({path: kept[path].entry if path in kept else None for path in plan.index})
        raise
    finally:
        with suppress(GitError):  # The commit does not depend on this.
            await repository.refresh(kept)


async def _run_to_the_end(work: Coroutine[Any, Any, None]) -> None:
    """Finish the work even if the turn is stopped, so that no lock is left and the commit is reported."""
    task = asyncio.create_task(asyncio.wait_for(work, _UPDATE_TIMEOUT))
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    try:
        task.result()
    except TimeoutError:
        raise GitError(f"git did not move the branch within {_UPDATE_TIMEOUT} s") from None


def _without_new_commit(session: Session, target: _Target, notes: list[str]) -> str | None:
    """Say that there is nothing to commit. Return the commit of a killed turn, if no result has named it."""
    commit = target.previous.commit if target.previous else None
    results = (event for event, _ in read_journal(session.folder) if isinstance(event, Result))
    if commit and all(result.commit != commit for result in results):
        line = f"the changes were already committed as {_describe(commit, target)}"
    else:
        commit, line = None, "no commit was made, as there are no changes to commit"
    for note in (line, *notes):
        session.emit(NoticeEvent(note))
    return commit


def _describe(commit: str, target: _Target) -> str:
    return f"{commit[:12]} on {target.branch or 'the detached HEAD'}"


def _read_records(session: Session | None) -> list[_Record]:
    if session is None or not (session.folder / _RECORDS).exists():
        return []
    try:
        return [_Record(**record) for record in parse_json((session.folder / _RECORDS).read_bytes())]
    except (ValueError, TypeError):
        raise AgentError(ExitReason.SESSION, f"{session.folder / _RECORDS} is damaged") from None


def _conflict(reason: str, step: str) -> AgentError:
    return AgentError(ExitReason.CONFLICT, f"the commit cannot be made: {reason}", [step])


@contextmanager
def _coded_errors() -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        steps = [resume_step(lead="put that right, then")]
        raise AgentError(ExitReason.CONFLICT, f"the commit cannot be made: {error}", steps) from error
