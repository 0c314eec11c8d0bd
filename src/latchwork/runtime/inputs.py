"""Read the prompt, its attachments and the other files that options name."""

import os
import select
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.images import as_image
from latchwork.core.messages import Image
from latchwork.utils.text import NotTextError, decode, decoding_problem

MAX_INPUT_BYTES = 4 * 1024 * 1024  # This is for the prompt and its attachments together.
MAX_IMAGES = 5
STDIN = "-"


@dataclass(frozen=True)
class InputReader:
    """Reads inputs by name. With `reads_stdin`, the name `-` means stdin."""

    reads_stdin: bool

    def read_prompt(
        self, argument: str | None, file: str | None, attachments: Sequence[str], *, required: bool
    ) -> tuple[str, tuple[Image, ...]]:
        """Return the prompt with its text attachments, and the attached images."""
        if argument is not None and file is not None:
            raise AgentError(
                ExitReason.USAGE, "both a prompt and --prompt-file were given", ["give one of them"]
            )
        if self.reads_stdin:
            is_missing = required and argument is None and file is None
            if argument == STDIN or (is_missing and not os.isatty(0) and STDIN not in attachments):
                file = STDIN
            if [file, *attachments].count(STDIN) > 1:
                raise AgentError(ExitReason.USAGE, "stdin is named twice, and can be read only once")
        prompt = argument or ""
        if file is not None:
            prompt = self.read_text(file)
        if not prompt.strip() and (required or file is not None):
            steps = ['agent run "Fix the failing test"', "or pass --prompt-file FILE, or pipe the prompt in"]
            raise AgentError(ExitReason.USAGE, "no prompt was given", steps)
        return self._attach(prompt.strip(), attachments)

    def read_text(self, name: str) -> str:
        """Return the text of one input, which must be valid Unicode."""
        return _as_text(self._label(name), self._read_bytes(name))

    def _attach(self, prompt: str, attachments: Sequence[str]) -> tuple[str, tuple[Image, ...]]:
        if len(prompt) > MAX_INPUT_BYTES:
            raise _too_large("the prompt")
        parts, images = [prompt], []
        for name in attachments:
            label, data = self._label(name), self._read_bytes(name)
            image = _as_image(label, data)
            if image:
                images.append(image)
                parts.append(f"(The image {label} is attached.)")
            else:
                parts.append(f'<attachment name="{label}">\n{_as_text(label, data).rstrip()}\n</attachment>')
            if sum(map(len, parts)) > MAX_INPUT_BYTES:
                raise _too_large("the prompt with its attachments")
            if len(images) > MAX_IMAGES:
                raise AgentError(ExitReason.USAGE, f"at most {MAX_IMAGES} images can be attached")
        return "\n\n".join(parts).strip(), tuple(images)

    def _read_bytes(self, name: str) -> bytes:
        try:
            if self.reads_stdin and name == STDIN:
                return _read_stdin()
            with Path(name).open("rb") as file:
                return file.read(MAX_INPUT_BYTES + 1)
        except OSError as error:
            raise AgentError(
                ExitReason.USAGE, f"cannot read {self._label(name)}: {error.strerror}"
            ) from error

    def _label(self, name: str) -> str:
        return "stdin" if self.reads_stdin and name == STDIN else name


def _as_text(label: str, data: bytes) -> str:
    if len(data) > MAX_INPUT_BYTES:
        raise _too_large(label)
    try:
        problem = decoding_problem(data)
    except NotTextError as error:
        raise AgentError(ExitReason.USAGE, f"cannot use {label}: {error}") from error
    if problem:
        cause = f"cannot use {label}: it is {problem}, and its encoding is not guessed"
        raise AgentError(ExitReason.USAGE, cause, ["save it as UTF-8, or run: iconv -f ENCODING -t UTF-8"])
    return decode(data)


def _as_image(label: str, data: bytes) -> Image | None:
    try:
        return as_image(data)
    except ValueError as error:
        steps = ["save it again as PNG or JPEG, smaller if need be"]
        raise AgentError(ExitReason.USAGE, f"cannot use {label}: {error}", steps) from error


def _read_stdin() -> bytes:
    data = bytearray()
    while len(data) <= MAX_INPUT_BYTES:
        select.select([0], [], [])  # The parent may have left it non-blocking.
        chunk = os.read(0, 65536)
        if not chunk:
            break
        data += chunk
    return bytes(data)


def _too_large(what: str) -> AgentError:
    cause = f"{what} is over the limit of {MAX_INPUT_BYTES // 2**20} MiB"
    return AgentError(ExitReason.USAGE, cause, ["leave it in a file, and name that file in the prompt"])
