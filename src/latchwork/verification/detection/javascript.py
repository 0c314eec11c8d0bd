"""Find the `test` scripts of a project's JavaScript packages, and the package manager of each."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from latchwork.utils.text import parse_json
from latchwork.verification.detection.candidate import Candidate
from latchwork.verification.detection.recipes import languages_run_by
from latchwork.verification.project import Project, ancestors

_PLACEHOLDER = re.compile(r"\s*(echo\b[^;&|]*)?((&&|;)?\s*(exit \d+|true|false))?\s*")
_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}
_YAML_ITEM = re.compile(r"""^ *- *["']?([^"'\s#]+)""", re.MULTILINE)
_INSTALLED = ("node_modules", ".pnp.cjs", ".pnp.js")
_JAVASCRIPT = frozenset({"javascript"})


def find_javascript(project: Project) -> Iterator[Candidate]:
    """Yield each package's `test` script. That of a workspace's root stands for its members."""
    member_globs: dict[str, list[str]] = {}  # By each folder whose script has been yielded.
    for folder in project.folders_with("package.json"):
        package = _read_package(project, folder)
        script = _test_script(package)
        if script is None or _is_member(folder, member_globs):
            continue
        member_globs[folder] = _workspace_globs(project, folder, package)
        manager = _package_manager(project, folder)
        languages = languages_run_by(script) or _JAVASCRIPT
        yield Candidate(
            folder,
            "bun run test" if manager == "bun" else f"{manager} test",  # `bun test` is bun's own runner.
            posixpath.join(folder, "package.json"),
            languages,
            recipe=None if "javascript" in languages else script,
            probe=_dependencies_probe(project, folder),
        )


def _read_package(project: Project, folder: str) -> dict[str, Any]:
    try:
        package = parse_json(project.read("package.json", folder))
    except ValueError:
        return {}
    return package if isinstance(package, dict) else {}


def _test_script(package: dict[str, Any]) -> str | None:
    scripts = package.get("scripts")
    script = scripts.get("test") if isinstance(scripts, dict) else None
    if not isinstance(script, str) or _PLACEHOLDER.fullmatch(" ".join(script.split())):
        return None
    return script


def _workspace_globs(project: Project, folder: str, package: dict[str, Any]) -> list[str]:
    globs = package.get("workspaces")
    if isinstance(globs, dict):
        globs = globs.get("packages")
    if not isinstance(globs, list):
        globs = _YAML_ITEM.findall(project.read("pnpm-workspace.yaml", folder))
    return [posixpath.normpath(posixpath.join(folder, str(glob))) for glob in globs]


def _is_member(folder: str, member_globs: dict[str, list[str]]) -> bool:
    globs = [glob for above in ancestors(folder) for glob in member_globs.get(above, ())]
    return any(fnmatchcase(folder, glob.replace("**/", "*")) for glob in globs)


def _package_manager(project: Project, folder: str) -> str:
    """Return the manager that the package names, or else that of the workspace around it."""
    for above in project.upward(folder):
        named = str(_read_package(project, above).get("packageManager")).partition("@")[0]
        if named in _MANAGERS:
            return named
        lock_file = project.first(*_LOCK_FILES, folder=above)
        if lock_file:
            return _LOCK_FILES[posixpath.basename(lock_file)]
    return "npm"


def _dependencies_probe(project: Project, folder: str) -> tuple[str, str] | None:
    """Return a probe if the package has dependencies and nothing shows that they are installed."""
    places = []
    has_dependencies = False
    for above in project.upward(folder):
        package = _read_package(project, above)
        has_dependencies = has_dependencies or bool(
            package.get("dependencies") or package.get("devDependencies")
        )
        if package:
            places += [posixpath.join(above, name) for name in _INSTALLED]
        # A package with a lock file of its own is installed by itself.
        if project.first(*_LOCK_FILES, folder=above):
            break
    if not has_dependencies or any((project.root / place).exists() for place in places):
        return None
    tests = [f"test -e {shlex.quote(project.relative(place, folder))}" for place in places]
    return "node_modules", " || ".join(tests)
