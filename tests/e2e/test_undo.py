import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from latchwork.workspace.snapshots.capture import MAX_FILE_BYTES, MAX_FIRST_BYTES
from tests.support.command import AGENT, Gate, is_alive
from tests.support.programs import OF_THE_KERNEL, needs
from tests.support.projects import shell, write
from tests.support.server import say
from tests.support.trees import contents


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.truncate(path, size)


def test_undo_brings_back_work_that_git_commands_destroyed_and_the_patch_does_it_again(project):
    project.write({"tracked": "committed\n", "tool": "#!/bin/sh\n"}).commit()
    project.write({"tracked": b"uncommitted caf\xe9\r\n", "notes/draft": b"\0\xff", "secret": "private"})
    (project.root / "secret").chmod(0o600)
    before = contents(project.root)
    command = "git reset --hard && git clean -fd && chmod +x tool && ln -s tool link"
    ran = project.run([shell(command), say("Done.")], "--allow", "run_command(git *)").ended()
    after = contents(project.root)
    assert after.keys() == {"tracked", "tool", "link"}
    repository = contents(project.root / ".git")
    project.write({"later": "mine"})
    later = {"later": contents(project.root)["later"]}

    with (project.outside / "patch").open("wb") as patch:
        assert project.agent("diff", "last", stdout=patch).exit_code == 0
    undone = project.agent("undo", ran.session)

    assert undone.exit_code == 0
    assert contents(project.root) == before | later
    assert contents(project.root / ".git") == repository
    project.git("apply", project.outside / "patch")
    assert contents(project.root) == after | later
    again = project.agent("undo", ran.session)
    assert (again.exit_code, contents(project.root)) == (0, after | later)
    assert "undone already" in again.stdout


def test_later_edits_stop_undo_and_force_saves_them(project):
    session = project.run([write("a", "\x1b[2Jmodel\n"), write("b"), say("Done.")]).ended().session
    reader, terminal = pty.openpty()
    project.agent("diff", session, stdout=terminal)
    assert b"+model" in os.read(reader, 4096)
    os.close(reader)
    os.close(terminal)
    project.write({"a": "mine\n"})
    before = contents(project.root)

    refused = project.agent("undo", session).ended("CONFLICT")
    assert contents(project.root) == before
    forced = project.paste(refused.next_steps[-1], [])
    assert (forced.exit_code, contents(project.root)) == (0, {})

    subprocess.run(["sh", "-c", forced.stdout.splitlines()[1].partition(": ")[2]], check=True)
    assert contents(project.root) == {"a": before["a"]}
    resumed = project.resume(session, [write("c"), say("Done.")], "Again.", "--json").ended()
    assert resumed.json["changed_files"] == ["c"]
    assert project.agent("undo", session).exit_code == 0
    assert contents(project.root) == {"a": before["a"]}


def test_a_live_session_cannot_be_undone_and_a_killed_one_only_by_force(project):
    gate = Gate(project.outside)
    os.mkfifo(release := project.outside / "gate.release")
    script = [shell(f"echo model > made; echo > {gate.path}; read x < {gate.path}.release")]
    with project.start("run", "Work.", "--sandbox", "off", script=script) as running:
        gate.wait()
        assert "in use" in project.agent("undo", "last").ended("SESSION").stderr
        running.process.kill()
        release.write_text("")  # lets the orphan end
    project.write({"mine": "after the kill"})
    assert "was killed" in project.agent("undo", "last").ended("CONFLICT").stderr
    assert project.agent("undo", "last", "--force").exit_code == 0
    assert contents(project.root) == {}
    [saved] = project.home.glob(".local/state/agent/saved/*/now/mine")
    assert saved.read_text() == "after the kill"


def test_a_kill_during_a_snapshot_leaves_every_repository_as_it_was(project):
    project.write({"file": "one", "inner/file": "one"})
    project.git("init", "-q", "inner")
    project.git("-C", "inner", "add", "-A")
    project.git("-C", "inner", "commit", "-qm", "inner")
    project.commit().write({"file": "stashed"}).git("stash")
    before = contents(project.root, skip=())
    killer = project.outside / "git"
    killer.write_text(
        f'#!/bin/sh\ncase "$*" in *fast-import*) kill -9 $PPID;; esac\nexec {shutil.which("git")} "$@"\n'
    )
    killer.chmod(0o755)
    script = [write("inner/file"), say("Done.")]
    assert project.run(script, env={"PATH": f"{project.outside}:{project.env['PATH']}"}).exit_code == -9
    assert contents(project.root, skip=()) == before
    project.run([shell("echo two > inner/file"), say("Done.")]).ended()
    assert project.agent("undo", "last").stdout == "Took back changes to 1 file: inner/file\n"
    assert contents(project.root, skip=()) == before


