"""However the run ended: exports its session, and writes the step's outputs and the job summary."""

import json
import os
import secrets
import subprocess
import sys
from collections import deque
from itertools import accumulate
from pathlib import Path
from typing import Any

from latchwork.cli import ending, safe
from latchwork.events import Result
from latchwork.export.markdown import fenced
from latchwork.session.records import from_record
from latchwork.wording import ends_of

MAX_OUTPUT_CHARACTERS = 20_000  # an output must fit in one environment variable of a later step
MAX_SUMMARY_BYTES = 1024 * 1024  # GitHub drops a longer summary


def main() -> int:
    folder = Path(os.environ["LATCHWORK_FOLDER"])
    export = folder / "export"
    first, last = first_and_last(folder / "events.jsonl")
    exit_code = export_session(first["session"], export) if first.get("session") else 0

    result_file = export / "result.json"
    if last.get("type") != "result":
        if not result_file.exists():
            sys.stderr.write("::error::latchwork ended without a result; see the log of the step before\n")
            return 1
        last = json.loads(result_file.read_bytes())  # it was killed, and this is what is known
    elif not result_file.exists():
        export.mkdir(exist_ok=True)
        result_file.write_text(json.dumps(last) + "\n")
    result = from_record(last)
    assert isinstance(result, Result)

    artifact = os.environ["INPUT_ARTIFACT_NAME"] or f"agent-{result.session or folder.name}"
    set_outputs({**result_outputs(result), "export-dir": export, "artifact-name": artifact})
    append("GITHUB_STEP_SUMMARY", summary(result, export / "report.md"))
    return exit_code


def first_and_last(events: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    with events.open("rb") as lines:
        first = lines.readline()
        last = deque(lines, maxlen=1) or [first]
    return _record(first), _record(last[0])


def _record(line: bytes) -> dict[str, Any]:
    """Empty for a line that a kill has cut short."""
    try:
        return dict(json.loads(line))
    except ValueError:
        return {}


def export_session(session: str, export: Path) -> int:
    return subprocess.run([sys.executable, "-I", "-m", "latchwork", "export", session, export]).returncode


def result_outputs(result: Result) -> dict[str, object]:
    cost = result.usage.cost_usd
    lengths = accumulate(len(safe.inert_json(json.dumps(name))) + 2 for name in result.changed_files)
    names_that_fit = sum(length <= MAX_OUTPUT_CHARACTERS for length in lengths)
    return {
        "status": result.status,
        "code": result.code or "",
        "exit-code": result.exit_code,
        "verified": json.dumps(result.verified),
        "session": result.session or "",
        "answer": safe.inert_in_ci(ends_of(result.answer, MAX_OUTPUT_CHARACTERS)),
        "iterations": result.iterations,
        "tokens": result.usage.total_tokens,
        "cost-usd": "" if cost is None else f"{cost:f}",
        "changed": len(result.changed_files),
        "changed-files": safe.inert_json(json.dumps(result.changed_files[:names_that_fit])),
    }


def set_outputs(outputs: dict[str, object]) -> None:
    end = secrets.token_hex(16)  # drawn after the model has spoken, so no answer can hold it
    append("GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))


def summary(result: Result, report: Path) -> str:
    if report.exists() and report.stat().st_size <= MAX_SUMMARY_BYTES:
        return report.read_text(encoding="utf-8")
    lines = [*ending.error_lines(result), ending.result_line(result)]
    texts = filter(None, [result.answer, "\n".join(lines)])
    return "\n".join([f"# latchwork: {result.status}\n", *map(fenced, texts)])


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
