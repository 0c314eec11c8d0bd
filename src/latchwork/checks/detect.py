"""Finding the project's own test command, from its files alone."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from latchwork.checks.detect_python import pytest_config, python_check
from latchwork.checks.project_files import MAX_READS, Project

_PLACEHOLDER = re.compile(r"""\s*(echo\b[^;&|]*)?((&&|;)?\s*(exit \d+|true|false))?\s*""")
_MAKE_TARGET = re.compile(r"^(?:[\w.-]+ +)*test(?: +[\w.-]+)* *::?(?![:=])", re.MULTILINE)
_LOCK_FILES = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_GRADLE_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_RUST_TEST = re.compile(r"#\[(?:[\w:]*test\b|cfg\(test\))|^\s*//[/!] ```", re.MULTILINE)


@dataclass(frozen=True)
class Detected:
    command: str
    source: str  # the file that it was read from, relative to the workspace


def detect_check(root: Path) -> Detected | None:
    """The command that runs the project's tests, or None if its files show none. Starts no process."""
    project = Project(root)
    # A Makefile comes before bare test files, which it may know how to set up, and after a
    # runner's own configuration, which gives the more exact command.
    for find in (_configured_pytest, _node, _cargo, _go, _maven, _gradle, _make, _python):
        if found := find(project):
            return found
    return None


def _configured_pytest(project: Project) -> Detected | None:
    return _python(project) if pytest_config(project) else None


def _python(project: Project) -> Detected | None:
    found = python_check(project)
    return Detected(*found) if found else None


def _node(project: Project) -> Detected | None:
    try:
        package = json.loads(project.read("package.json"))
        script = package["scripts"]["test"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    if not isinstance(script, str) or _PLACEHOLDER.fullmatch(" ".join(script.split())):
        return None
    manager = str(package.get("packageManager")).partition("@")[0]
    if manager not in ("npm", "pnpm", "yarn", "bun"):
        manager = _LOCK_FILES.get(project.first(*_LOCK_FILES) or "", "npm")
    # `bun test` is bun's own runner, not the script.
    return Detected("bun run test" if manager == "bun" else f"{manager} test", "package.json")


def _cargo(project: Project) -> Detected | None:
    manifest = project.read("Cargo.toml")
    if not manifest:
        return None
    sources = sorted((name for name in project.files if name.endswith(".rs")), key=lambda n: "test" not in n)
    if not any(_RUST_TEST.search(project.read(name)) for name in sources[:MAX_READS]):
        return None
    has_members = "[workspace]" in manifest and "[package]" in manifest and "default-members" not in manifest
    return Detected("cargo test --workspace" if has_members else "cargo test", "Cargo.toml")


def _go(project: Project) -> Detected | None:
    if project.first("go.mod") and any(name.endswith("_test.go") for name in project.files):
        return Detected("go test ./...", "go.mod")
    return None


def _maven(project: Project) -> Detected | None:
    return _jvm(project, project.first("pom.xml"), "mvnw", "mvn")


def _gradle(project: Project) -> Detected | None:
    return _jvm(project, project.first(*_GRADLE_FILES), "gradlew", "gradle")


def _jvm(project: Project, source: str | None, wrapper: str, program: str) -> Detected | None:
    if not source or not any(re.search(r"(^|/)(src/\w*[tT]est|tests?)/", name) for name in project.files):
        return None
    if project.first(wrapper):
        program = f"./{wrapper}" if os.access(project.root / wrapper, os.X_OK) else f"sh {wrapper}"
    return Detected(f"{program} test", source)


def _make(project: Project) -> Detected | None:
    makefile = project.first("GNUmakefile", "makefile", "Makefile")
    if makefile and _MAKE_TARGET.search(project.read(makefile)):
        return Detected("make test", makefile)
    return None
