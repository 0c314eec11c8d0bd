"""Find the suites of Go modules, Cargo packages, and Maven, Gradle and CMake builds."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence

from latchwork.verification.detection.candidate import Candidate
from latchwork.verification.project import (
    GRADLE_MANIFESTS,
    Project,
    ancestors,
    outermost,
)

_RUST_TEST = re.compile(r"#\[(?:[\w:]*test\b|cfg\(test\))|^\s*//[/!] ```", re.MULTILINE)
_JVM_TEST_FOLDER = re.compile(r"(^|/)(src/\w*[tT]est|tests?)/")
_JVM_SUFFIXES = (".java", ".kt", ".scala", ".groovy")
_CMAKE_COMMAND = (
    "cmake -S . -B {build} && cmake --build {build} && ctest --test-dir {build} --output-on-failure"
)
_CMAKE_PROJECT = re.compile(r"^\s*project\s*\(", re.IGNORECASE | re.MULTILINE)
_CMAKE_TESTING = re.compile(r"^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", re.IGNORECASE | re.MULTILINE)


def find_go(project: Project) -> Iterator[Candidate]:
    """Yield a suite for each module with tests, since `./...` does not enter another module."""
    modules = project.folders_with("go.mod")
    if not modules:
        return
    tests = project.files_by_owner(modules, project.ending_with("_test.go"))
    for folder in modules:
        if project.first(*tests.get(folder, ())):
            prefix = "GOWORK=off " if _is_outside_go_workspace(project, folder) else ""
            yield Candidate(
                folder, f"{prefix}go test ./...", posixpath.join(folder, "go.mod"), frozenset({"go"})
            )


def _is_outside_go_workspace(project: Project, module: str) -> bool:
    """Return whether a go.work above the module leaves it out, so that go would refuse to test it."""
    for above in project.upward(module):
        if project.first("go.work", folder=above):
            words = re.findall(r'[^\s()"]+', project.read("go.work", above))
            return project.relative(module, above) not in map(posixpath.normpath, words)
    return False


def find_cargo(project: Project) -> Iterator[Candidate]:
    """Yield a suite for each Cargo workspace with tests, and for each package outside one."""
    manifests = {folder: project.read("Cargo.toml", folder) for folder in project.folders_with("Cargo.toml")}
    if not manifests:
        return
    workspaces = {folder for folder, text in manifests.items() if "[workspace" in text}
    roots = [
        folder for folder in manifests if folder in workspaces or workspaces.isdisjoint(ancestors(folder))
    ]
    sources = project.files_by_owner(roots, project.ending_with(".rs"))
    for folder in roots:
        likeliest_first = sorted(sources.get(folder, ()), key=lambda path: "test" not in path)
        if not project.any_contains(likeliest_first, _RUST_TEST):
            continue
        command = "cargo test --no-fail-fast"
        if (
            folder in workspaces
            and "[package]" in manifests[folder]
            and "default-members" not in manifests[folder]
        ):
            command += " --workspace"
        yield Candidate(folder, command, posixpath.join(folder, "Cargo.toml"), frozenset({"rust"}))


def find_jvm(project: Project) -> Iterator[Candidate]:
    """Yield a suite for each outermost build with tests. Where a folder has both, Maven is used."""
    roots = outermost(project.folders_with("pom.xml", *GRADLE_MANIFESTS))
    if not roots:
        return
    sources = [path for path in project.ending_with(*_JVM_SUFFIXES) if "est" in path]
    for folder in roots:
        # A package such as com/example is no side folder, so `files_by_owner` would not do.
        prefix = posixpath.join(folder, "")
        if not any(path.startswith(prefix) and _JVM_TEST_FOLDER.search(path) for path in sources):
            continue
        source = project.first("pom.xml", *GRADLE_MANIFESTS, folder=folder) or ""
        if source.endswith("pom.xml"):
            command = f"{_build_tool(project, folder, 'mvn')} test --fail-at-end"
        else:
            command = f"{_build_tool(project, folder, 'gradle')} test --continue"
        yield Candidate(folder, command, source, frozenset({"jvm"}))


def _build_tool(project: Project, folder: str, program: str) -> str:
    """Return the words that start the project's wrapper script, or else the program itself."""
    for above in project.upward(folder):
        wrapper = project.first(f"{program}w", folder=above)
        if wrapper is None:
            continue
        path = project.relative(wrapper, folder)
        if not os.access(project.root / wrapper, os.X_OK):
            return f"sh {shlex.quote(path)}"
        return shlex.quote(path if "/" in path else f"./{path}")
    return program


def find_cmake(project: Project) -> Iterator[Candidate]:
    """Yield a suite for each outermost CMake project that enables testing."""
    folders = project.folders_with("CMakeLists.txt")
    for folder in outermost(folders):
        source = posixpath.join(folder, "CMakeLists.txt")
        text = project.read(source)
        if _CMAKE_PROJECT.search(text) and _CMAKE_TESTING.search(text):
            build = _build_folder(project.paths, folder)
            command = _CMAKE_COMMAND.format(build=build)
            yield Candidate(folder, command, source, frozenset({"c"}), is_inferred=True)


def _build_folder(paths: Sequence[str], folder: str) -> str:
    """Return `build`, unless the project keeps files of its own there."""
    prefix = posixpath.join(folder, "build/")
    return "cmake-build" if any(path.startswith(prefix) for path in paths) else "build"
