"""Package managers at their ordinary work, with a registry, from a home that they have never used."""

import json
import os
import subprocess

import pytest

from tests.support.programs import needs

pytestmark = [pytest.mark.anyio, pytest.mark.tools]

PYPROJECT = '[project]\nname = "{}"\nversion = "1"\nrequires-python = ">=3.9"\ndependencies = ["six"]\n'
PYTHON = {"pyproject.toml": PYPROJECT.format("app"), "app/__init__.py": ""}
IMPORT = 'python -c "import six"'
TOX = f"[tox]\nno_package = true\n[testenv]\ndeps = six\ncommands = {IMPORT}\n"
REQUIRE = {"scripts": {"test": "node -e \"require('is-number')\""}, "dependencies": {"is-number": "7.0.0"}}
NODE = {"package.json": json.dumps({"name": "app", "version": "1.0.0", **REQUIRE})}
NODE_MEMBERS = {
    "package.json": '{"private": true, "workspaces": ["parts/*"], "scripts": {"test": "npm test -ws"}}',
    "parts/app/package.json": NODE["package.json"],
}
UV_MEMBERS = {
    "pyproject.toml": '[tool.uv.workspace]\nmembers = ["parts/*"]\n',
    "parts/app/pyproject.toml": PYPROJECT.format("app") + '[dependency-groups]\ndev = ["pytest-cov"]\n',
    "parts/app/test_app.py": "def test_works():\n    import six\n",
}
CARGO_MEMBERS = {
    "Cargo.toml": '[workspace]\nmembers = ["parts/*"]\nresolver = "2"\n',
    "parts/app/Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n',
    "parts/app/src/lib.rs": "#[test]\nfn works() {}\n",
}
GO_MEMBERS = {
    "go.work": "go 1.19\nuse ./parts/app\n",
    "parts/app/go.mod": "module app\ngo 1.19\n",
    "parts/app/a_test.go": 'package a\nimport "testing"\nfunc TestWorks(t *testing.T) { t.TempDir() }\n',
}


def case(name, programs, *values):
    return pytest.param(*values, id=name, marks=needs(*programs.split()))


def start_project(machine, files):
    machine.put({f"project/{name}": text for name, text in files.items()})
    subprocess.run(["git", "init", "-q"], cwd=machine.root, check=True)


async def succeeds(shell, command):
    result = await shell.run(command, timeout=300)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("files", "command", "left"),
    [
        case("uv", "uv", PYTHON, f"uv run {IMPORT}", ".venv uv.lock"),
        case("uvx", "uvx", {}, "uvx pyflakes --version", ""),
        case("poetry", "poetry", PYTHON, f"poetry install && poetry run {IMPORT}", "poetry.lock"),
        case("hatch", "hatch", PYTHON, f"hatch run {IMPORT}", "app.egg-info"),
        case("pipenv", "pipenv", {}, f"pipenv install six && pipenv run {IMPORT}", "Pipfile Pipfile.lock"),
        case("tox", "tox", {"tox.ini": TOX}, "tox", ".tox"),
        case("pnpm", "pnpm", NODE, "pnpm install && pnpm test", "node_modules pnpm-lock.yaml"),
        case("yarn", "yarn", NODE, "yarn install && yarn test", "node_modules yarn.lock"),
        case("yarn4", "yarn4", NODE, "yarn4 install && yarn4 test", ".pnp.cjs .yarn yarn.lock"),
    ],
)
async def test_a_tool_works_and_leaves_only_its_usual_files(machine, backend, files, command, left):
    start_project(machine, files)
    before = set(os.listdir(machine.root))  # noqa: PTH208
    await succeeds(machine.shell(backend), command)
    assert {path.name for path in machine.root.iterdir()} - before == set(left.split())


@needs("uvx")
async def test_uvx_works_beside_installed_tools_that_it_cannot_change(machine, backend):
    subprocess.run(["uv", "tool", "install", "-q", "pyflakes"], cwd=machine.root, check=True)
    shell = machine.shell(backend)
    await succeeds(shell, "uvx pyflakes --version && uvx pycodestyle --version")
    await succeeds(machine.shell(backend, network=False), "uvx --no-cache pyflakes --version")
    for command in ("uv tool install pycodestyle", "echo >> $UV_TOOL_DIR/pyflakes/bin/pyflakes"):
        assert "sandbox.writable" in (await shell.run(command)).output


@pytest.mark.parametrize(
    ("files", "prepare", "command"),
    [
        case("cargo", "cargo", CARGO_MEMBERS, "", "cargo test --no-fail-fast"),
        case("go", "go", GO_MEMBERS, "", "go test ./... && cd ../.. && go test ./parts/app/..."),
        case("uv", "uv", UV_MEMBERS, "uv lock", "uv run python -m pytest -W error"),
        case(
            "pytest",
            "uv",
            UV_MEMBERS,
            "uv sync --all-packages",
            "cd ../.. && python3 -m pytest -W error --cov",
        ),
        case("npm", "npm", NODE_MEMBERS, "npm install", "npm install && cd ../.. && npm test"),
        case("yarn", "yarn", NODE_MEMBERS, "yarn install", "yarn test"),
        case("yarn4", "yarn4", NODE_MEMBERS, "yarn4 install && rm .yarn/install-state.gz", "yarn4 test"),
        case(
            "pnpm",
            "pnpm",
            NODE_MEMBERS | {"pnpm-workspace.yaml": "packages: [parts/*]\n"},
            "pnpm install",
            "pnpm test",
        ),
    ],
)
async def test_a_member_runs_its_tests_and_the_other_sources_stay_closed(
    machine, backend, files, prepare, command
):
    start_project(machine, files)
    subprocess.run(prepare, shell=True, cwd=machine.root, check=True)
    shell = machine.shell(backend, root=machine.root / "parts/app")
    await succeeds(shell, command)
    for name in ("code", "new", "parts/new", next(iter(files))):
        assert "sandbox.writable" in (await shell.run(f"echo x >> ../../{name}")).output


@pytest.mark.parametrize(
    ("files", "command"),
    [
        case("uv", "uv", PYTHON, "UV_PROJECT_ENVIRONMENT=~/closed/env uv sync"),
        case("uv-cache", "uv", PYTHON, "uv sync --cache-dir ~/closed"),
        case("poetry", "poetry", PYTHON, "POETRY_VIRTUALENVS_PATH=~/closed poetry install"),
        case("hatch", "hatch", PYTHON, "hatch --data-dir ~/closed run true"),
        case("pipenv", "pipenv", {}, "WORKON_HOME=~/closed pipenv install"),
        case("tox", "tox", {"tox.ini": TOX}, "tox --workdir ~/closed"),
        case("pnpm", "pnpm", NODE, "pnpm install --store-dir ~/closed"),
        case("npm", "npm", NODE, "npm install --cache ~/closed"),
        case("yarn", "yarn", NODE, "yarn install --modules-folder ~/closed"),
        case("yarn4", "yarn4", NODE, "YARN_GLOBAL_FOLDER=~/closed yarn4 install"),
        case("cargo", "cargo", CARGO_MEMBERS, "cargo test --target-dir ~/closed"),
        case("go", "go", GO_MEMBERS, "GOCACHE=~/closed go test ./parts/app"),
    ],
)
async def test_a_tools_own_error_is_traced_to_the_sandbox(machine, backend, files, command):
    start_project(machine, files)
    result = await machine.shell(backend).run(command, timeout=300)
    assert result.exit_code
    assert "sandbox.writable" in result.output.splitlines()[-1], result.output
    assert str(machine.home) in machine.notes[-1]
