"""Find config files and read them as TOML."""

import json
import os
import re
import stat
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils import paths
from latchwork.utils.paths import project_folders

MAX_BYTES = 1024 * 1024
PROJECT_FILE = "agent.toml"
PYPROJECT = "pyproject.toml"

# tomllib takes quadratic time and memory in the parts of one dotted key.
_DEEP_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
_AGENT_TABLE = r"""(?m)^[ \t\[]*+tool[ \t]*\.[ \t]*["']?agent["']?[ \t]*[\].=]"""
# Text pasted from a web page often contains these characters, which are hard to see.
_PASTE_HINTS = {
    "= *[\u2018\u201c]": "use straight quotes, not curly ones",
    "\xa0": "the file holds a no-break space, which TOML does not take for a space",
}


@dataclass(frozen=True)
class ConfigFile:
    """A TOML file's settings. For a `pyproject.toml`, `table` is its `[tool.agent]` table."""

    path: Path
    table: dict[str, Any]
    text: str
    fallback_encoding: str | None = None  # This says how the file was read if it is not valid Unicode.

    @property
    def warning(self) -> str | None:
        """The warning for a file whose values may have been misread. Comments do not count."""
        if (
            self.fallback_encoding is None
            or json.dumps(self.table, ensure_ascii=False, default=str).isascii()
        ):
            return None
        return (
            f"{self.path} is not valid Unicode and was read as {self.fallback_encoding}, "
            "so its non-ASCII values may be wrong; save it as UTF-8"
        )

    @property
    def is_pyproject(self) -> bool:
        return self.path.name == PYPROJECT

    def __str__(self) -> str:
        return f"{self.path} [tool.agent]" if self.is_pyproject else str(self.path)


def user_config() -> ConfigFile | None:
    """Read the user's config file, if there is one."""
    folder = paths.config_dir()
    if folder is None or not os.path.lexists(folder / "config.toml"):
        return None
    return named_config(folder / "config.toml")


def project_config(workspace: Path) -> ConfigFile | None:
    """Read the nearest project config, from the workspace up to the repository's root."""
    for folder in project_folders(workspace):
        if os.path.lexists(folder / PROJECT_FILE):
            return named_config(folder / PROJECT_FILE)
        config = _pyproject(folder / PYPROJECT)
        if config:
            return config
    return None


def named_config(path: Path) -> ConfigFile:
    """Read the config file at `path`, which must exist."""
    text, fallback_encoding = _decode(_read_bytes(path))
    if "\0" in text:
        raise unusable(path, "it is binary, not text")
    if path.name != PYPROJECT:
        return ConfigFile(path, _parse_toml(path, text), text, fallback_encoding)
    config = _pyproject(path)
    if config is None:
        raise unusable(path, "it has no [tool.agent] table")
    return config


def _pyproject(path: Path) -> ConfigFile | None:
    """Read the `[tool.agent]` table of a `pyproject.toml`, if it has one.

    A broken file without that table is skipped, because the task may be to fix it.
    """
    try:
        if not path.is_file():
            return None
    except OSError as error:
        raise _unreadable(path, error) from None
    text, fallback_encoding = _decode(_read_bytes(path))
    if "\0" in text or "agent" not in text:
        return None
    try:
        tools = _parse_toml(path, text).get("tool")
    except AgentError:
        if re.search(_AGENT_TABLE, text):
            raise
        return None
    if not isinstance(tools, dict) or "agent" not in tools:
        return None
    if not isinstance(tools["agent"], dict):
        raise unusable(path, "tool.agent must be a table")
    return ConfigFile(path, tools["agent"], text, fallback_encoding)


def _read_bytes(path: Path) -> bytes:
    try:
        if not stat.S_ISREG(path.stat().st_mode) and path.resolve() != Path(os.devnull):
            raise unusable(path, "it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(data) > MAX_BYTES:
        raise unusable(path, f"it is over the limit of {MAX_BYTES:,} bytes")
    return data


def _decode(data: bytes) -> tuple[str, str | None]:
    """Return a config file's text with LF line ends, and the fallback encoding if one was needed."""
    encoding = json.detect_encoding(data)
    try:
        text, fallback_encoding = data.decode(encoding), None
    except UnicodeDecodeError:
        text, fallback_encoding = _decode_legacy(data, encoding)
    line_end = "\r\n" if "\n" in text else "\r"
    return text.replace(line_end, "\n"), fallback_encoding


def _decode_legacy(data: bytes, encoding: str) -> tuple[str, str]:
    """Decode a config file that is not valid Unicode, and say how.

    This rule is part of the stored format, so it must not change: existing files have to keep their
    values, and stored trust digests are hashes of this text.
    """
    if encoding == "utf-8":
        valid = data.decode("utf-8", "ignore").encode()
        valid_non_ascii_bytes = sum(byte > 0x7F for byte in valid)
        if valid_non_ascii_bytes < len(data) - len(valid):
            # Windows reads the five bytes that cp1252 leaves undefined as control characters.
            table = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]
            return "".join(table[byte] for byte in data), "Windows-1252"
    name = encoding.removesuffix("-sig").upper()
    return data.decode(encoding, "replace"), f"{name} with the invalid bytes replaced"


def _parse_toml(path: Path, text: str) -> dict[str, Any]:
    if re.search(_DEEP_KEY, text):
        raise unusable(path, "it is nested too deeply")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        problem = f"it is not valid TOML: {str(error)[-200:]}"
        hints = [hint for pattern, hint in _PASTE_HINTS.items() if re.search(pattern, text)]
        raise unusable(path, "; ".join([problem, *hints])) from None
    except RecursionError:
        raise unusable(path, "it is nested too deeply") from None
    except ValueError:
        raise unusable(path, "it holds a number with too many digits") from None


def _unreadable(path: Path, error: OSError) -> AgentError:
    return unusable(path, f"it cannot be read ({error.strerror})")


def unusable(path: Path, problem: str) -> AgentError:
    """Return the error for a config file that cannot be used."""
    return AgentError(ExitReason.CONFIG, f"{path}: {problem}", [f"Correct {path}."], {"source": str(path)})
