"""Clone a target, and bring a fresh clone to where its last export left off."""

import asyncio
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from latchwork.batch.channel import Job
from latchwork.batch.targets import credentials_in
from latchwork.core.errors import AgentError, ExitReason
from latchwork.export.validating import ValidExport
from latchwork.utils.format import last_lines
from latchwork.workspace.shell.environment import UNATTENDED
from latchwork.workspace.shell.processes import kill_group

# Inside a hook, git sets these to the repository that the batch was started in.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


async def clone(job: Job, folder: Path, export: ValidExport | None) -> None:
    """Make `folder` a clone with the export's work in it. A clone that is cut short is never left there."""
    draft = folder.with_name(f".{folder.name}")
    shutil.rmtree(draft, ignore_errors=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        async with asyncio.timeout(job.timeout):
            await _git(job, folder.parent, "clone", "--quiet", "--no-hardlinks", "--", job.repo, str(draft))
            if job.ref:
                await _git(job, draft, "checkout", "--quiet", job.ref, "--")
            if export:
                await _apply_work(job, draft, export)
        draft.rename(folder)
    except TimeoutError:
        raise AgentError(ExitReason.TIMEOUT, f"cloning {job.repo} took longer than --timeout") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


async def _apply_work(job: Job, folder: Path, export: ValidExport) -> None:
    turn = export.outcome.turn
    if turn and turn.base_commit and turn.base_commit.isalnum():
        await _git(job, folder, "reset", "--quiet", "--hard", turn.base_commit, "--")
    for patch in export.patches():
        await _git(job, folder, "apply", "--whitespace=nowarn", str(patch))


async def _git(job: Job, folder: Path, *arguments: str) -> None:
    """Run git with the user's own config and credentials, and with no way to ask for a password."""
    environment = {name: value for name, value in os.environ.items() if name not in _LOCATION_VARIABLES}
    # A program of the user's that gives the password without asking may stay.
    environment |= {name: value for name, value in UNATTENDED.items() if name != "GIT_ASKPASS"}
    environment.setdefault("GIT_ASKPASS", "")
    if job.location != job.repo:
        # In a variable, the credential shows neither among the processes nor in the clone's config.
        index = int(environment.get("GIT_CONFIG_COUNT") or 0)
        environment["GIT_CONFIG_COUNT"] = str(index + 1)
        environment[f"GIT_CONFIG_KEY_{index}"] = f"url.{job.location}.insteadOf"
        environment[f"GIT_CONFIG_VALUE_{index}"] = job.repo
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            ["git", *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = await asyncio.to_thread(process.wait)
        finally:
            if process.returncode is None:
                kill_group(process.pid)
        output.seek(0)
        printed = output.read().decode(errors="replace").replace(job.location, job.repo)
    if status:
        for credential in credentials_in(job.location):
            printed = printed.replace(credential, "***")
        cause = f"git {arguments[0]} failed for {job.repo}\n{last_lines(printed)}".strip()
        reason = ExitReason.UNREACHABLE if arguments[0] == "clone" else ExitReason.CONFLICT
        raise AgentError(reason, cause, ["check the URL, the ref and git's credentials; then --retry-failed"])
