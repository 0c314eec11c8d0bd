"""The apply_patch tool: change several files at once, with a patch as GPT models write it."""

import json
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from latchwork.core.messages import ToolSpec
from latchwork.tools.base import Action, Params, ToolError, ToolOutput
from latchwork.tools.file_tool import FileEdit, FileTool, reporting
from latchwork.utils.atomic import save
from latchwork.utils.text import NotTextError, clean, decode
from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.diffs import unified_diff
from latchwork.workspace.files.textfile import TextFile, read_for_change

if TYPE_CHECKING:
    from latchwork.workspace.files.patches import FilePatch

_GRAMMAR = r"""start: "*** Begin Patch\n" file+ "*** End Patch" "\n"?
file: "*** Add File: " REST ("+" REST)* | "*** Delete File: " REST | "*** Update File: " REST update
update: ("*** Move to: " REST)? (("@@" | " " | "-" | "+") REST | "*** End of File\n")*
REST: /.*\n/"""
_TYPED = re.compile(
    r"\s*(?:cd\s+(?P<folder>[^\s;|&]+|'[^']*'|\"[^\"]*\")\s*&&\s*)?apply_?patch(?![^\s<])\s*(?P<rest>.*)",
    re.DOTALL,
)
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1[ \t]*\n(?P<patch>.*)\n[ \t]*\2\s*", re.DOTALL)
_FILE_LINE = re.compile(r"^(\*\*\* (?:\w+ File|Move to):[ \t]*+)(?!/|~/)", re.MULTILINE)


class PatchParams(Params):
    input: str


@dataclass
class _FileState:
    """One file as the patch leaves it so far. None means a file that does not exist."""

    before: bytes | None
    after: bytes | None
    origin: bytes = b""  # This is the content that `after` was made from, here or before a move.
    moved_from: Path | None = None
    link_target: Path | None = None  # This is set for a symbolic link that is to be deleted.


