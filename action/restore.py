"""Put back the work that the job's last run saved, and print how this run goes on from it.

The word printed is `new`, `resume`, `resume-with-prompt` or `done`. If the job must not go on, this writes
the step's result and exits with its status.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from latchwork.cli.output.result import error_lines, result_line
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.result import Result, with_error
from latchwork.export.validating import PATCH, ValidExport, validate
from latchwork.session.journal import to_json

START_OVER = "to start again with a new budget, start a new run of the workflow"


def main(folder: Path, workspace: Path) -> int:
    try:
        sys.stdout.write(restore(folder, workspace))
    except AgentError as error:
        result = with_error(Result(), error)
        report(result, folder)
        return result.exit_code
    return 0


def restore(folder: Path, workspace: Path) -> str:
    saved = folder / "saved"
    if not (saved / "ended").exists():
        cause = "this is a re-run, and the run before it left no record of what it spent"
        raise AgentError(ExitReason.SESSION, cause, [START_OVER])
    if not (saved / "export").exists():
        return "new"
    exported = validate(saved / "export")
    result = exported.outcome.result(running=False)
    apply_patches(exported, workspace)
    if result.exit_code != 0:
        return "resume" if exported.outcome.prompt else "resume-with-prompt"

    if result.commit:
        git(workspace, "unpack-objects", "-q", feed=(saved / "commit.pack").read_bytes())
        assert exported.outcome.turn
        if branch := exported.outcome.turn.branch:
            git(workspace, "update-ref", f"refs/heads/{branch}", result.commit)
        else:
            git(workspace, "reset", "--quiet", result.commit, "--")
    shutil.copytree(exported.folder, folder / "export")
    report(result, folder)
    return "done"


def apply_patches(exported: ValidExport, workspace: Path) -> None:
    """Apply all of the session's work to a checkout of the commit that it began on."""
    turn = exported.outcome.turn
    if exported.file(PATCH) is None:
        raise AgentError(ExitReason.SESSION, "the run before this one saved no patch", [START_OVER])
    if turn and turn.base_commit:
        head = git(workspace, "rev-parse", "HEAD")
        if head != turn.base_commit:
            cause = f"the saved work began on commit {turn.base_commit}, but {head} is checked out"
            raise AgentError(ExitReason.CONFLICT, cause, [START_OVER])
    for patch in exported.patches():
        git(workspace, "apply", "--whitespace=nowarn", feed=patch.read_bytes())


def git(folder: Path, *arguments: str, feed: bytes = b"") -> str:
    ran = subprocess.run(["git", "-C", folder, *arguments], input=feed, capture_output=True)
    if ran.returncode:
        cause = f"the saved work cannot be put back: {ran.stderr.decode(errors='replace')}"
        raise AgentError(ExitReason.CONFLICT, cause, [START_OVER])
    return os.fsdecode(ran.stdout).removesuffix("\n")


def report(result: Result, folder: Path) -> None:
    """End the step as the command would have."""
    (folder / "events.jsonl").write_text(to_json(result) + "\n", encoding="utf-8")
    sys.stderr.write("\n".join([*error_lines(result), result_line(result), ""]))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
