"""What the model is told about a test run."""

import re
from pathlib import Path

from latchwork.checks.evidence import Evidence
from latchwork.checks.reports.report import MAX_MESSAGES
from latchwork.events import State
from latchwork.text import printable

_USUAL_LIMIT = 6_000
_MAX_MESSAGE = 1_500
_MAX_NAME = 200
_LISTED = 20
_NODE_FRAME = re.compile(r"\s+at .*(node_modules/|node:|<anonymous>\)$)")
_UNITTEST_FRAME = re.compile(r'^  File "[^"\n]*/unittest/\w+\.py", line .*\n(?:    .*\n){0,4}', re.MULTILINE)


def summarise(evidence: Evidence, state: State, reason: str, log: str, limit: int, root: Path) -> str:
    """One line if green; else the failures with their messages, or failing those the output's ends."""
    skipped = len(evidence.named("skipped"))
    counts = [f"{evidence.passed} passed"] * bool(evidence.passed) + [f"{skipped} skipped"] * bool(skipped)
    headline = f"{state}: " + (", ".join(filter(None, [reason, *counts])) or "exit status 0")
    if state == "green":
        return headline
    footer = f"Full output: {log}" if log else ""
    room = max(0, min(limit, _USUAL_LIMIT) - len(headline) - len(footer) - 2)
    return "\n".join(filter(None, [headline, _details(evidence, room, root), footer]))[:limit]


def _details(evidence: Evidence, room: int, root: Path) -> str:
    failures = evidence.named("failed")
    messages = {name: text for report in evidence.reports for name, text in report.messages.items()}
    lines: list[str] = []
    for name in failures[:_LISTED]:
        lines.append(f"FAILED {printable(name)[:_MAX_NAME]}")
        if name in messages and sum(map(len, lines)) < room // 2:
            lines.append(_ends(_tidy(messages[name], root), _MAX_MESSAGE))
    if len(failures) > _LISTED:
        lines.append(f"and {len(failures) - _LISTED} more")
    text = "\n".join(lines)[:room]
    unexplained = any(name not in messages for name in failures[:MAX_MESSAGES])
    if not failures or unexplained or evidence.result.timed_out:
        output = _tidy(evidence.result.output, root)
        text += "\n" + _ends(output, min(room - len(text) - 1, _USUAL_LIMIT // 2))
    return text.strip("\n")


def _tidy(text: str, root: Path) -> str:
    """Without the runner's own frames, and with the others' files named as the tools name them."""
    lines = _UNITTEST_FRAME.sub("", printable(text)).replace(f'  File "{root}/', '  File "').split("\n")
    return "\n".join(line for line in lines if line.strip() and not _NODE_FRAME.match(line))


def _ends(text: str, limit: int) -> str:
    cut = "\n[...]\n"
    if len(text) <= limit:
        return text
    third = (limit - len(cut)) // 3
    return text[:third] + cut + text[-2 * third :] if third > 0 else ""
