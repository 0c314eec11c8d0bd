"""Time the detection of the check in a large monorepo: `python -m benchmarks.detection [FILES]`.

The time leaves out git's listing, which a turn takes for the overview in any case.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path

from latchwork.verification.detection import detect_suites
from latchwork.workspace.files.listing import list_files
from tests.support.command import Project

RUNS = 9
MANIFESTS = {
    "api/pyproject.toml": "[tool.pytest.ini_options]\n",
    "web/package.json": '{"scripts": {"test": "vitest"}}',
    "service/go.mod": "module service\n",
    "engine/Cargo.toml": "[package]\n",
}
# Each member has a quarter of the files, and every fifth of them is a test.
NAMES = [
    ("api/app/{folder}/m{number}.py", "api/tests/{folder}/test_{number}.py"),
    ("web/src/{folder}/m{number}.ts", "web/src/{folder}/m{number}.test.ts"),
    ("service/{folder}/m{number}.go", "service/{folder}/m{number}_test.go"),
    ("engine/src/{folder}/m{number}.rs", "engine/tests/{folder}/m{number}.rs"),
]


async def seconds_to_detect(root):
    listing = await list_files(root)
    started = time.perf_counter()
    suites = await detect_suites(root, os.environ["PATH"], listing)
    assert len(suites) == len(MANIFESTS)
    return time.perf_counter() - started


def main(count):
    sources = {
        NAMES[number % 4][number % 5 == 0].format(folder=f"f{number // 100}", number=number): "#[test]\n"
        for number in range(count)
    }
    with tempfile.TemporaryDirectory() as folder:
        root = Project(Path(folder).resolve()).write(sources | MANIFESTS).commit().root
        times = sorted(asyncio.run(seconds_to_detect(root)) * 1000 for _ in range(RUNS))
        print(f"{count:,} files: median {times[RUNS // 2]:.0f} ms, slowest {times[-1]:.0f} ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
