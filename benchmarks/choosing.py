"""Time how long the edit format `whole` takes to choose its code: `python -m benchmarks.choosing [FILES]`.

The time runs from the end of the check to the request's journal record, in the real command.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.support.command import Project
from tests.support.projects import RED
from tests.support.server import say

# The second names an identifier, which makes us read every source file in search of it.
PROMPTS = {
    "from the failing tests": "The tests fail. Find the bug and fix it.",
    "with a search of all files": "Fix `add`, and keep `scale_7_3` as it is.",
}
RUNS = 5


def seconds_to_choose(project, prompt):
    flags = "--edit-format", "whole", "--max-iterations", "1", "--jsonl"
    ran = project.run([say("I do not know.")], *flags, prompt=prompt)
    events = [json.loads(line) for line in ran.stdout.splitlines()]
    first = {event["type"]: event for event in reversed(events)}
    assert "calc.py" in first["files_shown"]["paths"]
    return first["files_shown"]["time"] - first["check"]["time"]


def main(count):
    sources = {
        f"pkg{number // 100}/mod{number}.py": "".join(
            f"def scale_{number}_{factor}(value):\n    return value * {factor}\n\n\n" for factor in range(40)
        )
        for number in range(count)
    }
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder).resolve()).write(sources | RED).commit()
        for name, prompt in PROMPTS.items():
            times = sorted(seconds_to_choose(project, prompt) for _ in range(RUNS))
            print(f"{count:,} files, {name}: median {times[RUNS // 2]:.2f} s, slowest {times[-1]:.2f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
