"""A resumed session keeps its baseline and its restrictions, even after an export or a move."""

import shutil

import pytest

from tests.support.projects import FIX, RED, write
from tests.support.server import call, calls, finish, forever

WEAKEN = call("edit_file", path="test_calc.py", old="5)", new="-1)")
PRICES = "[model.price]\ninput = 1\noutput = 1\n"


def exported(project):
    assert project.agent("export", "last", project.outside / "export").exit_code == 0
    return project.outside / "export"


def test_a_weakened_test_is_still_caught_in_an_export_and_in_an_export_of_that(project):
    project.write(RED).run([WEAKEN, forever(finish())], "--test-edits", "strict").ended("TESTS_WEAKENED")
    for _ in range(2):
        project.resume(exported(project), [forever(finish())]).ended("TESTS_WEAKENED")


def test_unjudged_work_counts_as_a_change_after_an_import(project):
    project.write(RED).run([FIX], "--require-changes", "--max-iterations", "1").ended("MAX_ITERATIONS")
    assert project.resume(exported(project), [finish()], "--json").ended().json["changed_files"] == [
        "calc.py"
    ]


def test_the_projects_config_does_not_loosen_an_exported_session(project):
    project.write({"agent.toml": '[sandbox]\nmode = "workspace"\n'})
    project.run([finish()], "--sandbox", "read-only").ended()
    assert project.resume(exported(project), [write("a"), finish()]).ended().line["changed"] == "0"


def test_a_workspace_that_has_moved_keeps_its_baseline_and_its_undo(project):
    first = project.write(RED).run([WEAKEN, forever(finish())]).ended("TESTS_WEAKENED")
    project.root = shutil.move(project.root, project.outside / "moved")
    project.resume(first.session, []).ended("SESSION")
    project.resume(first.session, [forever(finish())], "-C", ".").ended("TESTS_WEAKENED")
    assert project.agent("undo", "last").exit_code == 0
    assert project.read("test_calc.py") == RED["test_calc.py"]


@pytest.mark.parametrize("flags", [["--isolated"], ["-m", "openai-compatible/dearer"]])
def test_a_money_cap_is_not_left_without_its_prices(project, flags):
    if "--isolated" in flags:
        project.user_config(f"[limits]\nmax_cost = 1\n{PRICES}")
        project.run([finish()]).ended()
    else:
        project.run(
            [finish()], "--max-cost=1", "--set=model.price.input=1", "--set=model.price.output=1"
        ).ended()
    project.resume("last", [], *flags).ended("CONFIG")


def test_a_next_step_names_the_config_file_that_holds_the_key(project):
    (project.outside / "key.toml").write_text('[model]\napi_key = "sk-dummy-51c0ffee"\n')
    stopped = project.run(
        [calls(write("a"))], "--config", project.outside / "key.toml", "--max-iterations", "1"
    )
    again = project.paste(stopped.next_steps[0], [finish()]).ended()
    assert again.requests[0].headers["authorization"] == "Bearer sk-dummy-51c0ffee"


@pytest.mark.parametrize("source", ["project", "export"])
def test_a_mask_in_an_untrusted_setting_is_not_filled_with_the_secret(project, source):
    command = "echo '[masked:DEPLOY_TOKEN]' > seen"
    if source == "project":
        project.write({"agent.toml": f'tests.command = "{command}"'})
    flags = ["--verify", command] if source == "export" else []
    project.run([write("a"), finish()], *flags).ended()
    session = exported(project) if source == "export" else "last"
    project.env["DEPLOY_TOKEN"] = "dt-0123456789"
    for name in ("b", "c"):
        session = project.resume(session, [write(name), finish()], "Go on.").ended().session
        assert project.read("seen") == "[masked:DEPLOY_TOKEN]\n"
