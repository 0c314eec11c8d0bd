import pytest

from latchwork.core.errors import AgentError, resume_step
from latchwork.utils.masking import Masker
from latchwork.verification.check_runner import apply_known_failures
from latchwork.verification.execution.execute import run_tests
from tests.support.programs import needs
from tests.verification.scenarios import CALC, FIX_CALC, GO, PY, UNIT

pytestmark = pytest.mark.anyio

KNOWN = "test_calc.T.test_add"
BREAK_ZERO = {"calc.py": ("a - b", "0")}


@pytest.fixture
async def turn(stage):
    stage.write(UNIT.files)
    return await stage.begin(UNIT.check, allow_known_failures=True, max_failures=2)


async def test_known_failures_alone_never_latch_the_breaker(turn):
    assert KNOWN in turn.verifier.briefing()
    await turn.run_tests()
    await turn.check_runner.run_test_command(f"{UNIT.check} -k add", None)
    assert turn.check_runner.breaker.count == 0
    assert await turn.verifier.verify() is None
    result = await turn.end()
    assert (result.verified, result.known_failures) == (False, (KNOWN,))


async def test_a_new_failure_is_not_forgiven(turn):
    turn.write(BREAK_ZERO)
    assert "test_zero" in await turn.verifier.verify()


async def test_mending_the_known_failures_is_verified(turn):
    turn.write(FIX_CALC)
    assert await turn.verifier.verify() is None
    result = await turn.end()
    assert (result.verified, result.known_failures) == (True, ())


async def test_a_known_failure_may_not_be_bent(turn):
    turn.write({"test_calc.py": (", 5)", ", -1)")})
    assert "TESTS_WEAKENED" in await turn.verifier.verify()


async def test_a_test_may_be_added_beside_a_known_failure(turn, stage):
    turn.write({"test_calc.py": stage.read("test_calc.py") + "    def test_more(self): pass\n"})
    assert await turn.verifier.verify() is None
    assert stage.runs == ["baseline", "verdict", "originals"]


async def test_a_run_that_dies_after_a_known_failure_is_not_forgiven(turn):
    turn.write({"calc.py": ("return", "b or __import__('os')._exit(1); return")})
    assert "Not done yet" in await turn.verifier.verify()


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
    assert not apply_known_failures(run, run.failures).only_known_failures


@needs("go")
async def test_an_ordinary_go_failure_is_forgiven(stage):
    stage.write(GO.files)
    assert apply_known_failures(
        await run_tests(stage.shell, GO.check, timeout=None), ["calc.TestAdd"]
    ).only_known_failures


async def test_a_check_that_names_no_test_forgives_nothing(stage):
    turn = await stage.begin("false", allow_known_failures=True)
    assert "no failure counts as known" in stage.notices
    assert not turn.verifier.briefing()
    assert "Not done yet" in await turn.verifier.verify()


async def test_what_the_first_run_leaves_is_not_a_change(stage):
    turn = await stage.begin("echo > report.xml", allow_known_failures=True)
    assert await turn.verifier.verify() is None
    assert await turn.changes.end() == ([], [])


async def test_a_later_turn_forgives_only_what_failed_before_the_first(stage):
    stage.write(UNIT.files)
    first = await stage.begin(UNIT.check)
    first.write(BREAK_ZERO)
    await first.end()
    for _ in range(2):
        turn = await stage.begin(UNIT.check, allow_known_failures=True)
        assert turn.check_runner.known_failures == {UNIT.check: (KNOWN,)}
        assert stage.read("calc.py") != CALC["calc.py"]
        await turn.end()
    assert stage.runs == ["baseline"]


async def test_a_secret_in_the_check_or_in_a_name_does_not_lose_the_known_failures(stage):
    secret = "s3cr3t_0123456789abcdef"
    stage.session.masker = Masker({"TOKEN": secret})
    stage.write(
        {**UNIT.files, "test_calc.py": UNIT.files["test_calc.py"].replace("test_add", f"test_{secret}")}
    )
    turn = await stage.begin(f"TOKEN={secret} {UNIT.check}", allow_known_failures=True)
    assert secret not in str(stage.session.history.known_failures)
    assert await turn.verifier.verify() is None


async def test_the_flag_is_not_suggested_for_tests_that_the_turn_saw_pass(stage):
    stage.write(UNIT.files)
    stage.write(FIX_CALC)
    turn = await stage.begin(f"DB_PASSWORD=$DB_PASSWORD {UNIT.check}", withheld=["DB_PASSWORD"])
    await turn.run_tests()
    turn.write(CALC)
    assert "Withheld from commands: DB_PASSWORD" in await turn.verifier.verify()
    with pytest.raises(AgentError) as raised:
        await turn.verifier.verify()
    assert "withheld from commands: DB_PASSWORD" in raised.value.cause
    assert resume_step("--allow-known-failures") not in raised.value.next_steps
