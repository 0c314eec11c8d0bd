import asyncio
from contextlib import closing

import pytest

from latchwork.workspace.lock import WorkspaceLock

pytestmark = pytest.mark.anyio


async def test_a_second_run_says_so_and_waits_but_another_workspace_does_not(tmp_path):
    waiting, order = asyncio.Event(), []

    def lock(name):
        return closing(WorkspaceLock(tmp_path / name, tmp_path / "store"))

    async def second():
        with lock("a") as same:
            await same.acquire(lambda _notice: waiting.set())
            order.append("second")

    with lock("a") as first, lock("b") as other:
        await first.acquire(pytest.fail)
        task = asyncio.create_task(second())
        await waiting.wait()
        await first.acquire(pytest.fail)  # The next attempt of the same run does not wait.
        await other.acquire(pytest.fail)
        order.append("first")
    await task
    assert order == ["first", "second"]
