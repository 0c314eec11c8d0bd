"""What a session changed in its workspace, over all its turns since the last undo."""

from dataclasses import dataclass, field
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.events import CallAnswered, Imported, SessionStarted, SnapshotTaken, TurnStarted, Undone
from latchwork.session.journal import read_journal
from latchwork.session.store import Store, earlier_patches
from latchwork.text import clean
from latchwork.workspace.snapshots import Snapshots


@dataclass
class Span:
    """One turn, from its first snapshot to its last."""

    turn: int
    start: str
    began: float
    seen_until: float  # the turn was still alive then
    end: str = ""
    finished: bool = False  # if not, `end` is the next snapshot there is, and may hold the user's edits


@dataclass
class Touched:
    """A file that the session changed."""

    spans: list[Span]
    edited_before: list[Span] = field(default_factory=list)  # the user changed it ahead of these turns


@dataclass
class Work:
    root: Path
    snapshots: Snapshots
    spans: list[Span]
    undone: bool  # whether earlier turns were taken back
    earlier_patches: list[Path]  # what it did before it was imported

    async def touched(self) -> dict[str, Touched]:
        await self._close_last_span()
        files: dict[str, Touched] = {}
        known: dict[tuple[str, str], set[str]] = {}

        async def differs(path: str, old: str, new: str) -> bool:
            if (old, new) not in known:
                known[old, new] = await self.changed(old, new)
            return path in known[old, new]

        for span in self.spans:
            for path in await self.changed(span.start, span.end):
                file = files.get(path)
                if file is None or not await differs(path, file.spans[0].start, span.start):
                    # It is as it was at first, so what went before has left no trace.
                    files[path] = Touched([span], file.edited_before if file else [])
                    continue
                if await differs(path, file.spans[-1].end, span.start):
                    file.edited_before.append(span)
                file.spans.append(span)
        return dict(sorted(files.items()))

    async def changed(self, old: str, new: str) -> set[str]:
        return {change.path for change in await self.snapshots.changes(old, new)}

    async def before(self, files: dict[str, Touched]) -> str:
        """A tree of the files as the session found them."""
        return await self.snapshots.gather({path: file.spans[0].start for path, file in files.items()})

    async def after(self, files: dict[str, Touched]) -> str:
        """A tree of the files as the session left them."""
        return await self.snapshots.gather({path: file.spans[-1].end for path, file in files.items()})

    def require_workspace(self) -> None:
        if not self.root.is_dir():
            raise AgentError(Ending.SESSION, f"the session's workspace, {self.root}, is gone")

    async def _close_last_span(self) -> None:
        if self.spans and not self.spans[-1].end:
            self.require_workspace()
            self.spans[-1].end = (await self.snapshots.take()).tree


def read_work(folder: Path, store: Store, here: Path | None = None) -> Work:
    """`here` is used if it is the session's workspace, whose name a journal cannot always hold exactly."""
    workspace, turn, undone = "", 0, False
    spans: list[Span] = []
    for event, time in read_journal(folder):
        match event:
            case SessionStarted():
                workspace = event.workspace
            case TurnStarted():
                workspace, turn = event.workspace, event.number
            case SnapshotTaken(moment="start"):
                if spans and not spans[-1].end:
                    spans[-1].end = event.tree
                spans.append(Span(turn, event.tree, time, time))
            case SnapshotTaken() if spans:
                spans[-1].end, spans[-1].seen_until, spans[-1].finished = event.tree, time, True
            case CallAnswered() if spans and spans[-1].turn == turn:
                spans[-1].seen_until = time
            case Undone():
                spans, undone = [], True
            case Imported():  # the snapshots stayed behind
                spans, undone, workspace = [], False, event.workspace
    root = here if here and clean(str(here)) == workspace else Path(workspace)
    return Work(root, Snapshots(root, store.snapshots, folder.name), spans, undone, earlier_patches(folder))
