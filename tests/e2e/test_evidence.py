"""The evidence as a user meets it: the flags, the output, the sandbox and the lock."""

import pytest

from tests.support.projects import FIX, GREEN, MENDED, RED, TEST, UNITTEST, shell, write
from tests.support.server import forever, say

DONE = forever(say("Done."))
COMMENT = shell("echo '# Fixed.' >> calc.py")


@pytest.fixture(autouse=True)
def compares(project):
    del project.env["AGENT_TESTS__COMPARE"]


def test_a_proof_is_in_the_closing_lines_the_last_line_and_the_json(project):
    ran = project.write(RED).run([FIX, DONE], "--require", "proved", "--json").ended()
    assert "evidence: proved: test_calc.AddTest.test_add fails without the change" in ran.stderr
    assert ran.stderr.rstrip().endswith("verified=yes changed=1 evidence=proved")
    assert ran.json["tests"] == {
        "fixed": ["test_calc.AddTest.test_add"],
        "broken": [],
        "still_failing": [],
        "flaky": [],
    }
    assert "must fail without your change" in ran.requests[0].last


def test_weak_evidence_goes_back_once_and_is_then_exit_34(project):
    ran = project.write(GREEN).run([COMMENT, DONE], "--require", "proved", "--json")
    assert (ran.exit_code, ran.json["code"], ran.json["evidence"]) == (34, "AGENT_E_UNPROVEN", "passed")
    assert len(ran.requests) == 3 and "no test fails without the change" in ran.requests[2].last


def test_the_model_can_supply_what_was_missing(project):
    test = write("test_text.py", TEST.replace("add(2, 3)", "add('2', 3)"))
    script = [shell("sed -i 's/a + b/int(a) + b/' calc.py"), say("Done."), test, DONE]
    assert project.write(GREEN).run(script, "--require", "PROVED").ended().line["evidence"] == "proved"


@pytest.mark.parametrize(
    ("flags", "exit_code"), [(["--no-verify"], 2), (["--set", "tests.compare=false"], 3)]
)
def test_evidence_that_cannot_be_had_is_refused_before_any_request(project, flags, exit_code):
    ran = project.write(RED).run([DONE], "--require", "proved", *flags)
    assert (ran.exit_code, ran.requests) == (exit_code, [])


def test_the_old_code_leaves_nothing_in_the_workspace(project):
    check = f"mkdir -p dist; cp calc.py dist/; cp calc.py ~/../project/dist/by-path.py; {UNITTEST}"
    ran = project.write(RED | {".gitignore": "dist/\n"}).run([FIX, DONE], "--verify", check).ended()
    assert ran.line["evidence"] == "proved"
    assert project.read("dist/calc.py") == project.read("dist/by-path.py") == MENDED


def test_a_member_of_a_repository_is_tested_with_what_lies_around_it(project):
    files = {
        "numbers.txt": "5",
        "app/calc.py": RED["calc.py"],
        "test_calc.py": TEST.replace("calc", "app.calc"),
    }
    project.write(files).commit()
    ran = project.run(
        [FIX, DONE], "-C", "app", "--verify", f"cd .. && git log -1 && cat numbers.txt && {UNITTEST}"
    )
    assert ran.ended().line["evidence"] == "proved"
