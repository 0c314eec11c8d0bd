from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.edit_formats.references import ProjectIndex
from latchwork.agent.edit_formats.selection import Clues, select

OTHERS = {f"other/m{n}.py": f"def other{n}():\n    return {n}\n" for n in range(50)}
LONG = "import math\n" + "".join(f"\n\ndef step{n}(a):\n    return a + {n}\n" for n in range(400))
STEPS = {
    "geo/steps.py": LONG,
    "test_walk.py": "from geo.steps import step250\n\n\ndef test_far():\n    assert step250(0) == 1\n",
}
FAILING = Clues("Fix it.", ["test_walk.py::test_far"])


def index_of(files, hidden=()):
    files = OTHERS | files
    return ProjectIndex(
        Path("/repo"), set(files), files.get, lambda path: path not in hidden, lambda path: "test" in path
    )


def shown(files, clues, room=8000, hidden=()):
    return {each.path: each.text for each in select(index_of(files, hidden), clues, room).excerpts}


@pytest.mark.parametrize(
    ("test", "test_text", "source", "source_text"),
    [
        (
            "test_a.py",
            "from geo import box\ndef test_it():\n    box.area()\n",
            "src/geo/box.py",
            "def area(): 1\n",
        ),
        (
            "test/a.js",
            "import { area } from '../lib/box.js';\narea();\n",
            "lib/box.js",
            "function area() {\n}\n",
        ),
        ("geo/a_test.go", "func TestIt(t *T) {\n\tArea()\n}\n", "geo/box.go", "func Area() {\n}\n"),
    ],
    ids=["python", "javascript", "go"],
)
def test_a_failing_test_brings_the_code_that_it_uses_and_no_other(test, test_text, source, source_text):
    files = {test: test_text, source: source_text}
    assert shown(files, Clues("Fix it.", ["it"], f"{test}:3: wrong")) == files


def test_of_a_long_file_only_the_imports_and_the_relevant_definitions_are_shown():
    selection = select(index_of(STEPS), FAILING, 8000)
    text = next(each.text for each in selection.excerpts if each.path == "geo/steps.py")
    assert "import math" in text and "return a + 250" in text and "step100" not in text
    assert selection.originals["geo/steps.py"] == LONG and not selection.is_whole("geo/steps.py")


def test_a_traceback_shows_the_function_around_its_line():
    line = LONG.split("\n").index("    return a + 300") + 1
    clues = Clues("Fix it.", failure_output=f'File "/repo/geo/steps.py", line {line}, in it')
    assert "def step300" in shown(STEPS, clues)["geo/steps.py"]


def test_a_function_that_the_request_names_is_found_without_any_test():
    assert "def step42(" in shown(STEPS, Clues("Make `step42` faster."))["geo/steps.py"]


def test_a_file_that_may_not_be_read_is_never_shown():
    clues = Clues("Fix `step250` in geo/steps.py.", FAILING.failing_tests, "geo/steps.py:5", ["geo/steps.py"])
    paths = shown(STEPS, clues, hidden=["geo/steps.py"])
    assert "test_walk.py" in paths and "geo/steps.py" not in paths


def test_only_names_of_missing_files_in_the_project_are_new_files():
    request = "With Node.js, e.g. v20.1, port steps.py to lib/steps.js, not /etc/a.js or ../b.js."
    assert select(index_of(STEPS), Clues(request), 8000).new_files == ["lib/steps.js"]


@pytest.mark.parametrize(
    ("path", "text", "expected"),
    [
        ("geo/sub/a.py", "from ..box import area", ["geo/box.py"]),
        (
            "a.py",
            "from geo import (  # both\n    box,  # the first\n    bag,\n)",
            ["geo/box.py", "geo/bag.py"],
        ),
        ("web/a.js", "const lib = require('./lib');\nimport fs from 'fs';", ["web/lib/index.js"]),
        ("main.go", 'import (\n\t"fmt"\n\t"example.com/app/store"\n)', ["store/db.go"]),
    ],
)
def test_imports_lead_to_the_projects_own_files(path, text, expected):
    files = dict.fromkeys(["geo/box.py", "geo/bag.py", "web/lib/index.js", "store/db.go"], "")
    assert index_of(files).imported_by(path, text) == expected


@given(st.integers(0, 3000))
def test_what_is_shown_fits_the_room(room):
    files = {"a.py": LONG[:4000].rpartition("def")[0], "b.md": "caf\u00e9\n" * 900}
    texts = shown(files, Clues("Change a.py and b.md."), room).values()
    # The blank lines that mark gaps are not counted.
    assert sum(len(line.encode()) + 1 for text in texts for line in text.split("\n") if line) <= room
