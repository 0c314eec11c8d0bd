import stat

import pytest

from tests.support.projects import FIX, RED, write
from tests.support.server import call, calls, finish, forever, say


def test_a_second_turn_extends_the_same_requests_byte_for_byte(project):
    script = [calls(write("a"), thinking="Signed."), finish()]
    first = project.run(script, "-m", "anthropic/scripted", prompt="First job.").ended()
    second = project.resume(first.session[:4], [write("b"), finish()], "Second job.", "--json").ended()

    before, after = first.requests[-1], second.requests[0]
    assert after.parts[: len(before.parts)] == before.parts
    assert b"Signed." in after.raw
    assert after.last.endswith("Second job.")
    assert (second.session, second.json["iterations"], second.json["changed_files"]) == (
        first.session,
        2,
        ["b"],
    )


def test_a_resumed_session_finds_its_breaker_rearmed(project):
    flags = ("--max-test-failures", "1")
    first = project.write(RED).run([call("run_tests"), finish()], *flags).ended("TEST_ITERATION_LIMIT")
    second = project.resume(first.session, [FIX, call("run_tests"), finish()]).ended()
    assert "AGENT_E_" not in second.results[-1]


def test_flags_stay_as_they_were_except_no_verify(project):
    first = project.run([finish()], "--verify", "false", "--max-iterations", "1").ended("MAX_ITERATIONS")
    project.resume("last", [finish()], "--no-verify").ended()
    assert project.resume("last", [finish()]).ended("MAX_ITERATIONS").session == first.session


def test_resuming_a_failed_turn_forgives_nothing_but_the_users_own_edits(project):
    project.write(RED).run([write("by-model"), forever(finish())]).ended("CHECK_FAILED")
    project.write({"by-user": "mine"})
    again = project.resume("last", [forever(finish(status="answered"))], "--json").ended("CHECK_FAILED")
    assert again.json["changed_files"] == ["by-model"]


def test_resume_goes_back_to_the_sessions_workspace(project):
    first = project.run([say("Hello.")]).ended()
    project.resume(first.session, [write("a"), finish()], "More.", cwd=project.outside).ended()
    assert project.read("a")


def test_a_session_is_readable_by_its_owner_alone(project):
    journal = project.journal_path(project.run([say("Hello.")]).ended().session)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (journal, journal.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("home", [None, "/dev/null/home"], ids=["unset", "unwritable"])
def test_without_a_usable_home_it_runs_with_a_warning_and_still_resumes(project, home):
    first = project.run([say("Hello.")], env={"HOME": home}).ended()
    assert "sessions are kept in" in first.stderr
    project.resume(first.session, [say("Again.")], env={"HOME": home}).ended()
