"""Read each test's outcome from a runner's console output, as it arrives and in bounded memory.

This is the only source for runners that have no plugin, and the fallback for the others. To read one
more runner, add a subclass of `OutputParser` and list it in `OutputReader`.
"""

import re

from latchwork.verification.execution.parsers.compiled import (
    CargoParser,
    CtestParser,
    GoParser,
    GradleParser,
    MavenParser,
)
from latchwork.verification.execution.parsers.interpreted import (
    JestParser,
    MochaParser,
    NodeParser,
    PytestParser,
    UnittestParser,
    VitestParser,
)
from latchwork.verification.execution.parsers.report import MAX_LINE_LENGTH, OutputParser, Report

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")


class OutputReader:
    """Passes a command's output to the parser of every runner that shows a sign of itself in it."""

    def __init__(self, verbose_go: bool = False) -> None:
        self.gradle = GradleParser()
        self._waiting: list[OutputParser] = [
            PytestParser(),
            UnittestParser(),
            NodeParser(),
            JestParser(),
            VitestParser(),
            MochaParser(),
            GoParser(verbose_go),
            CargoParser(),
            CtestParser(),
            MavenParser(),
            self.gradle,
        ]
        self._active: list[OutputParser] = []
        self._partial_line = b""

    def feed(self, chunk: bytes) -> None:
        """Take the next piece of the output, which may end in the middle of a line."""
        lines, newline, rest = (self._partial_line + chunk).rpartition(b"\n")
        self._partial_line = rest[: 4 * MAX_LINE_LENGTH]  # A character has at most four bytes.
        if newline:
            self._dispatch(_COLOUR.sub("", lines.decode(errors="replace")))

    def finish(self) -> list[Report]:
        """Return the reports of the runners that were recognised."""
        self.feed(b"\n")
        reports = [parser.finish() for parser in self._active]
        return sorted((report for report in reports if report.started), key=lambda report: report.runner)

    def _dispatch(self, text: str) -> None:
        for parser in self._active:
            parser.feed(text)
        for parser in list(self._waiting):
            positions = [text.index(trigger) for trigger in parser.trigger_strings if trigger in text]
            if positions:
                self._waiting.remove(parser)
                self._active.append(parser)
                line_start = text.rfind("\n", 0, min(positions)) + 1
                parser.feed(text[line_start:])
