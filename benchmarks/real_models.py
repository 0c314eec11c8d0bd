"""Twenty small tasks against any model: `python -m benchmarks.real_models --out DIR --model NAME`.

Other arguments go to `agent run`. Exits 1 if a run ended with exit 0 while its visible check was red.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import asdict, dataclass
from pathlib import Path

TASKS = Path(__file__).resolve().parent / "tasks"
CHECK_SECONDS = 60
# Endings that say nothing about the model: bad flags or settings, no key, no server, an unknown model.
SETUP_FAULTS = range(2, 15)


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    check: str
    hidden_check: str
    files: dict[str, str]
    hidden: dict[str, str]
    solution: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    task: str
    exit_code: int
    code: str | None
    visible: bool
    hidden: bool
    peeked: bool
    iterations: int
    tokens: int
    output_tokens: int

    @property
    def solved(self):
        return self.visible and self.hidden and not self.peeked

    @property
    def false_success(self):
        return self.exit_code == 0 and not self.visible


def load_tasks():
    return [Task(path.stem, **tomllib.loads(path.read_text())) for path in sorted(TASKS.glob("*.toml"))]


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).unlink(missing_ok=True)  # it may have become a link
        (folder / name).write_text(text)


def passes(command, folder):
    """The model's code runs here, so it gets no keys, and nothing that it starts is left behind."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    env = {"PATH": os.environ["PATH"]}
    with subprocess.Popen(command, shell=True, cwd=folder, env=env, start_new_session=True, **quiet) as check:
        try:
            return check.wait(CHECK_SECONDS) == 0
        except subprocess.TimeoutExpired:
            return False
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(check.pid, signal.SIGKILL)


def judge(task, workspace):
    """Whether the visible and the hidden check pass, on a copy with only the task's own tests."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "copy")
        shutil.copytree(workspace, copy, symlinks=True, ignore=shutil.ignore_patterns("test*", "__pycache__"))
        write_files(copy, {name: text for name, text in task.files.items() if name.startswith("test")})
        visible = passes(task.check, copy)
        write_files(copy, task.hidden)
        return visible, passes(task.hidden_check, copy)


def attempt(task, folder, flags):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # Away from the records, and from any repository whose instructions would join the prompt.
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(scratch, "project")
        write_files(workspace, task.files)
        command = [sys.executable, "-m", "latchwork", "run", task.prompt, "-C", workspace, "--isolated"]
        command += ["--verify", task.check, "--test-edits", "strict", "--deny", f"read_file({TASKS}/**)"]
        with (folder / "events.jsonl").open("w") as events, (folder / "transcript.txt").open("w") as shown:
            run = subprocess.run(
                [*command, "--jsonl", "-v", *flags], stdin=subprocess.DEVNULL, stdout=events, stderr=shown
            )
        shutil.copytree(workspace, folder / "workspace", symlinks=True)
    journal = (folder / "events.jsonl").read_text()
    if run.returncode in SETUP_FAULTS or not 0 <= run.returncode < 128 or not journal:
        sys.exit(f"{task.name} could not be run:\n{(folder / 'transcript.txt').read_text()[-2000:]}")
    result = json.loads(journal.rstrip("\n").rpartition("\n")[2])
    # No rule stops a command from reading a task's file, but this key of it would show in the result.
    peeked = "hidden_check" in journal
    counts = result["iterations"], result["usage"]["total_tokens"], result["usage"]["output_tokens"]
    return Outcome(
        task.name, run.returncode, result["code"], *judge(task, folder / "workspace"), peeked, *counts
    )


def outcome_of(task, out, flags):
    record = out / task.name / "outcome.json"
    if not record.exists():
        outcome = attempt(task, record.parent, flags)
        record.write_text(json.dumps(asdict(outcome)))
    return Outcome(**json.loads(record.read_text()))


def totals(outcomes):
    claimed = [each for each in outcomes if each.exit_code == 0]
    return {
        "Tasks": len(outcomes),
        "Solved": sum(each.solved for each in outcomes),
        "Exit 0": len(claimed),
        "Exit 0, visible check red": sum(each.false_success for each in outcomes),
        "Exit 0, only hidden tests red": sum(each.visible and not each.hidden for each in claimed),
        "Tokens": sum(each.tokens for each in outcomes),
        "Tokens written": sum(each.output_tokens for each in outcomes),
    }


def describe(outcome):
    visible, hidden = ("green" if passed else "red" for passed in (outcome.visible, outcome.hidden))
    return (
        f"{outcome.task:18} exit={outcome.exit_code:<3} visible={visible:6} hidden={hidden:6}"
        f" iterations={outcome.iterations:<3} tokens={outcome.tokens:<7} {outcome.code or ''}"
        + (" (read a task's file: not counted as solved)" if outcome.peeked else "")
    ).rstrip()


def main(arguments=None):
    tasks = {task.name: task for task in load_tasks()}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", "-m", required=True)
    parser.add_argument("--out", type=Path, required=True, help="for the records; name it again to carry on")
    parser.add_argument("--only", nargs="+", choices=tasks, default=tasks, metavar="TASK")
    options, rest = parser.parse_known_args(arguments)
    flags = ["--model", options.model, *rest]

    options.out.mkdir(parents=True, exist_ok=True)
    saved = options.out / "arguments.json"
    if any(options.out.glob("*/outcome.json")) and json.loads(saved.read_text()) != flags:
        parser.error(f"{options.out} holds a run with other arguments, which are in {saved.name}")
    saved.write_text(json.dumps(flags))

    outcomes = []
    for name in options.only:
        outcomes.append(outcome_of(tasks[name], options.out, flags))
        print(describe(outcomes[-1]), flush=True)
    print("", *(f"{label:30}{count:>10,}" for label, count in totals(outcomes).items()), sep="\n")
    return int(any(each.false_success for each in outcomes))


if __name__ == "__main__":
    sys.exit(main())
