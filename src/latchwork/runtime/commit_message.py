"""Write a commit's message from the model's summary, which is untrusted."""

import re
import textwrap

from latchwork.utils.text import printable

_SUBJECT_LENGTH = 72
_MAX_SUMMARY_LENGTH = 4000
_CODE_BLOCK = re.compile(r"^ *```.*?(^ *```|\Z)", re.MULTILINE | re.DOTALL)
_TRAILER = re.compile(r"\W*(agent-[\w-]+|[\w-]+-by)\s*:", re.IGNORECASE)
# Git's commands take such a line for the end of the message, and would then miss the real trailers.
_DIVIDER = re.compile(r"---|diff -|Index: |\S+ -+ >8 ")
_HEADING = re.compile(r"#+ .*|\*\*[^*]*\*\*:?|\w+:")
_MARKUP = re.compile(r"^[#>*\- ]+|\*\*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")


def commit_message(summary: str, session: str, evidence: str) -> str:
    """Return a subject of one line, the rest of the summary, and the trailers."""
    text = _CODE_BLOCK.sub("", printable(summary[:_MAX_SUMMARY_LENGTH]))
    lines = [line.rstrip() for line in text.split("\n") if not _TRAILER.match(line)]
    subject, body = _split_subject(lines)
    body_text = "\n".join(f"> {line}" if _DIVIDER.match(line) else line for line in body)
    paragraphs = (
        subject or f"Apply the changes of session {session}",
        re.sub(r"\n{3,}", "\n\n", body_text).strip("\n"),
        f"Agent-Session: {session}\nAgent-Evidence: {evidence}",
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _split_subject(lines: list[str]) -> tuple[str, list[str]]:
    """Return the subject and the lines of the body. A line too long for a subject stays in the body."""
    worded = [number for number, line in enumerate(lines) if any(map(str.isalnum, line))]
    # An answer in JSON, as for --output-schema, has no line that would do.
    if not worded or "".join(lines).lstrip().startswith(("{", "[{", '["')):
        return "", lines
    first = next((number for number in worded if not _HEADING.fullmatch(lines[number])), worded[0])
    line = " ".join(_MARKUP.sub("", lines[first]).split())
    subject, rest = line, lines[first + 1 :]
    if len(line) > _SUBJECT_LENGTH:
        subject, rest = _SENTENCE_END.split(line)[0], lines[first:]
    subject = subject.rstrip(".:")
    if len(subject) > _SUBJECT_LENGTH:
        subject = textwrap.wrap(subject, _SUBJECT_LENGTH - 3)[0] + "..."
    return ("", lines) if _DIVIDER.match(subject) or _TRAILER.match(subject) else (subject, rest)
