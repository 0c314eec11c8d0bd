"""`agent diff` and `agent undo`."""

import asyncio
import shlex
from contextlib import closing
from pathlib import Path

from latchwork.checks.swap import recover
from latchwork.cli.invocation import Invocation
from latchwork.cli.lines import note, say
from latchwork.errors import AgentError, Ending
from latchwork.events import Undone
from latchwork.export.importing import exported_folder
from latchwork.export.manifest import PATCH, read_manifest
from latchwork.session.patch import Patch, make_patch
from latchwork.session.session import Session
from latchwork.session.store import Store, open_store
from latchwork.session.undo import Plan, plan_undo, save_edits
from latchwork.session.work import Work, read_work
from latchwork.text import printable
from latchwork.wording import counted, listed

_MOST_NAMED = 20


def show_diff(invocation: Invocation, reference: str, workspace: Path) -> None:
    store = open_store()
    if exported := exported_folder(reference, store):
        patch = _exported_patch(exported)
    else:
        work = read_work(store.find(reference, workspace), store, workspace)
        patch = asyncio.run(_patch(invocation, work, store))
    if invocation.stdout.isatty():
        invocation.stdout.write(printable(patch.content.decode(errors="replace")))
    else:
        invocation.stdout.write_bytes(patch.content)
    for line in patch.notes:
        note(invocation, line)


def undo(invocation: Invocation, reference: str, workspace: Path, force: bool) -> None:
    store = open_store()
    if exported := exported_folder(reference, store):
        raise _no_snapshots(exported)
    with closing(Session(store.find(reference, workspace))) as session:
        session.replay()
        work = read_work(session.folder, store, workspace)
        if work.undone and not work.spans:
            say(invocation, f"Session {session.id} has been undone already.")
            return
        work.require_workspace()
        asyncio.run(_undo(invocation, session, work, store, force))


def _exported_patch(folder: Path) -> Patch:
    from latchwork.export.record import exported_source

    source = exported_source(folder)
    if source.patch is None:
        raise AgentError(Ending.SESSION, "; ".join([f"{folder} was exported without a patch", *source.notes]))
    return Patch(source.patch, source.notes, source.changed_files)


def _no_snapshots(folder: Path) -> AgentError:
    read_manifest(folder)  # it may be no export at all
    cause = f"{folder} is an export, which has no snapshots to undo from; its patch can be reversed"
    return AgentError(Ending.SESSION, cause, [shlex.join(["git", "apply", "-R", str(folder / PATCH)])])


async def _patch(invocation: Invocation, work: Work, store: Store) -> Patch:
    await _recover(invocation, work, store)
    return await make_patch(work)


async def _undo(invocation: Invocation, session: Session, work: Work, store: Store, force: bool) -> None:
    await _recover(invocation, work, store)
    plan = await plan_undo(work)
    saved = None
    if plan.conflicts:
        if not force:
            raise _conflict(session.id, work, plan)
        saved = await save_edits(work, plan, store.root / "saved" / session.id)
        _tell_of_saved(invocation, saved, work.root)
    await work.snapshots.restore(plan.tree, plan.paths)
    paths = sorted(plan.paths)
    if paths or saved or await work.touched():
        session.open(work.root, lambda _event: None)
        session.emit(Undone(plan.tree, str(saved) if saved else None, tuple(paths)))
    if paths:
        say(invocation, f"Took back changes to {counted(len(paths), 'file')}: {listed(paths, _MOST_NAMED)}")
    else:
        say(invocation, f"Session {session.id} left nothing to undo.")
    for patch in reversed(work.earlier_patches):
        command = shlex.join(["git", "apply", "-R", str(patch)])
        note(invocation, f"changes from before the import stay; if you applied them, reverse with: {command}")
    if plan.uncopied:
        why = "too large, unreadable or ignored when the snapshot was taken"
        note(invocation, f"could not restore ({why}): {listed(plan.uncopied, _MOST_NAMED)}")


async def _recover(invocation: Invocation, work: Work, store: Store) -> None:
    if work.root.is_dir() and (news := await recover(work.root, store.snapshots)):
        note(invocation, news)


def _conflict(session: str, work: Work, plan: Plan) -> AgentError:
    paths = sorted(plan.conflicts)
    if all(span.finished for span in work.spans):
        why = "there are edits that the session did not make in"
    else:
        why = "a turn was killed, so your edits cannot be told from its own in"
    cause = f"{why} {listed(paths, _MOST_NAMED)}; nothing was changed, and --force saves them first"
    steps = [f"agent diff {session}", f"agent undo {session} --force"]
    return AgentError(Ending.CONFLICT, cause, steps, {"paths": paths})


def _tell_of_saved(invocation: Invocation, saved: Path, root: Path) -> None:
    say(invocation, f"Saved your edits in {saved}")
    for folder in sorted(saved.iterdir()):
        when = "just now" if folder.name == "now" else folder.name.replace("-", " ")
        command = shlex.join(["cp", "-RP", f"{folder}/.", str(root)])
        say(invocation, f"To get them back as they were {when}: {command}")
