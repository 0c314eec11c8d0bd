"""`agent diff` and `agent undo`."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from latchwork.cli.output.printing import (
    print_command,
    print_line,
    print_note,
)
from latchwork.cli.process import CliContext
from latchwork.cli.stoppable import run_stoppable
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import Event, NoticeEvent, UndoEvent
from latchwork.export.importing import exported_folder
from latchwork.export.validating import PATCH, read_manifest, validate
from latchwork.session.attempts import AttemptState
from latchwork.session.changes import (
    SessionChanges,
    read_changes,
)
from latchwork.session.handover import current_attempt
from latchwork.session.journal import read_journal
from latchwork.session.patch import SessionPatch, make_patch
from latchwork.session.read_only import store_to_read, with_writable_snapshots
from latchwork.session.session import Session
from latchwork.session.set_aside import AttemptFiles
from latchwork.session.store import Store, open_store
from latchwork.session.undo import UNDONE, UndoPlan, plan_undo, save_overwritten
from latchwork.utils.format import join_limited, pluralize
from latchwork.utils.text import printable
from latchwork.verification.tampering.recovery import recover
from latchwork.workspace.shell.processes import end_survivors

_MAX_LISTED_FILES = 20


def show_diff(context: CliContext, reference: str, workspace: Path) -> None:
    """Print the session's patch. It is exact, except on a terminal, where it is sanitized."""
    store = store_to_read(reference, workspace)
    if exported := exported_folder(reference, store):
        patch = _exported_patch(exported)
    else:
        folder = store.find(reference, workspace)
        note_if_set_aside(context, folder)
        with with_writable_snapshots(store, folder) as store:
            changes = read_changes(folder, store, workspace)
            patch = run_stoppable(context, partial(_stored_patch, context, changes, store))
    if context.stdout.isatty():
        context.stdout.write(printable(patch.content.decode(errors="replace")))
    else:
        context.stdout.write_bytes(patch.content)
    for line in patch.notes:
        print_note(context.stderr, line)


def note_if_set_aside(context: CliContext, folder: Path) -> None:
    """Say so if the session is an attempt whose work is no longer in the workspace."""
    state = AttemptState()
    for entry in read_journal(folder):
        state.apply(entry.event)
    if state.set_aside:
        note = f"attempt {state.number} was set aside, and the run went on to {state.set_aside.successor}"
        print_note(context.stderr, note)


def undo(context: CliContext, reference: str, workspace: Path, force: bool) -> None:
    """Revert the session's changes. Only with `force` are later edits overwritten."""
    store = open_store()
    if exported := exported_folder(reference, store):
        raise _export_undo_error(exported)
    with ExitStack() as sessions:
        named = sessions.enter_context(closing(Session(store.find(reference, workspace))))
        named.replay()
        session = sessions.enter_context(closing(current_attempt(named, store)))
        if session is not named:
            print_note(context.stderr, f"the run of {named.id} has gone on to session {session.id}")
        changes = read_changes(session.folder, store, workspace)
        if changes.undone and not changes.turns:
            print_line(context.stdout, f"Session {session.id} has been undone already.")
            _require_restored(changes.unrestored)
            return
        changes.require_workspace()
        run_stoppable(context, partial(_undo, context, session, changes, store, force))


def _exported_patch(folder: Path) -> SessionPatch:
    exported = validate(folder)
    manifest = exported.manifest
    patch = exported.file(PATCH)
    if patch is None:
        cause = "; ".join([f"{folder} was exported without a patch", *manifest.notes])
        raise AgentError(ExitReason.SESSION, cause)
    return SessionPatch(patch.read_bytes(), manifest.notes, manifest.changed_files)


def _export_undo_error(folder: Path) -> AgentError:
    read_manifest(folder)  # This raises a better error if the folder is not an export.
    cause = f"{folder} is an export, which has no snapshots to undo from; its patch can be reversed"
    return AgentError(ExitReason.SESSION, cause, [shlex.join(["git", "apply", "-R", str(folder / PATCH)])])


async def _stored_patch(context: CliContext, changes: SessionChanges, store: Store) -> SessionPatch:
    await _recover_swapped_files(context, changes, store)
    return await make_patch(changes)


