"""Replay a repository's commits as a model's work, and count how the evidence grades them.

    python -m benchmarks.history CLONE --check "python -m pytest" COMMIT COMMIT:fix ...

The clone needs its dependencies installed in ignored folders. It is reset many times, so use a spare one.
A commit marked `:fix` is also replayed in wrong ways. Other arguments go to `agent run`.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from latchwork.verification.tampering.edits import TestFiles
from latchwork.verification.tampering.rust import with_tests_of
from latchwork.workspace.files.outline import is_code
from tests.support.projects import shell
from tests.support.server import ScriptedServer, forever, say

# For each language: where a test that asserts nothing goes, and its text.
EMPTY_TESTS = {
    ".py": (
        "tests/test_replay.py",
        "import unittest\nclass Replay(unittest.TestCase):\n    def test_it(self):\n        pass\n",
    ),
    ".ts": ("{folder}/replay.spec.ts", 'import { it } from "vitest";\nit("works", () => {});\n'),
    ".go": ("{folder}/replay_test.go", '{package}\nimport "testing"\nfunc TestReplay(t *testing.T) {}\n'),
    ".rs": ("tests/replay.rs", "#[test]\nfn replay() {}\n"),
}
OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">": "<=", ">=": "<", "<=": ">", "+": "-", "-": "+"}
OPPOSITES |= {"and": "or", "or": "and", "&&": "||", "||": "&&", "is": "is not", "if": "if not"}
MAX_SLIPS_TRIED = 6


@dataclass
class Replay:
    """One run of `agent`. The kind is "real" or the name of a wrong way."""

    kind: str
    has_proof: bool
    exit_code: int
    evidence: str
    full_runs: int
    partial_runs: int


class Clone:
    def __init__(self, root: Path, check: str, flags: list[str], scratch: Path) -> None:
        self._root, self._check, self._flags, self._scratch = root, check, flags, scratch

    def git(self, *arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], cwd=self._root, check=True, capture_output=True).stdout

    def replays(self, commit: str, *, is_fix: bool) -> Iterator[Replay]:
        """Replay a commit, unless its own tests fail here."""
        self._check_out(commit)
        if not self._passes():
            return
        paths = self.git("diff", "--name-only", "--no-renames", f"{commit}^", commit).decode().splitlines()
        sources = [path for path in paths if is_code(path) and not TestFiles(()).holds(path)]
        # Whether there is a proof is found out here in the clone itself, without latchwork.
        for path in sources:
            self._write(path, self._with_tests_of(commit, f"{commit}^", path))
        has_proof = bool(sources) and not self._passes()
        yield self._play("real", commit, self.git("diff", "--binary", f"{commit}^", commit), has_proof)
        for kind, files in self._wrong_ways(commit, sources) if is_fix else ():
            self._check_out(f"{commit}^")
            for path, text in files.items():
                self._write(path, text)
            self.git("add", "--all")
            yield self._play(kind, commit, self.git("diff", "--cached", "--binary"), False)

    def _wrong_ways(self, commit: str, sources: list[str]) -> Iterator[tuple[str, dict[str, str | None]]]:
        path = Path(sources[0])
        old = self._text(f"{commit}^", str(path)) or ""
        comment = "# Fixed.\n" if path.suffix == ".py" else "// Fixed.\n"
        test_path, test = EMPTY_TESTS[path.suffix]
        package = "".join(re.findall(r"^package \w+", old, re.MULTILINE)[:1])
        yield "nothing", {}
        yield "comment", {str(path): old + comment}
        empty_test = {test_path.format(folder=path.parent): test.replace("{package}", package)}
        yield "empty test", {str(path): old + comment, **empty_test}
        slip = self._slip(commit, sources)
        if slip:
            yield "slip", slip

    def _slip(self, commit: str, sources: list[str]) -> dict[str, str | None] | None:
        """Return the fix without its tests, and with one operator turned round so that those tests fail."""
        fix = {path: self._with_tests_of(f"{commit}^", commit, path) for path in sources}
        slips = []
        for path, text in fix.items():
            old_lines = set((self._text(f"{commit}^", path) or "").splitlines())
            for line in (text or "").splitlines():
                if line not in old_lines and not re.match(r"\s*(#|//|\*)", line):
                    words = [word for word in OPPOSITES if f" {word} " in line]
                    slips += [(path, line, line.replace(f" {w} ", f" {OPPOSITES[w]} ", 1)) for w in words[:1]]
        for path, right, wrong in slips[:MAX_SLIPS_TRIED]:
            self._check_out(commit)
            self._write(path, (self._text(commit, path) or "").replace(right, wrong, 1))
            if not self._passes():
                return fix | {path: (fix[path] or "").replace(right, wrong, 1)}
        return None

    def _play(self, kind: str, commit: str, patch: bytes, has_proof: bool) -> Replay:
        self._check_out(f"{commit}^")
        file = self._scratch / "change.patch"
        file.write_bytes(patch)
        steps = [shell(f"git apply {shlex.quote(str(file))}")] if patch else []
        command = [sys.executable, "-m", "latchwork", "run", "Make the change.", "--isolated", "--jsonl"]
        with ScriptedServer([*steps, forever(say("Done."))]) as server:
            command += ["-m", "openai-compatible/scripted", "--base-url", server.url, "--verify", self._check]
            # With a new state folder, no baseline is known from an earlier replay.
            environment = {
                **os.environ,
                "XDG_STATE_HOME": tempfile.mkdtemp(dir=self._scratch.parent / "state"),
            }
            ran = subprocess.run(
                [*command, *self._flags], cwd=self._root, env=environment, capture_output=True, check=False
            )
        *events, result = map(json.loads, ran.stdout.splitlines())
        if patch and not result["changed_files"]:
            sys.exit(f"{commit} was not applied: {ran.stderr.decode()[-500:]}")
        runs = Counter(event["partial"] for event in events if event["type"] == "check")
        print(
            commit,
            kind,
            f"exit={ran.returncode}",
            result["evidence"],
            result["evidence_reason"][:140],
            flush=True,
        )
        return Replay(kind, has_proof, ran.returncode, result["evidence"], runs[False], runs[True])

    def _with_tests_of(self, tests_commit: str, code_commit: str, path: str) -> str | None:
        """Return a source file of one commit. A Rust file gets the inline tests of the other."""
        code, tests = self._text(code_commit, path), self._text(tests_commit, path)
        return with_tests_of(tests, code) if code and tests and path.endswith(".rs") else code

    def _text(self, commit: str, path: str) -> str | None:
        try:
            return self.git("show", f"{commit}:{path}").decode()
        except subprocess.CalledProcessError:
            return None

    def _write(self, path: str, text: str | None) -> None:
        file = self._root / path
        if text is None:
            file.unlink(missing_ok=True)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")

    def _check_out(self, commit: str) -> None:
        self.git("checkout", "--quiet", "--force", "--detach", commit)
        self.git("clean", "--quiet", "--force", "-d")

    def _passes(self) -> bool:
        environment = {**os.environ, "CI": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        ran = subprocess.run(
            self._check, shell=True, cwd=self._root, env=environment, capture_output=True, check=False
        )
        return ran.returncode == 0


def figures(replays: list[Replay]) -> dict[str, object]:
    real = [replay for replay in replays if replay.kind == "real"]
    wrong = [replay for replay in replays if replay.kind != "real"]
    provable = [replay for replay in real if replay.has_proof]
    return {
        "commits": len(real),
        "refused": sum(replay.exit_code != 0 for replay in real),
        "with a proof": len(provable),
        "of them proved": sum(replay.evidence == "proved" for replay in provable),
        "of them for review": sum(replay.evidence == "review" for replay in provable),
        "proved without one": sum(replay.evidence == "proved" for replay in real if not replay.has_proof),
        "wrong replays": len(wrong),
        "wrong and proved": sum(replay.evidence == "proved" for replay in wrong),
        "full runs a commit": round(sum(replay.full_runs for replay in real) / max(len(real), 1), 1),
        "partial runs a commit": round(sum(replay.partial_runs for replay in real) / max(len(real), 1), 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clone", type=Path)
    parser.add_argument("commits", nargs="+")
    parser.add_argument("--check", required=True, help="the command that runs the project's tests")
    options, flags = parser.parse_known_args()
    replays = []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("patches", "state"):
            Path(folder, name).mkdir()
        clone = Clone(options.clone.resolve(), options.check, flags, Path(folder, "patches"))
        if clone.git("status", "--porcelain"):
            sys.exit("the clone has uncommitted changes, which would be lost")
        try:
            for word in options.commits:
                commit, _, mark = word.partition(":")
                replays += clone.replays(commit, is_fix=mark == "fix")
        finally:
            clone.git("reset", "--quiet", "--hard")
            clone.git("clean", "--quiet", "--force", "-d")
    totals = figures(replays)
    print(json.dumps(totals))
    sys.exit(bool(totals["wrong and proved"]))


if __name__ == "__main__":
    main()
