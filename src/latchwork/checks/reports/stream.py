"""A command's output as it arrives, shown to every reader in bounded memory."""

import re

from latchwork.checks.reports.cargo import CargoReader
from latchwork.checks.reports.go import GoReader
from latchwork.checks.reports.gradle import GradleReader
from latchwork.checks.reports.jest import JestReader
from latchwork.checks.reports.maven import MavenReader
from latchwork.checks.reports.node import NodeReader
from latchwork.checks.reports.pytest import PytestReader
from latchwork.checks.reports.report import Reader, Report
from latchwork.checks.reports.unittest import UnittestReader
from latchwork.checks.reports.vitest import VitestReader

_MAX_LINE = 2_000
_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]")


class OutputStream:
    def __init__(self, verbose_go: bool = False) -> None:
        self._asleep: list[Reader] = [
            *(PytestReader(), UnittestReader(), NodeReader(), JestReader(), VitestReader()),
            *(GoReader(verbose_go), CargoReader(), MavenReader(), GradleReader()),
        ]
        self._awake: list[Reader] = []
        self._partial = b""

    def feed(self, chunk: bytes) -> None:
        whole, newline, rest = (self._partial + chunk).rpartition(b"\n")
        self._partial = rest[: 4 * _MAX_LINE]
        if newline:
            self._read(_COLOUR.sub("", whole.decode(errors="replace")))

    def finish(self) -> list[Report]:
        """The reports of the runners that were recognised."""
        self.feed(b"\n")
        reports = (reader.finish() for reader in self._awake)
        return sorted((report for report in reports if report.seen), key=lambda report: report.runner)

    def _read(self, text: str) -> None:
        for reader in self._awake:
            _show(reader, text)
        for reader in list(self._asleep):
            if found := [text.index(cue) for cue in reader.wakes_on if cue in text]:
                self._asleep.remove(reader)
                self._awake.append(reader)
                _show(reader, text[text.rfind("\n", 0, min(found)) + 1 :])


def _show(reader: Reader, text: str) -> None:
    for line in text.split("\n"):
        reader.read(line[:_MAX_LINE].rstrip())
