from tests.support.projects import RED, write
from tests.support.server import finish, forever


def test_the_suggested_flag_forgives_what_failed_before_the_work(project):
    first = project.write(RED).run([write("notes.md"), forever(finish())]).ended("CHECK_FAILED")
    [step] = [step for step in first.next_steps if "--allow-known-failures" in step]
    ran = project.paste(f"{step} --json", [finish()]).ended()
    assert "already fail" in ran.requests[0].last
    assert (ran.json["verified"], ran.json["known_failures"]) == (False, ["test_calc.AddTest.test_add"])
    assert ran.json["changed_files"] == ["notes.md"]
