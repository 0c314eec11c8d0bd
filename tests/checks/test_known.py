import pytest

from latchwork.checks.execute import run_tests
from latchwork.checks.known import forgive
from latchwork.errors import AgentError
from tests.checks.scenarios import CALC, FIX_CALC, GO, PY, UNIT
from tests.support.programs import needs

pytestmark = pytest.mark.anyio

KNOWN = "test_calc.T.test_add"
BREAK_ZERO = {"calc.py": ("a - b", "0")}


@pytest.fixture
async def turn(stage):
    stage.write(UNIT.files)
    return await stage.begin(UNIT.check, allow_known_failures=True, max_failures=2)


async def test_known_failures_alone_never_latch_the_breaker(turn):
    assert KNOWN in turn.verdict.briefing()
    await turn.bench.check("model")
    await turn.bench.run(f"{UNIT.check} -k add", None)
    assert turn.bench.breaker.count == 0
    assert await turn.verdict.judge() is None
    result = await turn.end()
    assert (result.verified, result.known_failures) == (False, (KNOWN,))


async def test_a_new_failure_is_not_forgiven(turn):
    turn.write(BREAK_ZERO)
    assert "test_zero" in await turn.verdict.judge()


async def test_mending_the_known_failures_is_verified(turn):
    turn.write(FIX_CALC)
    assert await turn.verdict.judge() is None
    result = await turn.end()
    assert (result.verified, result.known_failures) == (True, ())


async def test_a_known_failure_may_not_be_bent(turn):
    turn.write({"test_calc.py": (", 5)", ", -1)")})
    assert "TESTS_WEAKENED" in await turn.verdict.judge()


async def test_a_test_may_be_added_beside_a_known_failure(turn, stage):
    turn.write({"test_calc.py": stage.read("test_calc.py") + "    def test_more(self): pass\n"})
    assert await turn.verdict.judge() is None
    assert stage.runs == ["baseline", "verdict", "originals"]


async def test_a_run_that_dies_after_a_known_failure_is_not_forgiven(turn):
    turn.write({"calc.py": ("return", "b or __import__('os')._exit(1); return")})
    assert "Not done yet" in await turn.verdict.judge()


@pytest.mark.parametrize(
    ("project", "edits"),
    [
        (UNIT, {"calc.py": ""}),
        (PY, {"calc.py": ""}),
        pytest.param(GO, {"calc.go": ("return a - b", "panic(1)")}, marks=needs("go")),
    ],
)
async def test_a_run_that_loads_nothing_or_panics_is_not_forgiven(stage, project, edits):
    stage.write(project.files)
    stage.write(edits)
    run = await run_tests(stage.shell, project.check, timeout=None)
    assert run.failures
    assert not forgive(run, run.failures).forgiven


@needs("go")
async def test_an_ordinary_go_failure_is_forgiven(stage):
    stage.write(GO.files)
    assert forgive(await run_tests(stage.shell, GO.check, timeout=None), ["calc.TestAdd"]).forgiven


async def test_a_check_that_names_no_test_forgives_nothing(stage):
    turn = await stage.begin("false", allow_known_failures=True)
    assert "nothing is forgiven" in stage.notices
    assert not turn.verdict.briefing()
    assert "Not done yet" in await turn.verdict.judge()


async def test_what_the_first_run_leaves_is_not_a_change(stage):
    turn = await stage.begin("echo > report.xml", allow_known_failures=True)
    assert await turn.verdict.judge() is None
    assert await turn.changes.end() == []


async def test_a_later_turn_forgives_only_what_failed_before_the_first(stage):
    stage.write(UNIT.files)
    first = await stage.begin(UNIT.check)
    first.write(BREAK_ZERO)
    await first.end()
    for _ in range(2):
        turn = await stage.begin(UNIT.check, allow_known_failures=True)
        assert turn.bench.known_failures == {UNIT.check: (KNOWN,)}
        assert stage.read("calc.py") != CALC["calc.py"]
        await turn.end()
    assert stage.runs == ["baseline"]


@pytest.mark.parametrize(("start", "suggested"), [({}, True), (FIX_CALC, False)])
async def test_the_flag_is_suggested_unless_the_failing_tests_were_seen_to_pass(stage, start, suggested):
    stage.write(UNIT.files)
    stage.write(start)
    turn = await stage.begin(UNIT.check, withheld=["DB_PASSWORD"])
    await turn.bench.check("model")
    turn.write(CALC)
    assert "Withheld from commands: DB_PASSWORD" in await turn.verdict.judge()
    with pytest.raises(AgentError) as raised:
        await turn.verdict.judge()
    assert "withheld from commands: DB_PASSWORD" in raised.value.cause
    assert any("--allow-known-failures" in step for step in raised.value.next_steps) == suggested
