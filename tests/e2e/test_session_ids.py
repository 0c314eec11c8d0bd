import os

import pytest

from latchwork.core.errors import AgentError, ExitReason
from latchwork.runtime.options import RunOptions
from latchwork.session.store import Store, private_store, process_marker
from tests.support.projects import write
from tests.support.server import finish, say


@pytest.fixture
def store(tmp_path):
    (tmp_path / "sessions").mkdir()
    return Store(tmp_path)


def test_a_named_session_is_resumed_by_its_name_which_no_other_can_take(project):
    assert project.run([say("Hello.")], "--session-id", "Job-17").ended().session == "Job-17"
    taken = project.run([], "--session-id", "job-17").ended("SESSION")
    assert taken.requests == []
    assert project.paste(taken.next_steps[0], [say("Again.")]).ended().session == "Job-17"


@pytest.mark.parametrize(
    "name", ["../up", "a/b", "/abs", ".", "..", "-x", "a b", "", "LAST", "a\n", "x" * 65]
)
def test_an_id_that_is_no_plain_name_is_refused(name):
    with pytest.raises(AgentError) as refusal:
        RunOptions.from_keywords("Go.", {"session_id": name})
    assert refusal.value.reason is ExitReason.USAGE


def test_a_whole_id_is_found_although_it_starts_another(store, tmp_path):
    short, long = store.create_named("job-1"), store.create_named("job-17")
    assert (store.find("job-1", tmp_path), store.find("JOB-17", tmp_path)) == (short, long)


def test_an_id_is_free_again_if_its_run_was_killed_before_the_first_record(store):
    folder = store.create_named("job")
    (folder / "journal.jsonl").touch()
    assert store.create_named("job") == folder


def test_sessions_of_one_name_in_two_stores_do_not_share_processes(tmp_path):
    assert process_marker(tmp_path / "a/job") != process_marker(tmp_path / "b/job")


def test_without_a_session_the_work_stays_and_nothing_else_does(project):
    ran = project.run([write("a.txt")], "--no-session", "--max-iterations", "1", "--json")
    ran.ended("MAX_ITERATIONS")
    assert (ran.session, ran.json["changed_files"], project.read("a.txt")) == ("-", ["a.txt"], "text\n")
    assert not [step for step in ran.next_steps if step.startswith("agent ")]
    left = [path for path in project.home.rglob("*") if path.is_file() and path.stat().st_size]
    assert [path for path in left if ".local/state" in str(path)] == []


def test_a_resume_cannot_be_named_or_unsaved(project):
    project.resume("last", [finish()], "--no-session").ended("USAGE")


def test_what_a_killed_run_without_a_session_left_is_deleted_by_the_next(store):
    abandoned = store.root / "unsaved/killed"
    abandoned.mkdir(parents=True)
    with private_store(store) as running:
        for folder in (abandoned, running.private):
            os.utime(folder, (0, 0))
        with private_store(store):
            assert (abandoned.exists(), running.private.exists()) == (False, True)
