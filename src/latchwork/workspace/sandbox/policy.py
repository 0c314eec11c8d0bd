"""Decide which paths may be read and written, for every back end and for the file tools."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Literal

from latchwork.utils.paths import cache_dir, config_dir, home_dir, repository_top
from latchwork.workspace.sandbox.caches import cache_paths
from latchwork.workspace.sandbox.locations import existing_paths, is_within, resolve_links
from latchwork.workspace.sandbox.outputs import Output, outputs_above
from latchwork.workspace.sandbox.shared import SharedFolder, shared_folders

_SECRETS = """
    ~/.ssh ~/.gnupg ~/.aws ~/.azure ~/.kube ~/.oci ~/.docker/config.json ~/.netrc ~/.git-credentials
    ~/.pypirc ~/.pgpass ~/.vault-token ~/.password-store ~/.gem/credentials ~/.bash_history ~/.zsh_history
    ~/.terraform.d/credentials.tfrc.json ~/.mozilla ~/Library/Keychains ~/.local/share/keyrings
    ~/.claude/.credentials.json ~/.codex/auth.json $CARGO_HOME/credentials $CARGO_HOME/credentials.toml
    $XDG_CONFIG_HOME/gcloud $XDG_CONFIG_HOME/gh $XDG_CONFIG_HOME/git/credentials $XDG_CONFIG_HOME/op
    $XDG_CONFIG_HOME/google-chrome $XDG_CONFIG_HOME/chromium $XDG_CACHE_HOME/huggingface/token
    $XDG_CACHE_HOME/huggingface/stored_tokens $XDG_CACHE_HOME/google-chrome $XDG_CACHE_HOME/chromium
    $XDG_CACHE_HOME/mozilla $XDG_CACHE_HOME/thunderbird $XDG_CACHE_HOME/git/credential
"""
# The services behind these sockets run programs, or sign data, outside the sandbox.
_SERVICE_SOCKETS = """
    /run/docker.sock /var/run/docker.sock /run/containerd /run/podman /run/dbus /run/systemd/private
    ~/.docker/run ~/.docker/desktop $SSH_AUTH_SOCK /tmp/tmux-{uid} /run/user/{uid}/bus
    /run/user/{uid}/systemd /run/user/{uid}/docker.sock /run/user/{uid}/podman /run/user/{uid}/gnupg
    /run/user/{uid}/keyring
