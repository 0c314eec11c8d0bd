"""Finding and reading config files. A project's may have been made to hang or crash a reader."""

import os
import re
import stat
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latchwork import paths
from latchwork.errors import AgentError, Ending
from latchwork.paths import project_folders
from latchwork.text import NotTextError, TooLargeError, read_text

MAX_BYTES = 1024 * 1024
PROJECT_FILE = "agent.toml"
PYPROJECT = "pyproject.toml"

# tomllib takes quadratic time and memory in the parts of one dotted key.
_DEEP_KEY = r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
_OUR_TABLE = r"""(?m)^[ \t\[]*+tool[ \t]*\.[ \t]*["']?agent["']?[ \t]*[\].=]"""
# What a copy from a web page brings along, and the eye does not catch.
_PASTED = {
    "= *[\u2018\u201c]": "use straight quotes, not curly ones",
    "\xa0": "the file holds a no-break space, which TOML does not take for a space",
}


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    table: dict[str, Any]
    text: str

    @property
    def is_pyproject(self) -> bool:
        return self.path.name == PYPROJECT

    def __str__(self) -> str:
        return f"{self.path} [tool.agent]" if self.is_pyproject else str(self.path)


def user_config() -> ConfigFile | None:
    folder = paths.config_dir()
    if folder is None or not os.path.lexists(folder / "config.toml"):
        return None
    return named_config(folder / "config.toml")


def project_config(workspace: Path) -> ConfigFile | None:
    for folder in project_folders(workspace):
        if os.path.lexists(folder / PROJECT_FILE):
            return named_config(folder / PROJECT_FILE)
        if found := _pyproject(folder / PYPROJECT):
            return found
    return None


def named_config(path: Path) -> ConfigFile:
    text = _read(path)
    if path.name != PYPROJECT:
        return ConfigFile(path, _parse(path, text), text)
    if found := _pyproject(path):
        return found
    raise unusable(path, "it has no [tool.agent] table")


def _pyproject(path: Path) -> ConfigFile | None:
    """A broken file that holds nothing of ours is passed over: the job may be to mend it."""
    try:
        text = read_text(path, MAX_BYTES) if path.is_file() else ""
    except NotTextError:
        return None
    except (OSError, TooLargeError) as error:
        raise _unreadable(path, error) from None
    if "agent" not in text:
        return None
    try:
        tools = _parse(path, text).get("tool")
    except AgentError:
        if re.search(_OUR_TABLE, text):
            raise
        return None
    if not isinstance(tools, dict) or "agent" not in tools:
        return None
    if not isinstance(tools["agent"], dict):
        raise unusable(path, "tool.agent must be a table")
    return ConfigFile(path, tools["agent"], text)


def _read(path: Path) -> str:
    try:
        if not stat.S_ISREG(path.stat().st_mode) and path.resolve() != Path(os.devnull):
            raise unusable(path, "it is not a regular file")
        return read_text(path, MAX_BYTES)
    except (OSError, NotTextError, TooLargeError) as error:
        raise _unreadable(path, error) from None


def _parse(path: Path, text: str) -> dict[str, Any]:
    if re.search(_DEEP_KEY, text):
        raise unusable(path, "it is nested too deeply")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "".join(f"; {advice}" for pattern, advice in _PASTED.items() if re.search(pattern, text))
        raise unusable(path, f"it is not valid TOML: {str(error)[-200:]}{hint}") from None
    except RecursionError:
        raise unusable(path, "it is nested too deeply") from None
    except ValueError:
        raise unusable(path, "it holds a number with too many digits") from None


def _unreadable(path: Path, error: Exception) -> AgentError:
    return unusable(
        path, f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else str(error)
    )


def unusable(path: Path, problem: str) -> AgentError:
    return AgentError(Ending.CONFIG, f"{path}: {problem}", [f"Correct {path}."], {"source": str(path)})
