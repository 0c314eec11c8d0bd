"""Run a test command, and return what it showed."""

import asyncio
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from latchwork.verification.execution import plugins
from latchwork.verification.execution.narrowing import Selection, narrow
from latchwork.verification.execution.outcome import RawTestOutput, TestRun, classify_test_run, summarise
from latchwork.verification.execution.parsers.junit import JUnitFiles
from latchwork.verification.execution.parsers.report import read_reports
from latchwork.verification.execution.parsers.stream import OutputReader
from latchwork.verification.execution.runners import OTHER, TestCommand, parse_test_command
from latchwork.workspace.shell.shell import CommandResult, Shell

_DEPENDENCY_FOLDERS = {"node_modules", "site-packages", "target"}
_RECENT_SECONDS = 2.0


async def run_tests(
    shell: Shell,
    command: str,
    *,
    timeout: float | None,
    reports: Sequence[str] = (),
    is_check: bool = True,
    only: Selection | None = None,
) -> TestRun:
    """Run any command as a test run. It is green only if something showed that it passed.

    `reports` are globs of JUnit files. A command that is not the check is never run twice, and may
    ask its runner to stop at the first failure.
    """
    await asyncio.to_thread(drop_stale_bytecode, shell.root, time.time())
    parsed = parse_test_command(command)
    attempt = partial(_run_once, shell, parsed, timeout, reports, is_check=is_check, only=only)
    raw = await attempt(with_plugins=True)
    if is_check and _may_have_failed_through_plugins(raw, shell.scratch):
        plain = await attempt(with_plugins=False)
        if classify_test_run(plain)[0] == "green" or not raw.tests_that("failed"):
            raw = plain
    state, reason = classify_test_run(raw)
    new_log = shell.scratch / f"tests-{os.urandom(4).hex()}.log"
    log = None if state == "green" else _full_log(raw.result, new_log)
    runners = [report.runner for report in raw.reports] + sorted(raw.command.runners - {OTHER})
    return TestRun(
        command=command,
        state=state,
        exit_code=raw.result.exit_code,
        text=summarise(raw, state, reason, log, shell.output_limit, shell.root),
        reason=reason,
        runner=runners[0] if runners else None,
        failures=tuple(raw.tests_that("failed")),
        passes=frozenset(raw.tests_that("passed")),
        skips=frozenset(raw.tests_that("skipped")),
        passed_count=raw.passed_count,
        duration=raw.result.duration,
        output=raw.result.output,
        unloaded=frozenset(name for report in raw.reports for name in report.unloaded),
        explained=raw.explained,
        refusal=raw.result.refusal,
        timed_out=raw.result.timed_out,
        finished=not raw.result.timed_out and all(each.finished and not each.partial for each in raw.reports),
        messages={name: text for report in raw.reports for name, text in report.messages.items()},
        loaded=raw.loaded,
    )


def _may_have_failed_through_plugins(raw: RawTestOutput, scratch: Path) -> bool:
    """Return whether the run failed, no plugin saw it to its end, and its output names one of them."""
    is_recorded = bool(raw.recorded) and all(report.finished for report in raw.recorded)
    return bool(raw.result.exit_code) and not is_recorded and plugins.are_named_in(raw.result.output, scratch)


async def _run_once(
    shell: Shell,
    command: TestCommand,
    timeout: float | None,
    globs: Sequence[str],
    *,
    is_check: bool,
    with_plugins: bool,
    only: Selection | None,
) -> RawTestOutput:
    junit_files = await asyncio.to_thread(JUnitFiles, shell.root, command, globs)
    with _reports_folder(shell.scratch) as folder:
        env: dict[str, str] = {}
        if folder and with_plugins:
            keep_going = is_check or not command.asks_to_stop_early
            env = plugins.install(shell.scratch, folder, shell.environment, keep_going=keep_going)
        # In a pipe, the names of passing tests would crowd the failures out of a `tail`.
        if not command.hides_output:
            env |= plugins.verbose_go(shell.environment)
        may_drop_go_flags = any(word in command.command for word in ("GOFLAGS", "env ", "sudo ", "v=false"))
        verbose_go = "GOFLAGS" in env and "go" in command.runners and not may_drop_go_flags
        stream = OutputReader(verbose_go)
        line = command.with_observer(folder / "statuses") if folder else command.command
        if only and folder:
            line += narrow(only, command, shell.root, folder, env)
        result = await shell.run(line, timeout=timeout, env=env, on_output=stream.feed)
        lacks_plugins = not folder or "LATCHWORK_REPORTS" not in env or plugins.gave_up(folder)
        statuses = _read_statuses(folder / "statuses") if folder else []
        written = await asyncio.to_thread(read_reports, folder, shell.root) if folder else []
        loaded = await asyncio.to_thread(plugins.read_loaded, folder) if folder else {}

    recorded = [report for report in written if command.may_start(report.runner)]
    # Tests can print anything, even another runner's output, so a plugin's report takes precedence.
    recorded_runners = {report.runner for report in recorded}
    printed = [
        report
        for report in stream.finish()
        if report.runner not in recorded_runners and command.may_start(report.runner)
    ]
    recorded, printed = await asyncio.to_thread(
        junit_files.add_to, recorded, printed, stream.gradle.up_to_date
    )
    return RawTestOutput(
        command, result, statuses, recorded, printed, is_check and bool(globs), lacks_plugins, loaded
    )


@contextmanager
def _reports_folder(scratch: Path) -> Iterator[Path | None]:
    """Yield a new folder for one run's reports, or None if none can be made."""
    try:
        scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="tests-", dir=scratch))
    except OSError:
        yield None
        return
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _read_statuses(path: Path) -> list[int]:
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []


def _full_log(result: CommandResult, new_log: Path) -> Path | None:
    """Return a file with the whole output. The shell keeps a log only of output that it had to cut."""
    if result.log:
        return result.log
    if not result.output.strip():
        return None
    try:
        new_log.write_text(result.output, encoding="utf-8", errors="replace")
    except OSError:
        return None
    return new_log


def drop_stale_bytecode(root: Path, now: float) -> None:
    """Delete each cached module whose source changed after it was compiled, or in the last moments.

    Python compares only the size and the second of the last change, so it can miss a quick edit.
    """
    # Git's list of the project's files would not do, as ignored sources are imported too.
    for folder, subfolders, _ in os.walk(root):
        if "__pycache__" in subfolders:
            _drop_stale_modules(Path(folder), now)
        subfolders[:] = [
            name
            for name in subfolders
            if name not in _DEPENDENCY_FOLDERS and not name.startswith((".", "__py"))
        ]


def _drop_stale_modules(folder: Path, now: float) -> None:
    for cached in (folder / "__pycache__").glob("*.pyc"):
        source = folder / f"{cached.name.partition('.')[0]}.py"
        with suppress(OSError):
            if source.stat().st_ctime >= min(cached.stat().st_mtime, now - _RECENT_SECONDS):
                cached.unlink()
