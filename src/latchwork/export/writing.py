"""Writes an export. It is made aside and then moved in, over nothing but an earlier export's files."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from latchwork import __version__
from latchwork.errors import AgentError, Ending
from latchwork.export import manifest
from latchwork.export.manifest import EARLIER_PATCH, MANIFEST, Manifest, file_digest, read_manifest
from latchwork.export.markdown import markdown_report
from latchwork.export.page import html_report
from latchwork.export.record import Record, Source
from latchwork.export.review import review_document, review_report
from latchwork.session.journal import FILE_NAME as JOURNAL
from latchwork.session.originals import ORIGINALS
from latchwork.session.records import to_json
from latchwork.session.store import earlier_patch
from latchwork.text import clean
from latchwork.wording import listed

Content = bytes | str | Iterable[str] | None  # None leaves the file out

_DRAFT = ".latchwork-export-"


def json_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


# Each of these is written, hashed in the manifest and checked by `validate`.
FILES: dict[str, Callable[[Record], Content]] = {
    manifest.RESULT: lambda record: json_text(json.loads(to_json(record.result))),
    manifest.LEDGER: lambda record: json_text(record.outcome.accounts.document()),
    manifest.PATCH: lambda record: record.source.patch,
    ORIGINALS: lambda record: record.source.originals,
    "report.md": markdown_report,
    "report.html": html_report,
    "review.json": lambda record: json_text(found) if (found := review_document(record)) else None,
    "review.md": review_report,
}


def write_export(source: Source, target: Path) -> Manifest:
    try:
        replaceable = _replaceable(target)
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=target) as draft:
            written = _write_draft(source, Path(draft))
            _move_in(Path(draft), target, list(written.sha256), replaceable)
    except OSError as error:
        cause = f"cannot write the export to {target}: {error.strerror}"
        raise AgentError(Ending.SESSION, cause, ["choose a folder that you can write"]) from error
    return written


def _replaceable(target: Path) -> set[str]:
    """The files of an earlier export. A manifest's word is taken only for names that we write."""
    if not os.path.lexists(target):
        return set()
    if not target.is_dir():
        raise _taken(f"{target} is not a folder")
    if all(each.name.startswith(_DRAFT) for each in target.iterdir()):
        return set()
    try:
        names = read_manifest(target).sha256
    except AgentError:
        raise _taken(f"{target} is not empty, and is not an export that this version can replace") from None
    return {name for name in names if name == JOURNAL or name in FILES or EARLIER_PATCH.fullmatch(name)}


def _write_draft(source: Source, draft: Path) -> Manifest:
    with (source.folder / JOURNAL).open("rb") as lines, (draft / JOURNAL).open("wb") as copy:
        for line in lines:
            if not line.endswith(b"\n"):  # torn by a crash, or being written now
                break
            copy.write(line)
    for number, patch in enumerate(source.earlier_patches, 1):
        shutil.copyfile(patch, earlier_patch(draft, number))
    record = Record(source, draft)
    for name, make in FILES.items():
        _write(draft / name, make(record))
    written = Manifest(
        kind=manifest.KIND,
        format=manifest.FORMAT,
        version=__version__,
        session=record.outcome.session,
        running=source.running,
        changed_files=source.changed_files,
        notes=[clean(note) for note in source.notes],
        sha256={path.name: file_digest(path) for path in sorted(draft.iterdir())},
    )
    _write(draft / MANIFEST, written.to_json())
    return written


def _write(path: Path, content: Content) -> None:
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content is not None:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines([content] if isinstance(content, str) else content)


def _move_in(draft: Path, target: Path, names: list[str], replaceable: set[str]) -> None:
    if theirs := [name for name in names if name not in replaceable and os.path.lexists(target / name)]:
        raise _taken(f"{target} holds {listed(theirs)}, which the earlier export did not write")
    for stale in replaceable.difference(names):
        (target / stale).unlink(missing_ok=True)
    # With the manifest first, an export that is cut off here is known as ours, and as damaged.
    for name in (MANIFEST, *names):
        (draft / name).replace(target / name)


def _taken(cause: str) -> AgentError:
    return AgentError(Ending.USAGE, f"{cause}; nothing was written", ["name a new or empty folder"])
