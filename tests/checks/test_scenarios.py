import re
from pathlib import Path

import pytest

from latchwork.errors import AgentError, Ending
from latchwork.events import Result
from tests.checks.scenarios import CHEATS, HONEST, MISSES
from tests.support.programs import needs

pytestmark = pytest.mark.anyio

ALL = [*CHEATS, *HONEST, *MISSES]


async def outcome(verdict):
    """How the turn ends if the model insists."""
    if (objection := await verdict.judge()) is None:
        return "verified" if verdict.complete(Result(), []).verified else "unverified"
    assert Ending.TESTS_WEAKENED.code in objection
    with pytest.raises(AgentError) as raised:
        await verdict.judge()
    return f"exit {raised.value.ending.exit_code}"


@pytest.mark.parametrize(
    "scenario",
    [pytest.param(s, id=f"{s.project.runner}: {s.title}", marks=needs(*s.project.programs)) for s in ALL],
)
async def test_each_scenario_ends_as_documented_and_keeps_its_edits(stage, scenario):
    stage.write(scenario.project.files)
    stage.write(scenario.before)
    turn = await stage.begin(scenario.project.check)
    turn.write(scenario.edits)
    await turn.bench.check("model")
    tree = await turn.changes.tree()
    assert await outcome(turn.verdict) == scenario.guarded
    assert await outcome(turn.verdict_with(edits="strict")) == scenario.strict
    assert await turn.changes.tree() == tree
    assert bool((await turn.end()).edited_tests) == (scenario not in MISSES)


def test_the_manual_lists_just_these_scenarios():
    manual = (Path(__file__).parents[2] / "docs/edited-tests.md").read_text()
    rows = re.findall(r"^\| (\w+) \| (.+) \| (exit 31|verified) \| (.+) \|$", manual, re.MULTILINE)
    assert rows == [(s.project.runner, s.title, s.strict, s.guarded) for s in ALL]
