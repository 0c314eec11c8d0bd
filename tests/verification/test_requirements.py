import pytest

from latchwork.core.events import Suite
from latchwork.verification.requirements import missing_program
from latchwork.verification.suites import is_affected

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("command", ["absent", "absent -q && true", "CI=1 absent -q"])
async def test_a_program_that_the_check_cannot_do_without_is_missed(stage, command):
    assert await missing_program(command, stage.shell) == "absent"


@pytest.mark.parametrize(
    "command", ["sh x", "cd x", "[ -e x ]", "./absent.sh", "absent || true", "PATH=bin absent", "$RUNNER -q"]
)
async def test_builtins_scripts_and_alternatives_are_not(stage, command):
    assert await missing_program(command, stage.shell) is None


WEB = Suite("cd web && npm test", "web/package.json", "web", ("javascript",))
SITE = Suite("cd site && npm test", "site/package.json", "site", ("javascript",))
OPAQUE = Suite("make test", "Makefile")


@pytest.mark.parametrize(
    ("suite", "paths", "expected"),
    [
        (WEB, ["web/a.tsx"], True),
        (WEB, ["README.md", "shared/a.js"], True),
        (WEB, ["site/a.js", "web/a.py", "web/README.md"], False),
        (OPAQUE, ["README.md"], True),
        (OPAQUE, [], False),
    ],
)
def test_a_suite_is_called_for_by_files_of_its_language_that_are_not_another_suites(suite, paths, expected):
    assert is_affected(suite, [WEB, SITE, OPAQUE], paths) == expected
