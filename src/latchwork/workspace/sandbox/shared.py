"""The folders in which any program may make an entry of its own: `~/.cache` and `$RUNNER_TEMP`."""

import contextlib
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from latchwork.utils.paths import entry_names, home_dir
from latchwork.workspace.sandbox.locations import expand, resolve_links

# Each folder has entries that are run later, outside the sandbox, without anyone asking for it. Shells,
# editors and system installers load code from the cache. A CI runner reads the scripts, the environment
# and the git config of the job's steps from its temp folder, where our own action keeps its files too.
_GUARDED = {
    "XDG_CACHE_HOME": """
        *sh *.zwc *.nu *.vim *.lua *.el *zcompdump* p10k* gitstatus starship oh-my-* antidote antigen zinit
        nushell carapace direnv mise wal vim nvim dein emacs JetBrains yay paru Homebrew nix
    """,
    "RUNNER_TEMP": "_runner_* _github_* *.sh *.ps1 *.py git-credentials-* latchwork*",
}
_OWN_FOLDER = "agent-sandbox"


@dataclass(frozen=True)
class SharedFolder:
    """A folder that commands share with the user's other programs, and the variable that names it."""

    variable: str
    path: Path

    @property
    def own_folder(self) -> Path:
        """Return the folder in this one that only sandboxed commands use."""
        return self.path / _OWN_FOLDER

    def guarded_entries(self) -> list[Path]:
        """Return the entries that stay read-only. A link is left out, as a command could have made it."""
        patterns = _GUARDED[self.variable].split()
        names = [name for name in entry_names(self.path) if any(fnmatchcase(name, each) for each in patterns)]
        return [self.path / name for name in names if not os.path.islink(self.path / name)]  # noqa: PTH114

    def entry_with_our_code(self) -> Path | None:
        """Return the entry that latchwork is installed in, if there is one."""
        prefix = resolve_links(sys.prefix)
        if self.path not in prefix.parents:
            return None
        return self.path / prefix.relative_to(self.path).parts[0]

    def make_stand_in(self) -> Path | None:
        """Return a folder to use instead of this one, for a back end that lets this take no new entry."""
        return self.own_folder if mirror(self.path, self.own_folder, leave_out=[_OWN_FOLDER]) else None


def mirror(folder: Path, stand_in: Path, leave_out: Collection[str]) -> bool:
    """Give `stand_in` a link to each entry of `folder`, and return whether it can be used.

    A program then finds its present files there, with the rights that they have, and can add new ones.
    """
    with contextlib.suppress(OSError):
        stand_in.mkdir()
    if os.path.islink(stand_in) or not os.path.isdir(stand_in):  # noqa: PTH112, PTH114
        return False
    wanted = set(entry_names(folder)).difference(leave_out)
    present = set(entry_names(stand_in))
    for name in wanted - present:
        with contextlib.suppress(OSError):
            (stand_in / name).symlink_to(folder / name)
    for name in present - wanted:
        # A link to an entry that the user has since deleted would stop a program from making it again.
        with contextlib.suppress(OSError):
            if (stand_in / name).readlink() == folder / name:
                (stand_in / name).unlink()
    return True


def shared_folders() -> list[SharedFolder]:
    """Return the shared folders. A variable that names the home folder or the root opens nothing."""
    too_wide = (Path("/"), resolve_links(home_dir() or "/"))
    folders = []
    for variable in _GUARDED:
        for path in map(resolve_links, expand(f"${variable}")):
            if path not in too_wide and not os.path.isfile(path):  # noqa: PTH113
                folders.append(SharedFolder(variable, path))
    return folders
