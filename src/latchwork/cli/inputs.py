"""The prompt and its attachments, from an argument, files or stdin."""

import os
import select
import stat
from collections.abc import Sequence
from pathlib import Path

from latchwork.errors import AgentError, Ending
from latchwork.messages import Image
from latchwork.text import NotTextError, decode

MAX_INPUT_BYTES = 4 * 1024 * 1024  # the prompt and its attachments together
MAX_IMAGES = 5
STDIN = "-"


def read_prompt(
    argument: str | None, file: str | None, attachments: Sequence[str], *, required: bool
) -> tuple[str, tuple[Image, ...]]:
    if argument is not None and file is not None:
        raise AgentError(Ending.USAGE, "both a prompt and --prompt-file were given", ["give one of them"])
    if argument == STDIN or (required and argument is None and file is None and _stdin_is_free(attachments)):
        file = STDIN
    if [file, *attachments].count(STDIN) > 1:
        raise AgentError(Ending.USAGE, "stdin is named twice, and can be read only once")
    prompt = (read_text(file) if file is not None else argument or "").strip()
    if not prompt and (required or file is not None):
        steps = ['agent run "Fix the failing test"', "or pass --prompt-file FILE, or pipe the prompt in"]
        raise AgentError(Ending.USAGE, "no prompt was given", steps)
    parts, images = [prompt], []
    for name in attachments:
        data = _read_bytes(name)
        if image := _image(name, data):
            images.append(image)
            parts.append(f"(The image {_label(name)} is attached.)")
        else:
            parts.append(f'<attachment name="{_label(name)}">\n{_text(name, data).rstrip()}\n</attachment>')
        if sum(map(len, parts)) > MAX_INPUT_BYTES:
            raise _too_large("the prompt with its attachments")
        if len(images) > MAX_IMAGES:
            raise AgentError(Ending.USAGE, f"at most {MAX_IMAGES} images can be attached")
    return "\n\n".join(parts).strip(), tuple(images)


def stdin_has_data() -> bool:
    """Whether something is visibly waiting there. It neither reads nor waits."""
    import fcntl
    import termios

    try:
        info = os.fstat(0)
        if stat.S_ISREG(info.st_mode):
            return info.st_size > os.lseek(0, 0, os.SEEK_CUR)
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def _stdin_is_free(attachments: Sequence[str]) -> bool:
    return not os.isatty(0) and STDIN not in attachments


def read_text(name: str) -> str:
    return _text(name, _read_bytes(name))


def _read_bytes(name: str) -> bytes:
    try:
        if name == STDIN:
            data = _read_stdin()
        else:
            with Path(name).open("rb") as file:
                data = file.read(MAX_INPUT_BYTES + 1)
    except OSError as error:
        raise AgentError(Ending.USAGE, f"cannot read {_label(name)}: {error.strerror}") from error
    return data


def _text(name: str, data: bytes) -> str:
    if len(data) > MAX_INPUT_BYTES:
        raise _too_large(_label(name))
    try:
        return decode(data)
    except NotTextError as error:
        raise AgentError(Ending.USAGE, f"cannot use {_label(name)}: {error}") from error


def _image(name: str, data: bytes) -> Image | None:
    from latchwork.images import as_image

    try:
        return as_image(data)
    except ValueError as error:
        steps = ["save it again as PNG or JPEG, smaller if need be"]
        raise AgentError(Ending.USAGE, f"cannot use {_label(name)}: {error}", steps) from error


def _label(name: str) -> str:
    return "stdin" if name == STDIN else name


def _read_stdin() -> bytes:
    data = bytearray()
    while len(data) <= MAX_INPUT_BYTES:
        select.select([0], [], [])  # the parent may have left it non-blocking
        if not (chunk := os.read(0, 65536)):
            break
        data += chunk
    return bytes(data)


def _too_large(what: str) -> AgentError:
    cause = f"{what} is over the limit of {MAX_INPUT_BYTES // 2**20} MiB"
    return AgentError(Ending.USAGE, cause, ["leave it in a file, and name that file in the prompt"])
