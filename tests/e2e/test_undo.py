import os
import pty
import shutil
import subprocess

from latchwork.workspace.capture import MAX_FILE_BYTES, MAX_NEW_BYTES
from tests.support.command import Gate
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

    assert (undone.exit_code, undone.stderr) == (0, "")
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
    assert (undone.exit_code, (project.root / "new").exists()) == (0, False)
    assert undone.stderr.startswith("note: could not restore")
    assert undone.stderr.endswith(": data/, video\n")


def test_a_workspace_too_large_to_snapshot_is_refused_before_anything_is_written(project):
    for number in range(MAX_NEW_BYTES // MAX_FILE_BYTES + 1):
        sparse(project.root / f"data/{number}", MAX_FILE_BYTES)
    refused = project.run([write("new"), say("Done.")]).ended("USAGE")
    assert "too large to snapshot" in refused.stderr
    assert "list bulky folders in .gitignore" in refused.next_steps
    assert not (project.root / "new").exists()
    project.write({".gitignore": "data/\n"}).run([write("new"), say("Done.")]).ended()
