"""What must hold of a run with several attempts. Each judge yields the details of its violations."""

import json
import math
import re
import stat
from pathlib import Path

from benchmarks.soak.attempts_work import BOTH_EDIT, PRIVATE, START, files_in, is_ignored

_USERS_LINE = re.compile(r"user-\d+ wrote this\n")
_NAMED_FOLDER = re.compile(r"/\S+/(?:set-aside-[\d-]+|saved)/[\w/-]+")


def journals(project):
    """Returns the whole records of each session, with the session that was last written at the end."""
    paths = sorted(project.home.glob(".local/state/agent/sessions/*/journal.jsonl"), key=_written)
    found = {path.parent.name: path.read_text().split("\n")[:-1] for path in paths}
    return {name: [json.loads(line) for line in lines] for name, lines in found.items() if lines}


def begun(project):
    """Returns the number of each attempt that was given its task, by its session."""
    return {
        name: next(record["attempt"] for record in records if record["type"] == "turn")
        for name, records in journals(project).items()
        if any(record["type"] == "instruction" for record in records)
    }


def was_cut_off_at_work(project):
    """Whether the journal leaves open who wrote the latest changes, the model or the user."""
    return any(
        [record["moment"] for record in records if record["type"] == "snapshot"][-1:] == ["start"]
        for records in journals(project).values()
    )


def lost_edits(project, user, told, movable=None):
    """An edit must be in place. Only a `movable` one, or else a mixed one, may be in a named folder."""
    files = files_in(project.root)
    copies = [text for name in _NAMED_FOLDER.findall(told) for text in files_in(Path(name)).values()]
    was_forced = "Saved your edits" in told
    clashed = {user.lines[line] for line in user.mixed} | (BOTH_EDIT if was_forced else {"clash.txt"})
    for line, path in user.lines.items():
        may_move = path in clashed if movable is None else line in movable
        if line not in files.get(path, "") and not (may_move and any(line in text for text in copies)):
            yield f"{path} lacks {line!r}"
    if stat.S_IMODE((project.root / PRIVATE).stat().st_mode) != 0o600:
        yield f"{PRIVATE} is no longer private"


def wrong_work(project, model, result):
    """The files must be those of the attempt that the result names, and that must be the best."""
    number = begun(project).get(result["session"])
    if number is None:
        yield f"the result names {result['session']}, which is no attempt"
        return
    files, wanted = _without_edits(project), model.works[number].files
    allowed = [wanted] if number in model.done else [wanted, START]
    for path in sorted({*files, *wanted, *START}):
        if all(files.get(path) != each.get(path) for each in allowed):
            yield f"attempt {number} is in place, but {path} holds {files.get(path)!r}"
    failing = [attempt["failing_tests"] for attempt in result["attempts"]]
    if failing and result["code"] in ("AGENT_E_CHECK_FAILED", "AGENT_E_BLOCKED"):
        best = min(range(len(failing)), key=lambda index: (failing[index] or math.inf, -index)) + 1
        if number != best:
            yield f"attempt {number} is in place, though the failing tests were {failing}"


def not_undone(project, start=START):
    """Snapshots keep no ignored files, so undo leaves those that the last attempt made."""
    files = _without_edits(project)
    for path in sorted({*files, *start}):
        if files.get(path) != start.get(path) and (path in start or not is_ignored(path)):
            yield f"{path} holds {files.get(path)!r}"


def needless_refusal(refusal, user, was_at_work):
    named = re.search(r" in (.*); nothing was changed", refusal)
    if not named:
        yield refusal[-400:]
    elif not was_at_work and not set(named[1].split(", ")) <= BOTH_EDIT & {*user.lines.values()}:
        yield f"it asks for --force because of {named[1]}"


def exceeded_caps(project, model, models, max_cost):
    """`models` has the name of the model for each attempt that is allowed."""
    numbers = sorted(begun(project).values())
    if numbers != list(range(1, len(numbers) + 1)) or len(numbers) > len(models):
        yield f"attempts {numbers} were made, of {len(models)}"
        return
    for number, asked in model.models.items():
        if asked != set(models[number - 1 : number]):
            yield f"attempt {number} asked {asked}"
    if max_cost and model.dollars > max_cost:
        yield f"${model.dollars} was spent, of ${max_cost}"


def unreadable_diffs(project, model):
    for session, number in begun(project).items():
        diff = project.agent("diff", session)
        marks = set(re.findall(r"try-\d", diff.stdout))
        own = {model.works[number].mark}
        if diff.exit_code or not marks <= own or (number in model.done and marks != own):
            yield f"the diff of attempt {number} has {marks}: {diff.stderr[-300:]}"


def wrong_commits(project, model, user, result):
    commits = project.git("rev-list", "--all").split()
    if len(commits) != (2 if result["exit_code"] == 0 else 1):
        yield f"exit {result['exit_code']} left {len(commits) - 1} commits"
    elif result["exit_code"] == 0:
        [commit] = project.git("rev-list", "--all", "--min-parents=1").split()
        patch = project.git("show", "--format=", commit)
        mark = model.works[begun(project)[result["session"]]].mark
        foreign = [line for line in user.lines.keys() - user.mixed if line in patch]
        foreign += {*re.findall(r"try-\d|diary.txt|draft.txt|out/", patch)} - {mark}
        if user.mixed:
            foreign = [each for each in foreign if each.startswith(("try", "draft", "out"))]
        if foreign or "a + b" not in patch:
            yield f"the commit has {foreign or 'no fix'}"


def _without_edits(project):
    files = {path: _USERS_LINE.sub("", text) for path, text in files_in(project.root).items()}
    return {path: text for path, text in files.items() if "user-" not in path}


def _written(path):
    return path.stat().st_mtime_ns
