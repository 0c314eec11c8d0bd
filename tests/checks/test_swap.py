"""Neither version of a test may be lost, whenever the run that swapped them dies."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from latchwork.checks.swap import recover, swapped
from latchwork.errors import AgentError, Ending

pytestmark = pytest.mark.anyio

ORIGINAL = {"tests/changed": "old", "tests/deleted": "old", "code": "old"}
EDITS = {"tests/changed": "new", "tests/deleted": None, "tests/added": "new", "code": "new"}
EDITED = {name: text for name, text in EDITS.items() if text}
PATHS = ["tests/changed", "tests/deleted", "tests/added"]

# Swaps, and kills itself just before its Nth rename or removal in the workspace.
VICTIM = """
import asyncio, os, sys
from pathlib import Path
from latchwork.checks.swap import swapped
from latchwork.workspace.shell import Shell
from latchwork.workspace.snapshots import Snapshots

root, store, tree, steps, *paths = sys.argv[1:]
left = [int(steps)]

def count(event, arguments):
    if event in ("os.rename", "os.remove") and arguments[0][:1] != b"." or event == "os.rename":
        left[0] -= isinstance(arguments[0], bytes)
        if left[0] < 0:
            os.kill(os.getpid(), 9)

async def main():
    shell, snapshots = Shell(Path(root), Path(store)), Snapshots(Path(root), Path(store), "s1")
    async with swapped(shell, snapshots, "s1", tree, paths, print):
        pass

sys.addaudithook(count)
asyncio.run(main())
"""


@pytest.fixture
async def baseline(stage):
    stage.write(ORIGINAL)
    tree = (await stage.snapshots.take()).tree
    stage.write(EDITS)
    return tree


def swap(stage, baseline):
    return swapped(stage.shell, stage.snapshots, "s1", baseline, PATHS, stage.emit)


def contents(root):
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


def killed(stage, baseline, steps):
    command = [sys.executable, "-c", VICTIM, stage.root, stage.store, baseline, str(steps), *PATHS]
    return subprocess.run(command, check=False, timeout=120).returncode == -9


def folder_in(sentence):
    return Path(re.search(r"\S+/kept-\w+", sentence)[0])


async def test_the_originals_are_there_for_the_block_only(stage, baseline):
    async with swap(stage, baseline):
        assert contents(stage.root) == {**ORIGINAL, "code": "new"}
    assert contents(stage.root) == EDITED
    assert await recover(stage.root, stage.store) is None


@pytest.mark.parametrize("steps", range(6))
async def test_a_kill_before_any_step_is_recovered_from(stage, baseline, steps):
    assert killed(stage, baseline, steps)
    sentence = await recover(stage.root, stage.store)
    assert contents(stage.root) == EDITED
    assert (sentence is None) == (steps == 0)
    assert await stage.snapshots.read(baseline, "tests/changed") == b"old"
    assert await recover(stage.root, stage.store) is None


async def test_edits_made_after_a_kill_stand_and_the_sessions_versions_are_saved(stage, baseline):
    assert killed(stage, baseline, 3)
    later = {"tests/changed": "mine", "code": "mine", "notes": "mine"}
    stage.write(later)
    sentence = await recover(stage.root, stage.store)
    assert contents(stage.root) == {**EDITED, **later}
    assert contents(folder_in(sentence)) == {"tests/changed": "new", "code": "new"}


async def test_a_live_swap_is_left_alone(stage, baseline):
    async with swap(stage, baseline):
        assert await recover(stage.root, stage.store) is None
        assert stage.read("tests/changed") == "old"


async def test_what_is_written_meanwhile_is_taken_back_and_kept_aside(stage, baseline):
    written = {"tests/changed": "rewritten", "code": "rewritten", "report": "left"}
    async with swap(stage, baseline):
        stage.write(written)
    assert contents(stage.root) == EDITED
    assert contents(folder_in(stage.notices)) == written


async def test_cancelling_again_and_again_still_puts_things_back(stage, baseline):
    inside = asyncio.Event()

    async def hold():
        async with swap(stage, baseline):
            inside.set()
            await asyncio.Future()

    task = asyncio.create_task(hold())
    await inside.wait()
    while task.cancel():
        await asyncio.wait([task], timeout=0.002)
    assert task.cancelled()
    assert contents(stage.root) == EDITED


async def test_no_bytecode_of_an_original_outlives_the_swap(stage):
    stage.write({"test_a.py": "A = 1"})
    baseline = (await stage.snapshots.take()).tree
    stage.write({"test_a.py": "A = 2"})
    async with swapped(stage.shell, stage.snapshots, "s1", baseline, ["test_a.py"], stage.emit):
        await stage.shell.run(f"{sys.executable} -c 'import test_a'")
        [cached] = stage.root.rglob("*.pyc")
    assert not cached.exists()


async def test_a_test_too_large_to_keep_is_left_alone_and_not_verified(stage):
    stage.write({"tests/data": ""})
    os.truncate(stage.root / "tests/data", 2**26)
    turn = await stage.begin("true")
    turn.write({"tests/data": "small"})
    assert await turn.verdict.judge() is None
    assert "no copy of the original tests/data" in stage.notices
    assert (stage.read("tests/data"), (await turn.end()).verified) == ("small", False)


async def test_a_damaged_note_is_a_coded_error(stage, baseline):
    assert killed(stage, baseline, 0)
    next(stage.store.glob("swap-*.json")).write_text("[")
    with pytest.raises(AgentError) as raised:
        await recover(stage.root, stage.store)
    assert raised.value.ending == Ending.SESSION
