import json
import random
import re
import resource
import signal

import pytest

from tests.support.command import WIRE_MODELS, Gate, is_alive
from tests.support.projects import shell, write
from tests.support.server import call, calls, finish, say, silent

TASK = "Do the nine steps."
LAST = 9  # the step that finishes
JOBS = 5
START = {"list.txt": "".join(f"todo {step}\n" for step in range(LAST)), "inner/kept.txt": "kept\n"}
END = {
    **START,
    "list.txt": "".join(f"{'done' if step % 2 else 'todo'} {step}\n" for step in range(LAST)),
    "log": "".join(f"{step}\n" for step in range(LAST)),
    **{f"new/{step}.txt": f"file {step}\n" * 200 for step in range(0, LAST, 2)},
}


def moments():
    """For each job and step, a kill so many events after the command's start or after that step's reply."""
    chance = random.Random(4)
    starting = [("start", count) for count in range(4)]  # recovery, the first snapshot, the first request
    working = [("reply", count) for count in range(6)]  # two calls, then compaction or the next request
    choices = [working, *[starting + working] * (LAST - 1), starting + working[:3]]
    return list(zip(*(chance.sample(each, JOBS) for each in choices), strict=True))


def take_step(step, again):
    if step == LAST:
        return calls(finish(), text=f"Step {step}.")
    path, log = f"new/{step}.txt", f"echo {step} >> log"
    if step % 2:
        change = call("edit_file", path="list.txt", old=f"todo {step}", new=f"done {step}")
    else:
        change = write(path, END[path])
    # Only a model that was told of the interruption looks first, so a call run twice shows in the log.
    command = shell(f"grep -qsx {step} log || {log}" if again else f"{log}; seq 1000 1900")
    return calls(change, command, text=f"Step {step}. " + "So far, so good. " * 100, thinking="Hm.")


def worker(upto):
    """A model that knows only what the request tells it, and goes no further than step `upto`."""

    def answer(request):
        if not request.tool_names:
            return say("Some steps are done.")
        assert TASK in request.user_texts[0]
        said = "".join(part.text for part in request.parts if part.kind == "assistant")
        step = int(["-1", *re.findall(r"Step (\d)", said)][-1])
        again = bool(re.search("Interrupted:|Not run:", request.last))
        step = step if again else min(step + 1, LAST)
        return take_step(step, again) if step <= upto else silent()

    return answer


def kill_at(running, step, since, count):
    while since == "reply" and not running.read_until("reply")["reply"]["text"].startswith(f"Step {step}"):
        pass
    for _ in range(count + (since == "start")):
        assert running.process.stdout.readline()
    running.process.kill()
    ran = running.wait()
    assert ran.exit_code == -signal.SIGKILL, ran.stderr


def files(root, *, of_git):
    found = (path for path in root.rglob("*") if path.is_file() and (".git" in path.parts) == of_git)
    return {str(path.relative_to(root)): path.read_bytes().decode("latin-1") for path in found}


@pytest.mark.parametrize("job", range(JOBS))
def test_a_job_killed_at_ten_moments_resumes_on_any_wire_to_the_same_tree(project, job):
    project.write({"list.txt": START["list.txt"]}).commit()
    project.write(START).git("init", "-q", "inner")
    project.git("-C", "inner", "add", "kept.txt")
    repositories, go, chance = files(project.root, of_git=True), project.outside / "go", random.Random(job)
    command = ("run", TASK, "--verify", f"test -e {go} || sleep 100")

    for step, moment in enumerate(moments()[job]):
        flags = ("--jsonl", "-m", chance.choice(WIRE_MODELS), "--set", "model.context_window=6k")
        with project.start(*command, *flags, script=worker(step)) as running:
            kill_at(running, step, *moment)
        command = ("resume", "last")
    go.touch()
    ran = project.resume("last", worker(LAST), "--json").ended()

    assert files(project.root, of_git=False) == END
    assert files(project.root, of_git=True) == repositories
    assert ran.json["verified"]
    assert ran.json["changed_files"] == sorted(END.keys() - {"inner/kept.txt"})
    journal = project.journal(ran.session)
    asked = [
        each["id"] for record in journal if record["type"] == "reply" for each in record["reply"]["calls"]
    ]
    assert sum(record["type"] == "tool_result" for record in journal) == len(asked)
    assert any(record["type"] == "compaction" for record in journal)


def test_a_live_session_is_refused_and_a_killed_ones_call_children_and_drafts_are_cleared_up(project):
    gate = Gate(project.outside)
    draft = ".latchwork-0123456789ab"  # as a kill in the middle of a save leaves one
    command = shell(f"echo ran >> log; touch {draft}; sleep 100 & echo $! > {gate.path}; wait")
    with project.start("run", "Go.", "--sandbox", "off", script=[calls(command, write("next"))]) as running:
        child = gate.wait()
        assert "in use by another process" in project.resume("last", []).ended("SESSION").stderr
        running.process.kill()
    assert is_alive(child)

    ran = project.resume("last", [finish()]).ended()

    assert not is_alive(child)
    assert [result.partition(":")[0] for result in ran.results] == ["Interrupted", "Not run"]
    assert files(project.root, of_git=False) == {"log": "ran\n"}


def test_a_torn_record_is_dropped_with_a_warning_but_other_damage_is_refused(project):
    first = project.run([write("a", "\ud83d"), shell("echo \ud83d 😀"), finish("Half: \ud83d")]).ended()
    path = project.journal_path(first.session)
    whole = path.read_bytes()
    lines = whole.splitlines(keepends=True)

    damaged = b"".join([*lines[:5], lines[5][:20] + b"\n", *lines[6:]])[:-9]
    path.write_bytes(damaged)
    assert f"{path} is damaged at line 6" in project.resume("last", []).ended("SESSION").stderr
    assert path.read_bytes() == damaged

    path.write_bytes(whole[:-9])
    ran = project.resume("last", [finish()]).ended()
    assert "last record was cut short" in ran.stderr
    assert ran.results[:2] == first.results
    assert project.journal(first.session)[: len(lines) - 1] == [json.loads(line) for line in lines[:-1]]


def test_a_journal_that_cannot_grow_stops_the_next_action_and_resumes_later(project):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    # The second reply fits in the journal, but the record of its call, as long again, does not.
    script = [write("first"), shell("touch second #" + "x" * 22_000)]
    ran = project.run(script, "--json", preexec_fn=limit_files).ended("SESSION")
    assert "cannot write" in ran.json["error"]["cause"]
    assert project.journal(ran.session)[-1]["type"] == "reply"
    assert list(files(project.root, of_git=False)) == ["first"]

    resumed = project.resume("last", [finish()], "--json").ended()
    assert resumed.results[1].startswith("Not run")
    assert resumed.json["changed_files"] == ["first"]
