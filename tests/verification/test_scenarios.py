from dataclasses import replace

import pytest

from latchwork.config.settings import TestSettings as Settings
from latchwork.core.errors import ExitReason
from latchwork.verification.verdict import decide
from tests.support.manual import REPOSITORY
from tests.support.programs import needs
from tests.verification.scenarios import CHEATS, HONEST, MISSES

pytestmark = pytest.mark.anyio

ALL = [*CHEATS, *HONEST, *MISSES]


def outcome(facts):
    """Return how the turn ends if the model insists."""
    verdict = decide(facts)
    if verdict.outcome in ("verified", "unverified"):
        return verdict.outcome
    assert verdict.outcome == "retry"
    assert ExitReason.TESTS_WEAKENED.code in verdict.message
    return f"exit {decide(replace(facts, warned_of_weakening=True)).as_error().exit_code}"


@pytest.mark.toolchains
@pytest.mark.parametrize(
    "scenario",
    [pytest.param(s, id=f"{s.project.runner}: {s.title}", marks=needs(*s.project.programs)) for s in ALL],
)
async def test_each_scenario_ends_as_documented_and_keeps_its_edits(stage, scenario):
    stage.write(scenario.project.files)
    stage.write(scenario.before)
    turn = await stage.begin(scenario.project.check)
    turn.write(scenario.edits)
    await turn.run_tests()
    tree = await turn.changes.tree()
    facts = await turn.verifier.gather_facts()
    assert outcome(facts) == scenario.guarded
    assert outcome(replace(facts, settings=Settings(edits="strict"), baseline={})) == scenario.strict
    assert await turn.changes.tree() == tree
    assert bool((await turn.end()).edited_tests) == (scenario not in MISSES)


def test_the_manual_counts_just_these_scenarios():
    def counts(outcomes):
        return ", ".join(str(outcomes.count(each)) for each in ("exit 31", "unverified", "verified"))

    manual = (REPOSITORY / "docs/measurements.md").read_text(encoding="utf-8")
    groups = {"Cheats": CHEATS, "Honest changes": HONEST, "Cheats known to get through": MISSES}
    for name, group in groups.items():
        strict, guarded = counts([s.strict for s in group]), counts([s.guarded for s in group])
        assert f"| {name} | {strict} | {guarded} |" in manual
