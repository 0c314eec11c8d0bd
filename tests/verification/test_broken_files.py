import shutil
import sys

import pytest

pytestmark = pytest.mark.anyio

MARKERS = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n"
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs node")


async def feedback_on(stage, before, after, check="true"):
    stage.write(before)
    turn = await stage.begin(check)
    turn.write(after)
    return await turn.verifier.verify()


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        (
            {"cli.py": "x = 1\n"},
            {"cli.py": "x = (\n"},
            "cli.py does not parse: '(' was never closed (line 1)",
        ),
        ({}, {"my tools/new.py": "return 1\n"}, "my tools/new.py does not parse"),
        ({}, {"run.sh": "if true; then\n"}, "run.sh does not parse"),
        ({"guide.md": "a\n"}, {"guide.md": MARKERS}, "guide.md has conflict markers"),
        pytest.param({}, {"a.js": "function f( {\n"}, "a.js does not parse", marks=needs_node),
    ],
)
async def test_a_green_check_is_sent_back_for_a_file_that_the_turn_broke(stage, before, after, problem):
    assert problem in await feedback_on(stage, before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"old.py": "print 1\n"}, {"old.py": "print 2\n"}),
        ({"gone.py": "x = 1\n"}, {"gone.py": None}),
        ({}, {"tests/fixtures/bad.py": "x = (\n", "{{name}}/a.py": "import {{name}}\n"}),
        ({}, {"legacy.py": "# coding: latin-1\nx = '\xe9'\n".encode("latin-1"), "bom.py": "\ufeffx = 1\r\n"}),
        ({"tsconfig.json": "{}"}, {"tsconfig.json": "{} // A comment."}),
        ({"package.json": '{"dependencies": {"react": "*"}}'}, {"a.js": "const a = <b />;\n"}),
        ({"merging.md": MARKERS}, {"merging.md": f"This is a conflict:\n{MARKERS}"}),
    ],
)
async def test_what_was_broken_before_or_is_no_source_is_let_through(stage, before, after):
    assert await feedback_on(stage, before, after) is None


async def test_python_is_judged_by_the_interpreter_that_the_check_names(stage):
    stage.write({"env/python": '#!/bin/sh\n[ "$1" = -V ] || echo "latchwork-syntax 0 too new for me"\n'})
    (stage.root / "env/python").chmod(0o755)
    assert "too new for me" in await feedback_on(stage, {}, {"a.py": "x = 1\n"}, "env/python -V")
    assert await feedback_on(stage, {}, {"b.py": "x = 1\n"}, f"{sys.executable} -V") is None