def test_huge_files_are_left_out_and_named(project):
    project.write({".gitignore": "data/\n"})
    for name in ("video", "data/ignored"):
        sparse(project.root / name, 5 * 2**30)
    ran = project.run([shell("rm -r video data; touch new"), say("Done.")]).ended()
    assert "video" in ran.stderr
    assert sum(file.stat().st_size for file in project.home.rglob("*") if file.is_file()) < 2**20
    undone = project.agent("undo", "last")
    assert (undone.exit_code, (project.root / "new").exists()) == (9, False)
    assert "note: could not restore (ignored): data/\n" in undone.stderr
    assert "when the snapshot was taken): video\n" in undone.stderr
    project.agent("undo", "last").ended("CONFLICT")


def test_a_workspace_with_more_than_can_be_copied_is_worked_on_all_the_same(project):
    for number in range(MAX_FIRST_BYTES // MAX_FILE_BYTES + 1):
        sparse(project.root / f"data/{number}", MAX_FILE_BYTES)
    ran = project.run([write("new"), say("Done.")]).ended()
    assert "too large to watch for changes: data/0" in ran.stderr
    assert project.agent("undo", "last").stdout == "Took back changes to 1 file: new\n"


def test_bulky_output_breaks_neither_diff_nor_resume_and_undo_takes_it_away(project):
    project.write({"notes": "mine\n"})
    sizes = "[('big', 2**30), *((f'out/{n}.bin', 30 << 20) for n in range(40))]"
    make = f"{sys.executable} -c \"[open(name, 'w').truncate(size) for name, size in {sizes}]\""
    ran = project.run([shell(f"echo changed > notes; mkdir out; {make}"), say("Done.")]).ended()
    assert ran.stderr.count("too large to watch for changes: big, out/0.bin") == 1
    assert "+changed" in project.agent("diff", "last").stdout
    sparse(project.root / "my-video", 2**30)
    project.resume("last", [write("more"), say("Done.")], "Go on.").ended()
    assert project.agent("undo", "last").exit_code == 0
    assert sorted(path.name for path in project.root.iterdir()) == ["my-video", "notes"]
    assert project.read("notes") == "mine\n"


def test_an_edit_made_while_the_model_worked_is_kept_where_undo_says(project):
    def edit_meanwhile(_request):
        project.write({"notes": "an hour of work\n"})
        return say("Done.")

    project.write({"notes": "mine\n"}).run([write("new"), edit_meanwhile]).ended()
    undone = project.agent("undo", "last")
    saved = Path(undone.stderr.partition(" are in ")[2].strip())
    assert ((saved / "notes").read_text(), (saved / "new").read_text()) == ("an hour of work\n", "text\n")


def test_undo_first_ends_what_a_killed_run_left_running(project):
    gate = Gate(project.outside)
    with project.start(
        "run", "Go.", script=[shell(f"touch new; echo $$ > {gate.path}; sleep 300")]
    ) as running:
        pid = gate.wait()
        running.process.kill()
        running.wait()
    assert is_alive(pid)
    assert project.agent("undo", "last", "--force").exit_code == 0
    assert (is_alive(pid), contents(project.root)) == (False, {})


@needs("unshare")
def test_a_state_folder_that_cannot_be_written_can_still_be_read(project):
    session = project.write({"old": "one\n"}).run([shell("echo two > old"), say("Done.")]).ended().session
    state = project.home / ".local/state/agent"
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    program = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(state), AGENT]
    if subprocess.run([*program[:-1], "true"]).returncode:
        pytest.skip(f"{OF_THE_KERNEL} user namespaces")
    assert session in project.agent("sessions", program=program).stdout
    assert "Done." in project.agent("show", "last", program=program).stdout
    assert "+two" in project.agent("diff", session, program=program).stdout
    assert "can only be read" in project.agent("undo", "last", program=program).ended("SESSION").stderr
    assert project.agent("export", "last", project.outside / "out", program=program).exit_code == 0
