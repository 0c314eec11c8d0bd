"""Which runs a verdict costs, and what the verifier remembers from one request to finish to the next."""

import pytest

from latchwork.core.errors import AgentError, ExitReason

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("mode", "runs"),
    [
        ("strict", ["verdict", "originals", "control"]),
        ("guarded", ["verdict", "originals", "baseline", "control"]),
    ],
)
async def test_the_originals_run_once_for_the_same_files(stage, mode, runs):
    stage.write({"tests/data": "old"})
    turn = await stage.begin("grep -q new tests/data", edits=mode, compare=False)
    turn.write({"tests/data": "new"})
    assert ExitReason.TESTS_WEAKENED.code in await turn.verifier.verify()
    with pytest.raises(AgentError) as raised:
        await turn.verifier.verify()
    assert (raised.value.reason, stage.runs) == (ExitReason.TESTS_WEAKENED, runs)


@pytest.mark.parametrize(("check", "mode"), [("true", "free"), ("false", "guarded")])
async def test_the_originals_do_not_run_if_edits_are_free_or_the_check_is_red(stage, check, mode):
    stage.write({"tests/data": "old"})
    turn = await stage.begin(check, edits=mode, compare=False)
    turn.write({"tests/data": "new"})
    await turn.verifier.verify()
    assert stage.runs == ["verdict"]
    assert (await turn.end()).edited_tests == ("tests/data",)


async def test_a_fallback_check_is_the_check_for_the_rest_of_its_turn_only(stage):
    turn = await stage.begin()
    await turn.check_runner.run_test_command("false", None)
    assert turn.check_runner.checks == ()
    assert "Not done yet" in await turn.verifier.verify()
    assert turn.check_runner.checks == ("false",)
    await turn.end()
    assert (await stage.begin()).check_runner.checks == ()
