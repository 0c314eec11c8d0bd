"""Send programs to folders that they may write, where the sandbox would refuse their usual ones."""

import contextlib
import os
import re
import shutil
from pathlib import Path

from latchwork.utils.paths import project_folders
from latchwork.workspace.sandbox.locations import expand, resolve_links
from latchwork.workspace.sandbox.policy import Access, Policy
from latchwork.workspace.sandbox.shared import mirror

# A program stops if it cannot make the path on the right. Where that is missing, the variable on the left
# sends the program to the sandbox's own folder. So one that is installed during the run works too.
_IF_MISSING = {
    "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
    "HATCH_DATA_DIR": "$HATCH_DATA_DIR/env",
    "WORKON_HOME": "$WORKON_HOME",
    "YARN_GLOBAL_FOLDER": "~/.yarn/berry",
}
_PNPM_STORE_VARIABLES = ("npm_config_store_dir", "pnpm_config_store_dir")  # The second is for pnpm 11.
_PNPM_CONFIGS = "~/.npmrc $XDG_CONFIG_HOME/pnpm/rc $XDG_CONFIG_HOME/pnpm/config.yaml"
_PNPM_STORE_SETTING = re.compile(rb"^\s*(store-dir|storeDir)\b", re.MULTILINE)


def redirections(policy: Policy) -> dict[str, str]:
    """Return the variables to add to each command's environment."""
    if policy.mode == "off":
        return {}
    own = _own_folder(policy)
    variables = {name: own / name.lower() for name, usual in _IF_MISSING.items() if not _exists(usual)}
    # Hatch stops if it cannot make its config file, and an empty one gives the same defaults.
    if not _exists("{config}/hatch/config.toml"):
        with contextlib.suppress(OSError):
            os.close(os.open(own / "hatch.toml", os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600))
            variables["HATCH_CONFIG"] = own / "hatch.toml"
    if _pnpm_needs_a_store(policy.root):
        usual_store = "$PNPM_HOME/store"
        store = Path(expand(usual_store)[0]) if _exists(usual_store) else own / "pnpm_store"
        variables |= dict.fromkeys(_PNPM_STORE_VARIABLES, store)
    # Coverage.py makes files with random names in the folder that a test run starts from.
    if any(output.path.name == ".pytest_cache" for output in policy.outputs):
        variables["COVERAGE_FILE"] = policy.root / ".coverage"
    not_set_by_user = {name: str(path) for name, path in variables.items() if name not in os.environ}
    return not_set_by_user | _uv_tools(policy, own)


def _own_folder(policy: Policy) -> Path:
    """Return the folder that keeps these programs' data between runs, or else the run's private one."""
    for shared in policy.shared_folders:
        folder = shared.own_folder
        if shared.variable == "XDG_CACHE_HOME" and os.access(folder, os.W_OK) and not folder.is_symlink():
            return folder
    return policy.scratch


def _uv_tools(policy: Policy, own: Path) -> dict[str, str]:
    """Give uvx a tool folder in which it can take its lock. The real one has programs that are on PATH."""
    stand_in = own / "uv_tool_dir"
    for real in map(resolve_links, expand("$UV_TOOL_DIR")):
        if policy.access(real) == Access.WRITE:
            return {}
        if os.path.lexists(real):
            mirror(real, stand_in, leave_out=(".lock", ".gitignore"))
    return {"UV_TOOL_DIR": str(stand_in)}


def _exists(entry: str) -> bool:
    return any(map(os.path.lexists, expand(entry)))


def _pnpm_needs_a_store(root: Path) -> bool:
    """Return whether pnpm may run here with no store named.

    It would find that it cannot link from the project into its home, and put the store in the project.
    Other projects are left alone, because npm warns of a variable that it does not know.
    """
    if any(name.lower() in _PNPM_STORE_VARIABLES for name in os.environ):
        return False
    folders = project_folders(root)

    def has(*names: str) -> bool:
        return any(os.path.lexists(folder / name) for folder in folders for name in names)

    if not has("pnpm-lock.yaml", "pnpm-workspace.yaml") and (
        has("package-lock.json", "yarn.lock") or not shutil.which("pnpm")
    ):
        return False
    configs = [folder / name for folder in folders for name in (".npmrc", "pnpm-workspace.yaml")]
    return not any(map(_names_a_store, [*configs, *map(Path, expand(_PNPM_CONFIGS))]))


def _names_a_store(config: Path) -> bool:
    try:
        return config.is_file() and bool(_PNPM_STORE_SETTING.search(config.read_bytes()))
    except OSError:
        return False
