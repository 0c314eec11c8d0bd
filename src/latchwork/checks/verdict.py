"""Decides whether the model's claim to be done holds. Exit 0 is granted here and nowhere else."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from latchwork.checks.bench import Bench
from latchwork.checks.changes import Changes
from latchwork.checks.testrun import TestRun
from latchwork.config.settings import TestSettings
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import CheckResult, Demands, Emit, Notice, Result
from latchwork.session.history import History
from latchwork.wording import listed
from latchwork.workspace.snapshots import Change


class Verdict:
    def __init__(
        self,
        root: Path,
        demands: Demands,
        bench: Bench,
        changes: Changes,
        history: History,
        emit: Emit,
        tests: TestSettings | None = None,
        withheld: Sequence[str] = (),
    ) -> None:
        self.verified = False
        self._root = root
        self._demands = demands
        self._bench = bench
        self._changes = changes
        self._history = history
        self._emit = emit
        self._rejected_tree: str | None = None

    async def prepare(self) -> None:
        """Call after `Changes.begin`, before the first request."""

    def briefing(self) -> str:
        """What the model must know once `prepare` has run; often nothing."""
        return ""

    def complete(self, result: Result, changed: Sequence[Change]) -> Result:
        checks = (CheckResult(r.command, r.state == "green", r.failures) for r in self._bench.last_check)
        return replace(result, verified=self.verified, checks=tuple(checks))

    async def judge(self, *, answered: bool = False) -> str | None:
        """Returns None if the turn is complete, or what the model must mend; raises if it has failed."""
        await self._bench.shell.stop_background()
        is_question = answered and not await self._changes.so_far()
        was_latched = self._bench.breaker.latched
        if was_latched and await self._changes.tree() == self._bench.latched_tree:
            raise self._latched("nothing was changed after that")

        runs = await self._run_check(is_question)
        red = [run for run in runs if run.state != "green"]
        missing = [path for path in self._demands.expected_files if not (self._root / path).exists()]
        if was_latched and (red or not runs):
            raise self._latched(_describe(red, []) or "there is no check to show that it was mended")
        if unavailable := [run for run in red if run.state == "unavailable"]:
            raise check_unavailable(unavailable[0].command, unavailable[0].reason)
        if red or missing:
            return await self._reject(red, missing, is_question)
        if self._demands.require_changes and not await self._changes.so_far():
            cause = "the model ended the turn with every file as it was"
            raise AgentError(Ending.NO_CHANGES, cause, [f'agent resume {SESSION} "Make the change now."'])

        self.verified = bool(runs)
        if not runs:
            self._emit(Notice(f"not verified: {self._why_unchecked()}"))
        return None

    async def _run_check(self, is_question: bool) -> list[TestRun]:
        bench = self._bench
        if self._demands.no_verify:
            return []
        if is_question and self._demands.check_detected and not self._history.red_seen:
            return []
        if not bench.checks and (command := self._history.last_red_command):
            self._emit(Notice(f"there is no check, so the model's last red test run stands in: {command}"))
            bench.checks = (command,)
        if not bench.checks:
            return []
        all_green = all(run.state == "green" for run in bench.last_check)
        if bench.check_is_current and (all_green or self._rejected_tree):
            return bench.last_check
        return await bench.check("verdict")

    async def _reject(self, red: Sequence[TestRun], missing: Sequence[str], is_question: bool) -> str:
        cause = _describe(red, missing)
        meta = {"missing_files": missing} if missing else {}
        if is_question:
            cause = f"the question was answered and nothing was changed, but {cause}"
            raise AgentError(Ending.CHECK_FAILED, cause, ["to only ask a question, pass --no-verify"], meta)
        tree = await self._changes.tree()
        if tree == self._rejected_tree:
            raise AgentError(Ending.CHECK_FAILED, cause, [f"agent resume {SESSION}"], meta)
        self._rejected_tree = tree
        problems = [f"The check `{run.command}` fails:\n{run.text}" for run in red]
        problems += [f"The file {path} must exist, and does not." for path in missing]
        return "\n".join(["Not done yet.", *problems, "Fix that, then finish."])

    def _latched(self, detail: str) -> AgentError:
        limit = self._bench.breaker.limit
        return AgentError(
            Ending.TEST_ITERATION_LIMIT,
            f"{limit} test runs in a row were red; {detail}",
            [f"agent resume {SESSION}", f"agent resume {SESSION} --max-test-failures {limit * 2}"],
            {"max_failures": limit},
        )

    def _why_unchecked(self) -> str:
        if self._demands.no_verify:
            return "--no-verify was given"
        if self._demands.checks:
            return "a question was answered and nothing changed, so the check was not run"
        return "no check was found; name one with --verify"


def check_unavailable(command: str, reason: str) -> AgentError:
    steps = [
        "install what it needs, or name another check with --verify",
        "to go without one, pass --no-verify",
    ]
    return AgentError(Ending.CHECK_UNAVAILABLE, f"`{command}`: {reason}", steps, {"command": command})


def _describe(red: Sequence[TestRun], missing: Sequence[str]) -> str:
    parts = [
        f"`{run.command}`: {run.reason}" + (f" ({listed(run.failures)})" if run.failures else "")
        for run in red
    ]
    if missing:
        parts.append(f"expected, but missing: {listed(missing)}")
    return "; ".join(parts)
