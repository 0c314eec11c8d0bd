"""What may be read and written. Every back end, and the file tools, follow this one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from latchwork.paths import cache_dir, config_dir, home_dir, repository_top
from latchwork.workspace.sandbox import places
from latchwork.workspace.sandbox.places import real


class Access(IntEnum):
    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Policy:
    root: Path
    scratch: Path
    mode: Literal["workspace", "read-only", "off"] = "workspace"
    network: bool = True
    writable: Sequence[str] = ()  # as the user typed them
    protected: Sequence[Path] = ()
    workspace: Path | None = None  # where the root is only a part of it
    read_only_mode: str = ""  # the agent's mode, where that is why nothing may be written

    def narrowed_to(self, root: Path) -> "Policy":
        if root == self.root:
            return self
        workspace = self.workspace or self.root
        outside = [str(path) for path in self.opened if not path.is_relative_to(workspace)]
        return replace(self, root=root, writable=outside, workspace=workspace)

    def access(self, path: Path) -> Access:
        """`path` has its symlinks resolved already."""
        return Access.WRITE if self.mode == "off" else nearest(self.rules, path)

    @cached_property
    def rules(self) -> dict[Path, Access]:
        """Each holds for all below its path, down to the next rule. Parents come first."""
        root, top = real(self.root), self._repository_top
        granted = Access.WRITE if self.mode == "workspace" else Access.READ
        rules = {Path("/"): Access.READ}
        # A home or a repository that lies in a temp folder is not temporary.
        checkouts = [folder.parent for folder in self.git_folders if folder.name == ".git"]
        for kept in filter(None, (home_dir(), top, self.workspace, *checkouts)):
            if not within(real(kept), [root, *self.opened]):
                rules[real(kept)] = Access.READ
        for shared in (*places.temp_folders(), *places.caches()):
            if not shared.is_relative_to(root):
                rules[shared] = Access.WRITE
        rules |= dict.fromkeys(places.secrets(), Access.NONE)
        for path in self.opened:
            rules[path] = max(granted, rules.get(path, granted))
        rules |= dict.fromkeys([root, *self.git_folders], granted)
        rules = {path: access for path, access in rules.items() if not within(path, self.ours)}
        rules |= dict.fromkeys(self.ours, Access.READ)
        rules[real(self.scratch)] = Access.WRITE
        return dict(sorted(rules.items(), key=lambda rule: len(rule[0].parts)))

    @cached_property
    def opened(self) -> list[Path]:
        """What `sandbox.writable` names."""
        home = home_dir()
        return [
            real(home / name[2:] if home and name.partition("/")[0] == "~" else self.root / name)
            for name in self.writable
        ]

    @cached_property
    def ours(self) -> list[Path]:
        """Our state, config and cache, which no setting opens."""
        config = config_dir()
        # The file may be a link into a repository of dotfiles.
        own = (*self.protected, config, config and config / "config.toml", cache_dir())
        paths = list(dict.fromkeys(real(path) for path in own if path))
        return [path for path in paths if not within(path.parent, paths)]

    @cached_property
    def git_folders(self) -> list[Path]:
        return places.git_folders(self._repository_top) if self._repository_top else []

    @cached_property
    def git_controls(self) -> list[Path]:
        """What makes git run programs, later and outside the sandbox."""
        paths = [folder / name for folder in self.git_folders[-1:] for name in ("hooks", "config")]
        return [path for path in paths if real(path) == path and path not in self.opened]

    @cached_property
    def services(self) -> list[Path]:
        """Sockets, and folders of them, that lead out of the sandbox."""
        needed = [real(self.root), real(self.scratch), *self.opened]
        found = dict.fromkeys(places.services())
        closed = [path for path in found if not any(each.is_relative_to(path) for each in needed)]
        return [path for path in closed if not within(path.parent, closed)]

    @cached_property
    def _repository_top(self) -> Path | None:
        return repository_top(real(self.root))


def nearest(rules: Mapping[Path, Access], path: Path) -> Access:
    return next((rules[each] for each in (path, *path.parents) if each in rules), Access.READ)


def within(path: Path, folders: Sequence[Path]) -> bool:
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)
