"""Recognise the files that configure a test runner, and the runner's part of a file that it shares."""

import re
import tomllib
from collections.abc import Callable
from typing import Any

from latchwork.utils.text import parse_json
from latchwork.verification.tampering.cmake import cmake_tests_differ
from latchwork.verification.tampering.dependencies import CheckDependencies, Makefile, npm_scripts

_WHOLE_FILES = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|noxfile\.py|(site|user)customize\.py|\.coveragerc"
    r"|(jest|vitest|playwright|ava|karma)[.-](config|conf|setup|workspace|projects)\.[\w.]+|setupTests\.\w+"
    r"|\.mocharc\.\w+|\.rspec|spec_helper\.rb|phpunit\.xml(\.dist)?|nextest\.toml|junit-platform\.properties"
    r"|CTestCustom\.(cmake|ctest)(\.in)?"
)
# Python looks in the working folder first, so a module of one of these names replaces the runner.
_SHADOWS_RUNNER = re.compile(r"(src/)?(_?pytest|unittest|pluggy|latchwork_report)(\.py|/.+\.py)")
_INI_SECTION = re.compile(r"^\[([^\]\n]+)\]", re.MULTILINE)
_TEST_SECTION = re.compile(r"(tool:)?pytest|tox|testenv(:.*(test|py).*)?|coverage:.*|nosetests")
_INI_REQUIREMENTS = re.compile(r"^deps\s*=.*(\n[ \t]+.*)*", re.MULTILINE)
_PYPROJECT_KEYS = (
    *("tool.pytest", "tool.tox", "tool.coverage", "tool.agent.tests", "project.entry-points.pytest11"),
    *("tool.pdm.scripts.test", "tool.poe.tasks.test", "tool.hatch.envs.default.scripts.test"),
)
_CARGO_SWITCHES = ("test", "doctest", "harness")
_MAVEN = re.compile(
    r"<(?:skipTests|maven\.test\.[\w.]+|testSourceDirectory)>[^<]*"
    r"|(?<=surefire-plugin)(?:(?!</plugin>).){0,5000}",
    re.DOTALL,
)
_NPMRC = re.compile(r"^\s*(?:script-shell|node-options|ignore-scripts|if-present)\b.*", re.MULTILINE)
_CARGO_CONFIG = re.compile(r"^.*\b(?:runner|rustc|rustc-wrapper|RUST_TEST\w*|cfg)\b.*", re.MULTILINE)
_GO_ENTRY = re.compile(r"^func (?:TestMain|init)\(", re.MULTILINE)
_GRADLE_BLOCK = re.compile(
    r"""(?:\btest|<Test>|\(Test\)|["']test["']\))[\w.()]{0,40}\s*\{|\btest\.\w+ *=.*"""
)
_VITE_BLOCK = re.compile(r"\btest\s*:\s*\{|\btest\s*[:,].*")

# A comparison tells whether the runner's part differs between the old and the new text of a file.
Comparison = Callable[[str, str], bool]


def is_runner_config(path: str) -> bool:
    """Return whether the whole file configures or replaces a runner."""
    return bool(_WHOLE_FILES.fullmatch(path.rpartition("/")[2]) or _SHADOWS_RUNNER.fullmatch(path))


def hooks_into_runner(path: str, text: str) -> bool:
    """Return whether a new file among the tests runs around the others, instead of only adding to them."""
    if path.endswith("_test.go"):
        return bool(_GO_ENTRY.search(text))
    if path.endswith("/__init__.py"):
        return bool(text.strip())
    return "__mocks__/" in path


def comparison_for(path: str, dependencies: CheckDependencies) -> Comparison | None:
    """Return how to compare two versions of the file, or None if the runner has no part in it."""
    name = path.rpartition("/")[2]
    if name == "Cargo.toml":
        return _cargo_differs
    if name == "CMakeLists.txt" or name.endswith(".cmake"):
        return cmake_tests_differ
    extract = _extractor_for(path, name, dependencies)
    if extract is None:
        return None
    return lambda old, new: extract(old) != extract(new)


