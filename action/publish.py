"""Export the run's session, and write the step's outputs and the job summary, however the run ended."""

import asyncio
import json
import os
import secrets
import shutil
import subprocess
import sys
from itertools import accumulate
from pathlib import Path
from typing import Any

from latchwork.cli.output.printing import sanitize_for_ci, sanitize_json
from latchwork.cli.output.result import attempt_lines, error_lines, result_line
from latchwork.core.result import Result
from latchwork.export.rendering import fenced
from latchwork.session.journal import from_record
from latchwork.utils.format import truncate_middle
from latchwork.utils.text import parse_json
from latchwork.workspace.files.git import git

MAX_OUTPUT_CHARACTERS = 20_000  # An output must fit in one environment variable of a later step.
MAX_SUMMARY_BYTES = 1024 * 1024  # GitHub drops a longer summary.


def main() -> int:
    folder = Path(os.environ["LATCHWORK_FOLDER"])
    export = folder / "export"
    started, last = read_events(folder / "events.jsonl")
    session = last["session"] if last.get("type") == "result" else started
    # The re-run of a completed job has its export already.
    exit_code = export_session(session, export) if session and not export.exists() else 0

    result_file = export / "result.json"
    if last.get("type") != "result":
        if not result_file.exists():
            sys.stderr.write("::error::latchwork ended without a result; see the log of the step before\n")
            return 1
        last = json.loads(result_file.read_bytes())  # The run was killed, and the export has what is known.
    elif not result_file.exists():
        export.mkdir(exist_ok=True)
        result_file.write_text(json.dumps(last) + "\n")
    result = from_record(last)
    assert isinstance(result, Result)

    artifact = os.environ["INPUT_ARTIFACT_NAME"] or default_artifact_name(result.session or folder.name)
    set_outputs({**result_outputs(result), "export-dir": export, "artifact-name": artifact})
    append("GITHUB_STEP_SUMMARY", summary(result, export / "report.md"))

    # If a session may have spent money and has no export, nothing is saved, and a re-run is refused.
    saved = folder / "saved"
    if saved.exists() and (exit_code == 0 if session else not started):
        if session:
            save_session(result, export, saved)
        (saved / "ended").write_text(f"{result.status}\n")
        set_outputs({"saved-dir": saved})
    return exit_code


def read_events(events: Path) -> tuple[str | None, dict[str, Any]]:
    """Return the session that last began a turn, and the last record."""
    session, record = None, {}
    with events.open("rb") as lines:
        for line in lines:
            record = _parse_record(line)
            if record.get("type") == "turn" and not record.get("agent"):
                session = record["session"]
    return session, record


def _parse_record(line: bytes) -> dict[str, Any]:
    """Return the record on a line, or an empty one if a kill cut the line short."""
    try:
        return dict(parse_json(line))
    except ValueError:
        return {}


def export_session(session: str, export: Path) -> int:
    return subprocess.run([sys.executable, "-I", "-m", "latchwork", "export", session, export]).returncode


def default_artifact_name(session: str) -> str:
    """Return a name that a re-run, whose session may have the same id, does not use again."""
    run = os.environ.get("GITHUB_RUN_ATTEMPT", "1")
    return f"agent-{session}" if run == "1" else f"agent-{session}-{run}"


def save_session(result: Result, export: Path, saved: Path) -> None:
    """Replace what was saved for a re-run with this export and the commit, which a fresh checkout lacks."""
    shutil.rmtree(saved)
    shutil.copytree(export, saved / "export")
    if result.commit and result.workspace:
        revisions = f"{result.commit}\n" + (f"^{result.base_commit}\n" if result.base_commit else "")
        # The model may have written to the repository's config, so git may run no program that it names.
        arguments = ("-c", "core.fsmonitor=false", "pack-objects", "--revs", "--stdout", "--quiet")
        pack = asyncio.run(git(*arguments, cwd=Path(result.workspace), feed=revisions.encode()))
        (saved / "commit.pack").write_bytes(pack)


def result_outputs(result: Result) -> dict[str, object]:
    """Return the step's outputs that come from the result, by name."""
    cost = result.usage.cost_usd
    lengths = accumulate(len(sanitize_json(json.dumps(name))) + 2 for name in result.changed_files)
    names_that_fit = sum(length <= MAX_OUTPUT_CHARACTERS for length in lengths)
    return {
        "status": result.status,
        "code": result.code or "",
        "exit-code": result.exit_code,
        "verified": json.dumps(result.verified),
        "evidence": result.evidence,
        "evidence-reason": sanitize_for_ci(truncate_middle(result.evidence_reason, MAX_OUTPUT_CHARACTERS)),
        "session": result.session or "",
        "commit": result.commit or "",
        "base-commit": result.base_commit or "",
        "answer": sanitize_for_ci(truncate_middle(result.answer, MAX_OUTPUT_CHARACTERS)),
        "iterations": result.iterations,
        "tokens": result.usage.total_tokens,
        "cost-usd": "" if cost is None else f"{cost:f}",
        "changed": len(result.changed_files),
        "changed-files": sanitize_json(json.dumps(result.changed_files[:names_that_fit])),
    }


def set_outputs(outputs: dict[str, object]) -> None:
    delimiter = secrets.token_hex(16)  # This is chosen after the run, so no answer can contain it.
    append(
        "GITHUB_OUTPUT",
        "".join(f"{name}<<{delimiter}\n{value}\n{delimiter}\n" for name, value in outputs.items()),
    )


def summary(result: Result, report: Path) -> str:
    """Return the job summary: any attempts, then the report if it fits, or else the answer and the error."""
    table = "\n".join(attempt_lines(result))
    attempts = f"# Attempts\n\n{fenced(table)}\n" if table else ""
    if report.exists() and report.stat().st_size + len(attempts.encode()) <= MAX_SUMMARY_BYTES:
        return attempts + report.read_text(encoding="utf-8")
    lines = [*error_lines(result), result_line(result)]
    texts = filter(None, [result.answer, "\n".join(lines)])
    return attempts + "\n".join([f"# latchwork: {result.status}\n", *map(fenced, texts)])


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
