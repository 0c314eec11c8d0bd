"""Running a test command and saying what it showed."""

import asyncio
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from latchwork.checks import hooks
from latchwork.checks.bytecode import drop_doubtful_bytecode
from latchwork.checks.evidence import Evidence, judge
from latchwork.checks.invocation import Invocation, read_invocation
from latchwork.checks.reports.events import read_reports
from latchwork.checks.reports.stream import OutputStream
from latchwork.checks.runners import OTHER
from latchwork.checks.summary import summarise
from latchwork.checks.testrun import TestRun
from latchwork.workspace.shell import CommandResult, Shell


async def run_tests(shell: Shell, command: str, *, timeout: float | None) -> TestRun:
    """Run any command as a test run. It is green only if something showed that it passed."""
    await asyncio.to_thread(drop_doubtful_bytecode, shell.root, time.time())
    shell.scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="tests-", dir=shell.scratch))
    try:
        evidence = await _gather(shell, read_invocation(command), folder, timeout)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    state, reason = judge(evidence)
    result = evidence.result
    log = "" if state == "green" else _log(result, folder.with_suffix(".log"))
    runners = [report.runner for report in evidence.reports] + sorted(evidence.invocation.runners - {OTHER})
    return TestRun(
        command=command,
        state=state,
        exit_code=result.exit_code,
        text=summarise(evidence, state, reason, log, shell.output_limit, shell.root),
        reason=reason,
        runner=next(iter(runners), None),
        failures=tuple(evidence.named("failed")),
        passes=frozenset(evidence.named("passed")),
        skips=frozenset(evidence.named("skipped")),
        passed_count=evidence.passed,
        duration=result.duration,
        output=result.output,
        unloaded=frozenset(name for report in evidence.reports for name in report.unloaded),
        explained=evidence.explained,
    )


async def _gather(shell: Shell, invocation: Invocation, folder: Path, timeout: float | None) -> Evidence:
    env = hooks.install(shell.scratch, folder, shell.environment)
    if not invocation.hides_output:  # else passing tests would crowd the failures out of a `tail`
        env |= hooks.verbose_go(shell.environment)
    keeps_go_flags = not any(word in invocation.command for word in ("GOFLAGS", "env ", "sudo ", "v=false"))
    stream = OutputStream(verbose_go="GOFLAGS" in env and "go" in invocation.runners and keeps_go_flags)
    statuses = folder / "statuses"
    result = await shell.run(invocation.observed(statuses), timeout=timeout, env=env, on_output=stream.feed)
    reports = await asyncio.to_thread(read_reports, folder, shell.root)
    recorded = [report for report in reports if invocation.may_start(report.runner)]
    # Tests can print anything, other runners' output included, so a recorded report has the last word.
    hooked = {report.runner for report in recorded}
    printed = [
        report
        for report in stream.finish()
        if report.runner not in hooked and invocation.may_start(report.runner)
    ]
    return Evidence(invocation, result, _read_statuses(statuses), recorded, printed)


def _read_statuses(path: Path) -> list[int]:
    with suppress(OSError, ValueError):
        return [int(word) for word in path.read_text().split()]
    return []


def _log(result: CommandResult, spare: Path) -> str:
    """Where the whole output is. The shell keeps a log only of what it had to cut."""
    if result.log:
        return str(result.log)
    if result.output.strip():
        with suppress(OSError):
            spare.write_text(result.output, encoding="utf-8", errors="replace")
            return str(spare)
    return ""
