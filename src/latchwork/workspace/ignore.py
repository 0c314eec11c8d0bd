"""What .gitignore, .ignore and .git/info/exclude leave out, inside a repository or not."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from latchwork.paths import repository_top
from latchwork.text import read_text
from latchwork.workspace.globs import translate

_IGNORE_FILES = (".gitignore", ".ignore")  # the later one wins
_MAX_BYTES = 1 << 20


class _IgnoreFile:
    def __init__(self, folder: Path, text: str) -> None:
        self._prefix = len(str(folder).rstrip("/")) + 1
        lines = (re.sub(r"(?<![\\ ]) ++$", "", line) for line in reversed(text.split("\n")))
        self._rules = [_Rule.parse(line) for line in lines if line and not line.startswith("#")]
        # Most paths match no rule, which two joined regexes can tell at once.
        self._any_path = re.compile("|".join(rule.regex for rule in self._rules if rule.anchored))
        self._any_name = re.compile("|".join(rule.regex for rule in self._rules if not rule.anchored))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last rule that fits ignores the path; None if none fits."""
        relative, name = path[self._prefix :], path.rpartition("/")[2]
        if self._any_name.fullmatch(name) or self._any_path.fullmatch(relative):
            for rule in self._rules:
                applies = is_folder or not rule.folders_only
                if applies and re.fullmatch(rule.regex, relative if rule.anchored else name):
                    return not rule.negated
        return None


@dataclass(frozen=True)
class _Rule:
    regex: str
    negated: bool
    anchored: bool
    folders_only: bool

    @classmethod
    def parse(cls, line: str) -> "_Rule":
        glob = line.removeprefix("!").removesuffix("/")
        return cls(translate(glob.removeprefix("/")), line.startswith("!"), "/" in glob, line.endswith("/"))


@dataclass(frozen=True)
class Rules:
    """The ignore files in force in one folder, the strongest first."""

    _files: tuple[_IgnoreFile, ...] = ()

    @classmethod
    def at(cls, folder: Path, root: Path) -> "Rules":
        """Gather them from the repository's top, or else from the workspace `root`, down."""
        chain = [folder, *folder.parents]
        top = repository_top(folder) or (root if root in chain else folder)
        rules = cls()
        for each in reversed(chain[: chain.index(top) + 1]):
            rules = rules.enter(each)
        return rules

    def enter(self, folder: Path) -> "Rules":
        files = self._files
        if os.path.lexists(f"{folder}/.git"):  # another repository has its own rules
            files = (_IgnoreFile(folder, _read(f"{_git_folder(folder)}/info/exclude")),)
        if text := "\n".join(filter(None, (_read(f"{folder}/{name}") for name in _IGNORE_FILES))):
            files = (_IgnoreFile(folder, text), *files)
        return Rules(files)

    def ignores(self, path: str, is_folder: bool) -> bool:
        for file in self._files:
            if (verdict := file.verdict(path, is_folder)) is not None:
                return verdict
        return False

    def entries(self, folder: Path) -> Iterator[os.DirEntry[str]]:
        """What the folder holds that is not ignored, in no order. An unreadable one holds nothing."""
        try:
            with os.scandir(folder) as found:
                for entry in found:
                    if entry.name != ".git" and not self.ignores(entry.path, is_folder(entry)):
                        yield entry
        except OSError:
            return


def is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def is_ignored(path: Path, root: Path) -> bool:
    """Whether a path under `root`, or a folder on the way to it, is ignored."""
    rules, reached = Rules.at(root, root), root
    for name in path.relative_to(root).parts:
        reached /= name
        if rules.ignores(str(reached), reached != path or path.is_dir()):
            return True
        rules = rules.enter(reached)
    return False


def walk(folder: Path, root: Path) -> Iterator[os.DirEntry[str]]:
    """Everything but folders under `folder` that is not ignored, by name. Links are not followed."""

    def listed(where: Path, rules: Rules) -> list[tuple[os.DirEntry[str], Rules]]:
        entries = sorted(rules.entries(where), key=lambda entry: entry.name, reverse=True)
        return [(entry, rules) for entry in entries]

    # Asking for an ignored folder by name means wanting to see inside it.
    asked_for = folder.is_relative_to(root) and is_ignored(folder, root)
    pending = listed(folder, Rules() if asked_for else Rules.at(folder, root))
    while pending:
        entry, rules = pending.pop()
        if is_folder(entry):
            pending += listed(Path(entry), rules.enter(Path(entry)))
        else:
            yield entry


def _git_folder(top: Path) -> Path:
    """In a linked worktree or a submodule, .git is a file that points elsewhere."""
    if pointer := _read(f"{top}/.git").removeprefix("gitdir:").strip():
        return top / pointer / _read(f"{top / pointer}/commondir").strip()
    return top / ".git"


def _read(path: str) -> str:
    try:
        return read_text(Path(path), _MAX_BYTES) if os.path.isfile(path) else ""  # noqa: PTH113
    except (OSError, ValueError):
        return ""
