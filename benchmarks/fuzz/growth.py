"""A target for time that grows faster than the input: some words, a phrase many times over, some more."""

import json
import time
from contextlib import suppress

from benchmarks.fuzz import providers, workspace
from benchmarks.fuzz.dice import soup
from latchwork.core.messages import Reply
from latchwork.providers.formats.reading import EventParser
from latchwork.providers.formats.text_calls import looks_like_call, recover_calls
from latchwork.providers.http.errors import classify
from latchwork.workspace.files.access import FileError
from latchwork.workspace.files.matching import plan_edit

_LENGTH = 4000
_NOTICEABLE_SECONDS = 0.002


def _edit(text):
    with suppress(FileError):
        plan_edit(text, text[len(text) // 2 :].replace("\n", "\n ") + "b", text[: len(text) // 3], True)


def _report(text):
    workspace.read_output(["\n".join([*workspace.RED_RUNS.values(), text]).encode()])


_PARSERS = {
    "sse": (providers.SSE_WORDS, lambda text: EventParser().feed(text.encode())),
    "errors": (providers.ERROR_WORDS, lambda text: classify(400, {}, text, providers.CHOICES["chat"])),
    "text calls": (
        providers.CALL_WORDS,
        lambda text: (looks_like_call(text, {"search"}), recover_calls(Reply(text), providers.REQUEST)),
    ),
    "edits": (workspace.EDIT_WORDS, _edit),
    "reports": ([*workspace.REPORT_WORDS, *workspace.REPORT_LINES, *"\n" * 20], _report),
    "shell rules": (
        workspace.SHELL_WORDS,
        lambda text: workspace.RULED.decide("run_command", {"command": text}),
    ),
}


def growth(dice):
    """Four times the input takes less than ten times as long."""
    name = dice.choice(list(_PARSERS))
    words, parse = _PARSERS[name]
    before, phrase, after = (
        soup(dice, words, 3),
        dice.choice(words) + soup(dice, words, 2),
        soup(dice, words, 2),
    )

    def seconds(length):
        text = before + phrase * (length // len(phrase)) + after
        started = time.process_time()
        parse(text)
        return time.process_time() - started

    def too_steep():
        short = seconds(_LENGTH)
        return short > _NOTICEABLE_SECONDS and seconds(4 * _LENGTH) > 10 * short

    if too_steep() and too_steep():
        raise AssertionError(f"{name}: {json.dumps([before, phrase, after])}")