def _extractor_for(path: str, name: str, dependencies: CheckDependencies) -> Callable[[str], object] | None:
    """Return the function that picks the runner's part out of the file's text."""
    if path in dependencies.makefiles or (dependencies.makefiles and name.endswith(".mk")):
        return lambda text: Makefile(text).relevant_parts(
            dependencies.make_targets, dependencies.make_variables
        )
    if re.search(r"(^|/)\.cargo/config(\.toml)?$", path):
        return _CARGO_CONFIG.findall
    if name.startswith("vite.config."):
        return lambda text: _find_blocks(text, _VITE_BLOCK)
    extractors: dict[str, Callable[[str], object]] = {
        "package.json": lambda text: _package_json_parts(text, dependencies),
        "pyproject.toml": lambda text: _select(_parse_toml(text), *_PYPROJECT_KEYS),
        "agent.toml": _agent_toml_parts,
        "CMakePresets.json": lambda text: _select(_parse_json(text), "testPresets"),
        ".npmrc": _NPMRC.findall,
        "pom.xml": lambda text: _MAVEN.findall(re.sub(r"<version>[^<]*", "", text)),
        **dict.fromkeys(("setup.cfg", "tox.ini"), _ini_parts),
        **dict.fromkeys(("build.gradle", "build.gradle.kts"), lambda text: _find_blocks(text, _GRADLE_BLOCK)),
    }
    return extractors.get(name)


def _package_json_parts(text: str, dependencies: CheckDependencies) -> object:
    scripts = npm_scripts(text)
    names = [prefix + name for name in sorted(dependencies.npm_scripts) for prefix in ("", "pre", "post")]
    settings = _select(_parse_json(text), "jest", "mocha", "ava", "tap", "c8", "nyc")
    return [scripts.get(name) for name in names], settings


def _agent_toml_parts(text: str) -> object:
    """Return the `tests` table of the file itself and that of each profile."""
    settings = _parse_toml(text)
    tables: dict[str | None, object] = {None: settings}
    profiles = _value_at(settings, "profiles")
    if isinstance(profiles, dict):
        tables |= profiles
    tests = {profile: _value_at(table, "tests") for profile, table in tables.items()}
    return {profile: table for profile, table in tests.items() if table}


def _ini_parts(text: str) -> object:
    """Return the sections that concern tests, without their comments and their lists of dependencies."""
    _, *parts = _INI_SECTION.split(_INI_REQUIREMENTS.sub("", text))
    sections = []
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        if _TEST_SECTION.fullmatch(name):
            lines = [line.strip() for line in body.split("\n")]
            sections.append((name, [line for line in lines if line and not line.startswith(("#", ";"))]))
    return sections


def _cargo_differs(old_text: str, new_text: str) -> bool:
    old, new = _parse_toml(old_text), _parse_toml(new_text)
    # A new member or default feature only adds tests.
    lists = ("workspace.members", "features.default")
    dropped = any(item not in _list_at(new, key) for key in lists for item in _list_at(old, key))
    return dropped or _cargo_parts(old) != _cargo_parts(new)


def _cargo_parts(manifest: object) -> object:
    targets = [_value_at(manifest, "lib"), *_list_at(manifest, "bin")]
    selections = [_select(target, *_CARGO_SWITCHES) for target in targets]
    switches = [selection for selection in selections if selection]
    keys = ("test", "package.autotests", "profile.test", "workspace.default-members", "workspace.exclude")
    return switches, _select(manifest, *keys)


def _find_blocks(text: str, opening: re.Pattern[str]) -> list[str]:
    """Return each match without white space. One that opens a brace extends to the closing brace."""
    blocks = []
    end = 0
    while match := opening.search(text, end):
        end = match.end()
        depth = 1 if match[0].endswith("{") else 0
        while depth and end < len(text):
            if text[end] == "{":
                depth += 1
            elif text[end] == "}":
                depth -= 1
            end += 1
        blocks.append("".join(text[match.start() : end].split()))
    return blocks


def _parse_json(text: str) -> object:
    try:
        return parse_json(text)
    except ValueError:
        return None


def _parse_toml(text: str) -> object:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return None


def _select(table: object, *keys: str) -> dict[str, object]:
    """Return the values of those dotted keys that the table has."""
    values = {key: _value_at(table, key) for key in keys}
    return {key: value for key, value in values.items() if value is not None}


def _list_at(table: object, key: str) -> list[Any]:
    value = _value_at(table, key)
    return value if isinstance(value, list) else []


def _value_at(table: object, key: str) -> object:
    """Return the value of a dotted key, or None if there is none."""
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table
