"""The words of a verdict against the work: what the model is sent, and the error that ends the turn."""

from collections.abc import Sequence

from latchwork.checks.originals import Doubt
from latchwork.checks.testrun import TestRun
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.wording import listed


def mend_the_check(red: Sequence[TestRun], missing: Sequence[str], withheld: Sequence[str]) -> str:
    problems = [f"The check `{run.command}` fails:\n{run.text}" for run in red]
    if red and withheld:
        problems.append(f"Withheld from commands: {listed(withheld)}.")
    problems += [f"The file {path} must exist, and does not." for path in missing]
    return "\n".join(["Not done yet.", *problems, "Fix that, then finish."])


def mend_the_tests(doubt: Doubt, edited: Sequence[str]) -> str:
    lines = [
        f"Not done yet. {Ending.TESTS_WEAKENED.code}: the check passes only with your edits to"
        f" {listed(edited, 10)}: {doubt.why}.",
        doubt.text,
        "Undo those edits and fix the code, then finish. If the tests are wrong, finish with status blocked.",
    ]
    return "\n".join(filter(None, lines))


def describe(red: Sequence[TestRun], missing: Sequence[str] = ()) -> str:
    parts = [
        f"`{run.command}`: {run.reason}" + (f" ({listed(run.failures)})" if run.failures else "")
        for run in red
    ]
    if missing:
        parts.append(f"expected, but missing: {listed(missing)}")
    return "; ".join(parts)


def check_failed(red: Sequence[TestRun], missing: Sequence[str], *, is_question: bool) -> AgentError:
    cause = describe(red, missing)
    meta = {"missing_files": missing} if missing else {}
    if is_question:
        cause = f"the question was answered and nothing was changed, but {cause}"
        return AgentError(Ending.CHECK_FAILED, cause, ["to only ask a question, pass --mode discuss"], meta)
    return AgentError(Ending.CHECK_FAILED, cause, [f"agent resume {SESSION}"], meta)


def tests_weakened(doubt: Doubt, edited: Sequence[str]) -> AgentError:
    steps = [
        f'agent resume {SESSION} "Put the tests back as they were, and fix the code."',
        f"agent diff {SESSION}",
        f"agent resume {SESSION} --test-edits free",
    ]
    cause = f"{doubt.why}; edited: {listed(edited)}"
    return AgentError(Ending.TESTS_WEAKENED, cause, steps, {"failures": list(doubt.failures)})


def latched(limit: int, detail: str) -> AgentError:
    return AgentError(
        Ending.TEST_ITERATION_LIMIT,
        f"{limit} test runs in a row were red; {detail}",
        [f"agent resume {SESSION}", f"agent resume {SESSION} --max-test-failures {limit * 2}"],
        {"max_failures": limit},
    )


def check_unavailable(command: str, reason: str) -> AgentError:
    steps = [
        "install what it needs, or name another check with --verify",
        "to go without one, pass --no-verify",
    ]
    return AgentError(Ending.CHECK_UNAVAILABLE, f"`{command}`: {reason}", steps, {"command": command})


def add_withheld(error: AgentError, withheld: Sequence[str]) -> None:
    error.cause += f"; withheld from commands: {listed(withheld)}"
    error.meta["withheld"] = list(withheld)
    error.next_steps.append("if the check needs a withheld variable, name it in sandbox.pass_env")
