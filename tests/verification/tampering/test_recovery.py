"""Version 0.1.0 swapped the original tests into the workspace, and may have been killed meanwhile."""

import fcntl
import json
import re
from pathlib import Path

import pytest

from latchwork.core.errors import AgentError, ExitReason
from latchwork.verification.tampering.recovery import recover
from latchwork.workspace.snapshots.snapshots import folder_name

pytestmark = pytest.mark.anyio

ORIGINAL = {"tests/changed": "old", "tests/deleted": "old", "code": "old"}
EDITS = {"tests/changed": "new", "tests/deleted": None, "tests/added": "new", "code": "new"}
EDITED = {name: text for name, text in EDITS.items() if text}
PATHS = ["tests/changed", "tests/deleted", "tests/added"]


async def killed(stage, swapped):
    """Leave the workspace and the record as a run did that was killed after swapping so many files."""
    stage.write(ORIGINAL)
    baseline = (await stage.snapshots.take()).tree
    stage.write(EDITS)
    own = (await stage.snapshots.take()).tree
    record = stage.store / f"swap-{folder_name(stage.root.resolve())}.json"
    record.write_text(json.dumps({"session": "s1", "own": own, "borrowed": baseline, "paths": PATHS}))
    await stage.snapshots.restore(baseline, PATHS[:swapped])
    return record


def contents(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("swapped", range(4))
async def test_a_kill_before_any_step_is_recovered_from(stage, swapped):
    await killed(stage, swapped)
    sentence = await recover(stage.root, stage.store)
    assert contents(stage.root) == EDITED
    assert (sentence is None) == (swapped == 0)
    assert await recover(stage.root, stage.store) is None


async def test_edits_made_after_a_kill_stand_and_the_sessions_versions_are_saved(stage):
    await killed(stage, 3)
    later = {"tests/changed": "mine", "code": "mine", "notes": "mine"}
    stage.write(later)
    sentence = await recover(stage.root, stage.store)
    assert contents(stage.root) == {**EDITED, **later}
    assert contents(Path(re.search(r"\S+/kept-\w+", sentence)[0])) == {"tests/changed": "new", "code": "new"}


async def test_a_live_swap_is_left_alone(stage):
    record = await killed(stage, 3)
    with record.with_suffix(".lock").open("wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert await recover(stage.root, stage.store) is None
    assert stage.read("tests/changed") == "old"


async def test_a_damaged_note_is_a_coded_error(stage):
    (await killed(stage, 0)).write_text("[")
    with pytest.raises(AgentError) as raised:
        await recover(stage.root, stage.store)
    assert raised.value.reason == ExitReason.SESSION
