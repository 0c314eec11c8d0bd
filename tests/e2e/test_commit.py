from tests.support.command import Project
from tests.support.projects import FIX, RED, UNITTEST, write
from tests.support.server import say

CHECK = f"date +%N$$ > report.txt; {UNITTEST}"


def test_a_check_that_writes_before_the_work_adds_nothing_to_the_commit_or_the_patch(project):
    project.write(RED).commit()
    flags = ("--commit", "--verify", CHECK, "--allow-known-failures")
    ran = project.run([FIX, say("Fixed add.")], *flags).ended()
    message = f"Fixed add\n\nAgent-Session: {ran.session}\nAgent-Evidence: passed\n"
    assert project.git("show", "--name-only", "--format=%B") == f"{message}\n\ncalc.py\n"
    patch = project.agent("diff", "last")
    assert patch.stdout.count("diff --git") == 1
    assert "killed" not in patch.stderr


def test_a_retry_in_a_fresh_clone_commits_the_work_of_both_jobs(project):
    project.write(RED).commit()
    export = project.outside / "export"
    project.run([write("first.txt"), say("Done.")], "--verify", CHECK, "--max-iterations", "1")
    assert project.agent("export", "last", export).exit_code == 0
    retry = Project(project.outside)
    project.git("clone", "-q", ".", retry.root)
    retry.git("apply", "--index", export / "changes.patch")

    flags = ("--branch", "fix", "--verify", CHECK, "--max-iterations", "5")
    retry.resume(export, [FIX, say("Fixed add.")], *flags).ended()

    assert retry.git("diff", "--name-only", "HEAD", "fix").split() == ["calc.py", "first.txt"]