"""


class Access(IntEnum):
    """What may be done with a path. Each level includes those below it."""

    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(frozen=True)
class Policy:
    """What the commands and file tools of one agent may reach."""

    root: Path
    scratch: Path
    mode: Literal["workspace", "read-only", "off"] = "workspace"
    network: bool = True
    writable: Sequence[str] = ()  # These are the entries of `sandbox.writable`, as the user typed them.
    protected: Sequence[Path] = ()
    workspace: Path | None = None  # This is set if `root` is only a part of the workspace.
    read_only_mode: str = ""  # This names the agent's mode, if that is why nothing may be written.

    def narrowed_to(self, root: Path) -> "Policy":
        """Return a policy under which `root` is the only writable part of the workspace."""
        if root == self.root:
            return self
        workspace = self.workspace or self.root
        outside = [str(path) for path in self.writable_paths if not path.is_relative_to(workspace)]
        return replace(self, root=root, writable=outside, workspace=workspace)

    def access(self, path: Path) -> Access:
        """Return the access to a path whose symlinks are already resolved."""
        if self.mode == "off":
            return Access.WRITE
        return access_under(self.rules, path)

    @cached_property
    def rules(self) -> dict[Path, Access]:
        """Return the rules, parents first. Each applies to everything below its path, down to the next."""
        root = resolve_links(self.root)
        granted = Access.WRITE if self.mode == "workspace" else Access.READ
        rules = {Path("/"): Access.READ}
        # A home or a repository that lies in a temp folder is not temporary.
        checkouts = [folder.parent for folder in self.git_folders if folder.name == ".git"]
        for folder in (home_dir(), self._repository_top, self.workspace, *checkouts):
            if folder and not is_within(resolve_links(folder), [root, *self.writable_paths]):
                rules[resolve_links(folder)] = Access.READ
        caches = cache_paths([folder.path for folder in self.shared_folders])
        for path in (*_temp_folders(), *caches):
            if not path.is_relative_to(root):
                rules[path] = Access.WRITE
        for shared in self.shared_folders:
            # One that the user has opened, or that is temporary anyway, stays open as a whole.
            is_open = access_under(rules, shared.path) == Access.WRITE
            if not is_open and not is_within(shared.path, self.writable_paths):
                rules |= _shared_folder_rules(shared, caches)
        for output in self.outputs:
            if os.path.lexists(output.path):
                rules[output.path] = Access.WRITE
        rules |= dict.fromkeys(existing_paths(_SECRETS), Access.NONE)
        for path in self.writable_paths:
            rules[path] = max(granted, rules.get(path, granted))
        rules |= dict.fromkeys([root, *self.git_folders], granted)
        rules = {path: access for path, access in rules.items() if not is_within(path, self.internal_paths)}
        rules |= dict.fromkeys(self.internal_paths, Access.READ)
        rules[resolve_links(self.scratch)] = Access.WRITE
        return {path: rules[path] for path in sorted(rules, key=lambda path: len(path.parts))}

    @cached_property
    def writable_paths(self) -> list[Path]:
        """Return the resolved paths that `sandbox.writable` names."""
        home = home_dir()
        paths = []
        for name in self.writable:
            if home and name.partition("/")[0] == "~":
                paths.append(resolve_links(home / name[2:]))
            else:
                paths.append(resolve_links(self.root / name))
        return paths

    @cached_property
    def shared_folders(self) -> list[SharedFolder]:
        """Return the shared folders that lie outside the workspace."""
        workspace = resolve_links(self.workspace or self.root)
        return [folder for folder in shared_folders() if not folder.path.is_relative_to(workspace)]

    @cached_property
    def outputs(self) -> list[Output]:
        """Return the generated files and folders above `root` that its build tools may write."""
        if self.mode != "workspace":
            return []
        # A file in another part of the workspace belongs to the agent that works there.
        workspace = resolve_links(self.workspace or self.root)
        outputs = outputs_above(resolve_links(self.root))
        return [each for each in outputs if each.is_folder or not each.path.is_relative_to(workspace)]

    @cached_property
    def internal_paths(self) -> list[Path]:
        """Return latchwork's own state, config and cache, which no setting makes writable."""
        candidates: list[Path | None] = [*self.protected]
        config = config_dir()
        if config:
            # The file is listed too, because it may be a link into a repository of dotfiles.
            candidates += [config, config / "config.toml"]
        candidates.append(cache_dir())
        return _outermost([resolve_links(path) for path in candidates if path])

    @cached_property
    def git_folders(self) -> list[Path]:
        """Return the folders that a commit writes to. The repository's common folder comes last."""
        if self._repository_top is None:
            return []
        return _find_git_folders(self._repository_top)

    @cached_property
    def git_controls(self) -> list[Path]:
        """Return git's hooks and config, which can make it run programs later, outside the sandbox."""
        if not self.git_folders:
            return []
        paths = [self.git_folders[-1] / name for name in ("hooks", "config")]
        return [path for path in paths if resolve_links(path) == path and path not in self.writable_paths]

    @cached_property
    def blocked_sockets(self) -> list[Path]:
        """Return the sockets, and folders of sockets, that lead out of the sandbox."""
        needed_paths = [resolve_links(self.root), resolve_links(self.scratch), *self.writable_paths]
        blocked = []
        for path in existing_paths(_SERVICE_SOCKETS):
            if not any(needed.is_relative_to(path) for needed in needed_paths):
                blocked.append(path)
        return _outermost(blocked)

    @cached_property
    def _repository_top(self) -> Path | None:
        return repository_top(resolve_links(self.root))


def access_under(rules: Mapping[Path, Access], path: Path) -> Access:
    """Return the access that the nearest rule at or above `path` gives."""
    for candidate in (path, *path.parents):
        if candidate in rules:
            return rules[candidate]
    return Access.READ


def _shared_folder_rules(folder: SharedFolder, caches: Sequence[Path]) -> dict[Path, Access]:
    rules = {folder.path: Access.WRITE} | dict.fromkeys(folder.guarded_entries(), Access.READ)
    our_code = folder.entry_with_our_code()
    if our_code and our_code not in caches:  # Closing uv's cache, where uvx installs us, would break uv.
        rules[our_code] = Access.READ
    return rules


def _outermost(paths: Sequence[Path]) -> list[Path]:
    """Drop repeated paths, and those that lie below another."""
    return [path for path in dict.fromkeys(paths) if not is_within(path.parent, paths)]


def _temp_folders() -> list[Path]:
    return [resolve_links(tempfile.gettempdir()), *existing_paths("/tmp /var/tmp /dev/shm")]


def _find_git_folders(top: Path) -> list[Path]:
    """Return the git folders of the checkout at `top`.

    A command can forge a `.git` file, so the folder that it names must belong to this checkout.
    """
    dot_git = top / ".git"
    git_dir = _read_pointer(dot_git, "gitdir: ") or resolve_links(dot_git)
    is_linked_worktree = git_dir.parent.name == "worktrees" and _read_pointer(git_dir / "gitdir") == dot_git
    is_submodule = any(git_dir.is_relative_to(parent / ".git/modules") for parent in top.parents)
    if is_linked_worktree:
        folders = [git_dir, git_dir.parent.parent]
    elif git_dir.is_relative_to(top) or is_submodule:
        folders = [git_dir]
    else:
        return []
    is_repository = all(os.path.lexists(folders[-1] / name) for name in ("HEAD", "objects"))
    return folders if is_repository else []


def _read_pointer(file: Path, prefix: str = "") -> Path | None:
    """Return the path on the first line of one of git's pointer files, or None if it is not such a file."""
    try:
        if not file.is_file():
            return None
        with file.open("rb") as stream:
            line = os.fsdecode(stream.readline(4096))
        return resolve_links(file.parent / line.strip().removeprefix(prefix))
    except (OSError, ValueError):
        return None