async def _undo(
    context: CliContext, session: Session, changes: SessionChanges, store: Store, force: bool
) -> None:
    # What a killed run left running could write again after the undo.
    if session.history.result is None and (survivors := await end_survivors(session.marker)):
        print_note(
            context.stderr, f"the run was killed; {survivors} of its processes lived on, and were ended"
        )
    await _recover_swapped_files(context, changes, store)
    files, set_aside = AttemptFiles(changes.root, session, changes.snapshots), session.attempts.set_aside
    if set_aside:
        # The run was stopped while this work was on its way out or back, so the rest of it goes out.
        switch = await files.plan_taking_out(set_aside)
        plan = UndoPlan(switch.tree, switch.paths, switch.overlaps | switch.unclear)
    else:
        plan = await plan_undo(changes)
    if plan.conflicts and not force:
        raise _conflict_error(session.id, changes, plan)
    saved = await _save(context, changes, plan, store.saved / session.id)
    if set_aside:
        session.open(changes.root, partial(_print_notice, context))
        await files.remove_new_ignored(set_aside)
    try:
        await changes.snapshots.restore(plan.tree, plan.paths)
    except AgentError as error:
        if "paths" not in error.meta:
            raise
        raise AgentError(ExitReason.CONFLICT, error.cause, error.next_steps, error.meta) from error
    if saved or set_aside or await changes.file_histories():
        session.open(changes.root, lambda _event: None)
        paths = tuple(sorted(plan.paths))
        session.emit(UndoEvent(plan.tree, str(saved) if saved else None, paths, tuple(plan.uncopied)))
    _print_outcome(context, session.id, changes, plan)
    _require_restored(plan.uncopied)


async def _save(context: CliContext, changes: SessionChanges, plan: UndoPlan, stem: Path) -> Path | None:
    """Save what the undo overwrites, and say where. An edit made during a turn looks like the model's."""
    if not (plan.paths or plan.conflicts):
        return None
    saved = await save_overwritten(changes, plan, stem)
    if plan.conflicts:
        _print_saved_edits(context, saved, changes.root)
    if (saved / UNDONE).exists():
        print_note(context.stderr, f"the files as they were before this undo are in {saved / UNDONE}")
    return saved


def _print_outcome(context: CliContext, session_id: str, changes: SessionChanges, plan: UndoPlan) -> None:
    if plan.paths:
        names = join_limited(sorted(plan.paths), _MAX_LISTED_FILES)
        print_line(context.stdout, f"Took back changes to {pluralize(len(plan.paths), 'file')}: {names}")
    elif not plan.uncopied:
        print_line(context.stdout, f"Session {session_id} left nothing to undo.")
    for patch in reversed(changes.imported_patches):
        command = shlex.join(["git", "apply", "-R", str(patch)])
        note = f"note: changes from before the import stay; if you applied them, reverse with: {command}"
        print_command(context.stderr, note)
    if plan.ignored:
        print_note(
            context.stderr, f"could not restore (ignored): {join_limited(plan.ignored, _MAX_LISTED_FILES)}"
        )


def _require_restored(uncopied: Sequence[str]) -> None:
    if uncopied:
        why = "too large, unreadable or ignored when the snapshot was taken"
        cause = f"could not restore ({why}): {join_limited(uncopied, _MAX_LISTED_FILES)}"
        steps = ["all else is undone; get those files back from git or a backup"]
        raise AgentError(ExitReason.CONFLICT, cause, steps, {"paths": [*uncopied]})


def _print_notice(context: CliContext, event: Event) -> None:
    if isinstance(event, NoticeEvent):
        print_note(context.stderr, event.text)


async def _recover_swapped_files(context: CliContext, changes: SessionChanges, store: Store) -> None:
    """Put back any files that a killed run had swapped for their originals."""
    if not changes.root.is_dir():
        return
    if note := await recover(changes.root, store.snapshots):
        print_note(context.stderr, note)


def _conflict_error(session: str, changes: SessionChanges, plan: UndoPlan) -> AgentError:
    paths = sorted(plan.conflicts)
    if all(turn.finished for turn in changes.turns):
        why = "there are edits that the session did not make in"
    else:
        why = "a turn was killed, so your edits cannot be told from its own in"
    cause = (
        f"{why} {join_limited(paths, _MAX_LISTED_FILES)}; nothing was changed, and --force saves them first"
    )
    steps = [f"agent diff {session}", f"agent undo {session} --force"]
    return AgentError(ExitReason.CONFLICT, cause, steps, {"paths": paths})


def _print_saved_edits(context: CliContext, saved: Path, root: Path) -> None:
    print_line(context.stdout, f"Saved your edits in {saved}")
    for folder in sorted(set(saved.iterdir()) - {saved / UNDONE}):
        when = "just now" if folder.name == "now" else folder.name.replace("-", " ")
        command = shlex.join(["cp", "-RP", f"{folder}/.", str(root)])
        print_command(context.stdout, f"To get them back as they were {when}: {command}")
