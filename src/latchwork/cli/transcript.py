"""A recorded session in the words of a live one, with the instructions and results that those leave out."""

from collections.abc import Iterator
from pathlib import Path

from latchwork.cli import ending, safe
from latchwork.cli.narration import Narrator
from latchwork.events import Imported, Instructed, Result, TurnStarted, Undone
from latchwork.export.outcome import Outcome
from latchwork.session.journal import read_journal
from latchwork.wording import counted

_LAST_WORDS = "the model's last words:"


def transcript(folder: Path, running: bool) -> Iterator[str]:
    outcome, narrator = Outcome(), Narrator(verbose=False, diffs=True)
    for event, time in read_journal(folder):
        if isinstance(event, TurnStarted) and outcome.turn and not event.agent:
            if outcome.unfinished:
                yield from _no_result(outcome.result(running=False))
            narrator = Narrator(verbose=False, diffs=True)
            yield ""
        outcome.apply(event, time)
        told = [line.text for line in narrator.lines(event)]
        yield from told
        match event:
            case _ if told or event.agent:
                pass
            case Instructed():
                yield from ("instruction:", safe.behind_gutter(event.text), "")
            case Undone():
                yield f"undone: changes to {counted(len(event.paths), 'file')}"
            case Imported():
                yield safe.one_line(f"imported from {event.source}")
            case Result():
                yield from _result(event)
    if outcome.unfinished:
        yield from _no_result(outcome.result(running))


def _result(result: Result) -> Iterator[str]:
    if result.answer:
        yield from (_LAST_WORDS if result.error else "answer:", safe.behind_gutter(result.answer))
    yield from ending.usage_lines(result)
    # In an export, even the code and the id are a stranger's text.
    if error := ending.error_lines(result):
        yield from (safe.one_line(error[0]), *error[1:])
    yield safe.one_line(ending.result_line(result))


def _no_result(so_far: Result) -> Iterator[str]:
    assert so_far.error
    if so_far.answer:
        yield from (_LAST_WORDS, safe.behind_gutter(so_far.answer))
    yield from ending.usage_lines(so_far)
    yield f"this turn has no result: {so_far.error.cause}"
