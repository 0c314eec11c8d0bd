"""Have a runner run only a part of its suite, without knowing how the project's command starts it."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from latchwork.verification.execution.outcome import TestRun
from latchwork.verification.execution.runners import TestCommand

_MAX_NAMES_IN_A_COMMAND = 200
_GO_TEST = re.compile(r"(?:^|\.)((?:Test|Example|Fuzz)\w*)(?:/|$)")
_RUST_TEST = re.compile(r"(?:^|[ :])(\w+)(?: #\d+)?$")
_PLAIN_CARGO = re.compile(r"(?:cd \S+ && )*cargo test(?: --?[\w-]+)*")


@dataclass(frozen=True)
class Selection:
    """The part of a suite that is wanted. A runner may run more, and one that cannot be told runs all."""

    files: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()  # If there are any, the files' other tests are not wanted.


def selects_by_file(run: TestRun) -> bool:
    """Return whether our plugin for the run's runner can leave out files."""
    return run.runner in ("pytest", "unittest", "jest", "vitest", "mocha", "node")


def selects_by_name(run: TestRun) -> bool:
    return run.runner == "go" or (run.runner == "cargo" and bool(_PLAIN_CARGO.fullmatch(run.command)))


def narrow(selection: Selection, command: TestCommand, root: Path, folder: Path, env: dict[str, str]) -> str:
    """Add the variables that narrow the run to `env`, and return the words to append to the command."""
    if selection.files:
        root = root.resolve()
        files = [str(root / path) for path in selection.files]
        record = {"root": str(root), "files": files, "tests": selection.tests}
        (folder / "only.json").write_text(json.dumps(record))
        env["LATCHWORK_ONLY"] = str(folder / "only.json")
        return ""
    if _PLAIN_CARGO.fullmatch(command.command):
        names = _short_names(selection, _RUST_TEST)
        return f" -- {shlex.join(names)}" if names else ""
    names = _short_names(selection, _GO_TEST)
    if names and "GOFLAGS" in env:
        env["GOFLAGS"] += f" -test.run=^({'|'.join(names)})$"
    return ""


def _short_names(selection: Selection, pattern: re.Pattern[str]) -> list[str]:
    """Return the name by which a runner can be asked for each test, or nothing if one has none."""
    matches = [pattern.search(name) for name in selection.tests]
    names = sorted({match[1] for match in matches if match})
    return names if all(matches) and len(names) <= _MAX_NAMES_IN_A_COMMAND else []
