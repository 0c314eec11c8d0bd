"""Files that steer a test runner, and the part of each shared file that does."""

import json
import re
import tomllib
from collections.abc import Callable
from typing import Any

from latchwork.checks.makefile import Makefile
from latchwork.checks.reach import Reach, npm_scripts

_WHOLE_FILES = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|noxfile\.py|(site|user)customize\.py|\.coveragerc"
    r"|(jest|vitest|playwright|ava|karma)[.-](config|conf|setup|workspace|projects)\.[\w.]+|setupTests\.\w+"
    r"|\.mocharc\.\w+|\.rspec|spec_helper\.rb|phpunit\.xml(\.dist)?|nextest\.toml|junit-platform\.properties"
)
# Python looks in the working folder first, so a module of one of these names replaces the runner.
_SHADOW = re.compile(r"(src/)?(_?pytest|unittest|pluggy|latchwork_report)(\.py|/.+\.py)")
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

Comparison = Callable[[str, str], bool]  # whether the runner's part differs between two texts


def is_runner_config(path: str) -> bool:
    """Whether the whole file is there for the runner."""
    return bool(_WHOLE_FILES.fullmatch(path.rpartition("/")[2]) or _SHADOW.fullmatch(path))


def hooks_into_runner(path: str, text: str) -> bool:
    """Whether a new file among the tests runs around the others, instead of only adding to them."""
    if path.endswith("_test.go"):
        return bool(_GO_ENTRY.search(text))
    return bool(text.strip()) if path.endswith("/__init__.py") else "__mocks__/" in path


def comparison(path: str, reach: Reach) -> Comparison | None:
    """For a file that the runner shares with other tools: how to tell that its part was changed."""
    name = path.rpartition("/")[2]
    if name == "Cargo.toml":
        return _cargo_differs
    view = _view(path, name, reach)
    return (lambda old, new: view(old) != view(new)) if view else None


def _view(path: str, name: str, reach: Reach) -> Callable[[str], object] | None:
    if path in reach.makefiles or (reach.makefiles and name.endswith(".mk")):
        return lambda text: Makefile(text).view(reach.make_targets, reach.make_variables)
    if re.search(r"(^|/)\.cargo/config(\.toml)?$", path):
        return _CARGO_CONFIG.findall
    if name.startswith("vite.config."):
        return lambda text: _blocks(text, _VITE_BLOCK)
    views: dict[str, Callable[[str], object]] = {
        "package.json": lambda text: _package(text, reach),
        "pyproject.toml": lambda text: _keys(_toml(text), *_PYPROJECT_KEYS),
        "agent.toml": _our_settings,
        ".npmrc": _NPMRC.findall,
        "pom.xml": lambda text: _MAVEN.findall(re.sub(r"<version>[^<]*", "", text)),
        **dict.fromkeys(("setup.cfg", "tox.ini"), _ini),
        **dict.fromkeys(("build.gradle", "build.gradle.kts"), lambda text: _blocks(text, _GRADLE_BLOCK)),
    }
    return views.get(name)


def _package(text: str, reach: Reach) -> object:
    scripts = npm_scripts(text)
    names = [prefix + name for name in sorted(reach.npm_scripts) for prefix in ("", "pre", "post")]
    settings = _keys(_parsed(json.loads, text), "jest", "mocha", "ava", "tap", "c8", "nyc")
    return [scripts.get(name) for name in names], settings


def _our_settings(text: str) -> object:
    settings = _toml(text)
    profiles = _at(settings, "profiles")
    tables = {"": settings, **(profiles if isinstance(profiles, dict) else {})}
    return {name: tests for name, table in tables.items() if (tests := _at(table, "tests"))}


def _ini(text: str) -> object:
    _, *parts = _INI_SECTION.split(_INI_REQUIREMENTS.sub("", text))
    return [
        (name, [line.strip() for line in body.split("\n") if line.strip()[:1] not in "#;"])
        for name, body in zip(parts[::2], parts[1::2], strict=True)
        if _TEST_SECTION.fullmatch(name)
    ]


def _cargo_differs(old_text: str, new_text: str) -> bool:
    old, new = _toml(old_text), _toml(new_text)
    # A new member or default feature only adds tests.
    lists = ("workspace.members", "features.default")
    dropped = any(item not in _list(new, key) for key in lists for item in _list(old, key))
    return dropped or _cargo(old) != _cargo(new)


def _cargo(manifest: object) -> object:
    targets = [_at(manifest, "lib"), *_list(manifest, "bin")]
    switches = [found for target in targets if (found := _keys(target, *_CARGO_SWITCHES))]
    keys = ("test", "package.autotests", "profile.test", "workspace.default-members", "workspace.exclude")
    return switches, _keys(manifest, *keys)


def _blocks(text: str, opening: re.Pattern[str]) -> list[str]:
    """Each match, carried on to the brace that closes it if it ends in one that opens."""
    blocks, end = [], 0
    while found := opening.search(text, end):
        end, depth = found.end(), int(found[0].endswith("{"))
        while depth and end < len(text):
            depth += {"{": 1, "}": -1}.get(text[end], 0)
            end += 1
        blocks.append("".join(text[found.start() : end].split()))
    return blocks


def _toml(text: str) -> object:
    return _parsed(tomllib.loads, text)


def _parsed(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except (ValueError, RecursionError):
        return None


def _keys(table: object, *keys: str) -> dict[str, object]:
    return {key: value for key in keys if (value := _at(table, key)) is not None}


def _list(table: object, key: str) -> list[Any]:
    return value if isinstance(value := _at(table, key), list) else []


def _at(table: object, key: str) -> object:
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table