class ApplyPatch(FileTool[PatchParams]):
    name = "apply_patch"
    description = "Edit files with a patch, from `*** Begin Patch` to `*** End Patch`."
    params = PatchParams
    writes = True

    def spec(self) -> ToolSpec:
        return replace(super().spec(), grammar=_GRAMMAR)

    def actions(self, params: PatchParams) -> list[Action]:
        """Return the patch's files, each also as a call of the file tool whose rules apply to it."""
        actions = []
        for patch in _parse(params.input):
            equivalent = "edit_file" if patch.operation == "update" else "write_file"
            actions.append(Action(self.name, {"path": patch.path, "input": params.input}, equivalent))
            if patch.move_to:
                actions.append(
                    Action(self.name, {"path": patch.move_to, "input": params.input}, "write_file")
                )
        return actions

    async def preview(self, params: PatchParams) -> str:
        return self._diff(await self._plan(params))

    async def run(self, params: PatchParams) -> ToolOutput:
        states = await self._plan(params)
        self._save_all(states)
        for path, state in states.items():
            # A move shows the model nothing, so a moved file must be read before it is overwritten.
            if state.after is not None and state.moved_from is None:
                self.files.note_written(path, state.origin, state.after)
        lines = [await self._describe(path, state) for path, state in states.items()]
        return ToolOutput("\n".join(lines), diff=self._diff(states))

    async def _describe(self, path: Path, state: _FileState) -> str:
        label = self.files.label(path)
        if state.after is None:
            return f"Deleted {label}."
        verb = "Created" if state.before is None else "Edited"
        if state.after == state.origin:
            return f"{verb} {label}."
        return f"{verb} {label}.{await self.remarks(FileEdit(path, TextFile(state.origin), state.after))}"

    async def _plan(self, params: PatchParams) -> dict[Path, _FileState]:
        """Return the new state of each file that the patch changes, without writing any."""
        states: dict[Path, _FileState] = {}
        try:
            patches = _parse(params.input)
            for patch in patches:
                with reporting(patch.path):
                    await self._refuse_dependencies(patch)
            # Nothing is awaited from here to the saves, so no other call can change a file in between.
            for patch in patches:
                with reporting(patch.path):
                    self._plan_file(patch, states)
        except ToolError as error:
            raise ToolError(f"No file was changed. {error}") from None
        changed = {path: state for path, state in states.items() if state.after != state.before}
        if not changed:
            raise ToolError("This patch changes nothing.")
        return changed

    async def _refuse_dependencies(self, patch: "FilePatch") -> None:
        link = self.files.resolve_link(patch.path) if patch.operation == "delete" else None
        await self.files.refuse_dependency(link or self.files.resolve_for_write(patch.path))
        if patch.move_to:
            await self.files.refuse_dependency(self.files.resolve_for_write(patch.move_to))

    def _plan_file(self, patch: "FilePatch", states: dict[Path, _FileState]) -> None:
        from latchwork.workspace.files.patches import locate_hunks

        if patch.operation == "delete" and (link := self.files.resolve_link(patch.path)):
            states[link] = _FileState(b"", None, link_target=link.readlink())
            return
        path, state = self._load(patch.path, states)
        if patch.operation == "add":
            if state.after not in (None, state.before):
                raise FileError("written earlier in this patch, and adding it would lose that.")
            # Deleting a file and adding it again overwrites it, and has the same guards.
            state.after = self.overwrite(path, TextFile(state.before or b""), patch.content).data
            state.origin, state.moved_from = state.before or b"", None
            return
        if state.after is None:
            self.files.resolve_for_read(patch.path)  # This suggests a similar name.
            raise FileError("deleted earlier in this patch.")
        if patch.operation == "delete":
            state.after = None
            return
        if patch.hunks:
            file = TextFile(state.after)
            state.after = file.spliced(locate_hunks(file.text, patch.hunks))
        if patch.move_to:
            target, moved = self._load(patch.move_to, states)
            if target != path and moved.after is not None:
                raise FileError(f"cannot be moved to {patch.move_to}, which exists.")
            if self.files.resolve_link(patch.path):
                raise FileError("a symbolic link. Move it with a command.")
            if target != path:
                moved.after, moved.origin = state.after, state.origin
                moved.moved_from, state.after = state.moved_from or path, None

    def _load(self, name: str, states: dict[Path, _FileState]) -> tuple[Path, _FileState]:
        path = self.files.resolve_for_write(name)
        # The name still leads through the link, to a file that the patch does not mean.
        for link, state in states.items():
            if state.link_target and path.is_relative_to(link.resolve()):
                raise FileError(f"the link {self.files.label(link)} leads here. Delete it in its own patch.")
        if path not in states:
            data = read_for_change(self.files.resolve_for_read(name)) if path.exists() else None
            states[path] = _FileState(data, data, data or b"")
        return path, states[path]

    def _save_all(self, states: dict[Path, _FileState]) -> None:
        """Save every file, or put back those already saved. Deletions go last, in case of a crash."""
        modes = {path: path.lstat().st_mode for path, state in states.items() if state.before is not None}
        done: list[Path] = []
        try:
            for path, state in sorted(states.items(), key=lambda item: item[1].after is None):
                with reporting(self.files.label(path)):
                    if state.after is None:
                        path.unlink()
                    else:
                        save(path, state.after)
                    done.append(path)
                    if state.moved_from in modes:
                        path.chmod(modes[state.moved_from])
        except ToolError as error:
            kept = []
            for path in done:
                try:
                    _put_back(path, states[path], modes.get(path, 0))
                except OSError:
                    kept.append(self.files.label(path))
            outcome = f"Applied only to {', '.join(kept)}." if kept else "No file was changed."
            raise ToolError(f"{outcome} {error}") from None

    def _diff(self, states: dict[Path, _FileState]) -> str:
        return "".join(
            unified_diff(self.files.label(path), _as_text(state.before), _as_text(state.after))
            for path, state in states.items()
        )


def typed_patch(command: str) -> str | None:
    """Return the arguments of an apply_patch call, if the shell command is one."""
    typed = _TYPED.fullmatch(command)
    if typed is None:
        return None
    try:
        here_document = _HERE_DOCUMENT.fullmatch(typed["rest"])
        [patch] = [here_document["patch"]] if here_document else shlex.split(typed["rest"])
        [folder] = shlex.split(typed["folder"] or ".")
    except ValueError:
        raise ToolError(
            "Not run: send apply_patch with its patch alone, and other commands separately."
        ) from None
    if "$" in folder or "`" in folder:
        raise ToolError("Not run: no shell expands that folder here. Put the paths in the patch.")
    if folder != ".":
        patch = _FILE_LINE.sub(lambda line: f"{line[1]}{folder}/", patch)
    return json.dumps({"input": patch})


def _parse(text: str) -> "list[FilePatch]":
    from latchwork.workspace.files.patches import PatchError, parse_patch

    try:
        return parse_patch(clean(text))
    except PatchError as error:
        raise ToolError(f"Not applied: {error}.") from None


def _put_back(path: Path, state: _FileState, mode: int) -> None:
    if state.link_target:
        path.symlink_to(state.link_target)
    elif state.before is None:
        path.unlink()
    else:
        save(path, state.before)
        path.chmod(mode)


def _as_text(data: bytes | None) -> str:
    try:
        return decode(data or b"")
    except NotTextError:
        return ""
