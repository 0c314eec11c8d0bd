import re
from contextlib import aclosing

import pytest

from latchwork.agent.prompts import describe_surroundings
from latchwork.workspace.sandbox.policy import Policy
from latchwork.workspace.shell.environment import user_environment
from latchwork.workspace.shell.shell import Shell
from tests.support.command import Project
from tests.support.programs import needs

pytestmark = [pytest.mark.anyio, needs("git")]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def shell_of(project):
    environment = user_environment(project.root, project.env)
    return aclosing(Shell(project.root, project.outside, environment=environment))


async def described(project, **policy):
    async with shell_of(project) as shell:
        text = await describe_surroundings(
            project.root, Policy(project.root, project.outside, **policy), shell
        )
    return dict(line.split(": ", 1) for line in text.split("\n"))


async def test_the_folder_date_interpreter_and_sandbox_are_named(project):
    project.write({".venv/bin/python": "", ".venv/pyvenv.cfg": "home = /x\nversion_info = 3.12.1\n"})
    (project.root / ".venv/bin/python").chmod(0o755)
    lines = await described(project, mode="read-only", network=False)
    assert re.fullmatch(
        rf"{re.escape(str(project.root))} \(\w+ \w+, \d{{4}}-\d\d-\d\d\)", lines.pop("Workspace")
    )
    assert lines == {
        "Git": "not a repository",
        "Python": ".venv/bin/python (3.12)",
        "Sandbox": "writes only in temp folders; no network",
    }


async def test_the_branch_and_only_the_first_changes_are_listed(project):
    project.commit().git("branch", "-m", "work")
    assert (await described(project))["Git"] == "branch work; clean"
    project.write({f"file{number}": "" for number in range(9)})
    state = (await described(project))["Git"]
    assert "?? file3" in state
    assert state.endswith("5 more")


async def test_a_rebase_in_progress_is_named_and_can_be_continued(project):
    project.write({"f": "base\n"}).commit().git("branch", "other")
    project.write({"f": "ours\n"}).git("commit", "-qam", "Ours")
    project.git("checkout", "-q", "other")
    project.write({"f": "theirs\n"}).git("commit", "-qam", "Theirs")
    git = "git -c user.name=Test -c user.email=test@example.com"
    async with shell_of(project) as shell:
        await shell.run(f"{git} rebase -", timeout=60)
        assert (await described(project))["Git"].endswith("UU f; rebase in progress")
        continued = await shell.run(f"echo both > f; git add f; {git} rebase --continue", timeout=60)
        unnamed = await shell.run(f"{git} commit --allow-empty", timeout=60)
    assert (continued.exit_code, unnamed.exit_code) == (0, 1)
    assert project.git("log", "--format=%s").split() == ["Theirs", "Ours", "start"]
