"""Fixes the check before a turn's first request. After that, only the user changes it."""

import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from latchwork.checks.detect import detect_check
from latchwork.checks.objections import check_unavailable
from latchwork.events import Demands, Emit, Notice
from latchwork.workspace.shell import Shell

_BARE_PROGRAM = re.compile(r"\s*([A-Za-z][\w.+-]*)(?:[ \t]+[^|;\n(]*)?")


def fix_demands(root: Path, asked: Demands, earlier: Demands | None) -> Demands:
    """`asked` holds what this command says; what it does not say stays as in the earlier turn."""
    if earlier:
        asked = replace(
            asked,
            require_changes=asked.require_changes or earlier.require_changes,
            expected_files=asked.expected_files or earlier.expected_files,
            output_schema=earlier.output_schema if asked.output_schema is None else asked.output_schema,
        )
    if asked.checks:
        return asked
    if earlier and earlier.check_detected:
        return replace(asked, checks=earlier.checks, check_source=earlier.check_source, check_detected=True)
    if detected := detect_check(root):
        return replace(asked, checks=(detected.command,), check_source=detected.source, check_detected=True)
    return asked


async def require_programs(demands: Demands, shell: Shell, emit: Emit) -> None:
    """Catch a misspelt check before any request is paid for. A script's path may be yet to be written."""
    for command in demands.checks_in_force:
        match = _BARE_PROGRAM.fullmatch(command)
        if not match or shutil.which(match[1], path=shell.environment.get("PATH")):
            continue
        if not (await shell.run(f"command -v {shlex.quote(match[1])}")).exit_code:
            continue
        if not demands.check_detected:
            raise check_unavailable(command, f"{match[1]} is not on PATH")
        emit(Notice(f"the check needs {match[1]}, which is not on PATH; a change will end in exit 8"))
