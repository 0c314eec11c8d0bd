"""Package managers, compilers and git, from a home with no caches yet."""

import subprocess
import sys
import zipfile

import pytest

from tests.support.programs import needs

pytestmark = pytest.mark.anyio
GIT = "git -c user.name=Test -c user.email=test@example.com"


async def output_of(shell, command):
    result = await shell.run(command, timeout=120)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("where", ["project", "project/part", "home/linked"])
async def test_git_commits_in_a_repository_a_subfolder_and_a_linked_worktree(machine, backend, where):
    machine.put({"project/part/code": ""})
    setup = f"git init -q && git add . && {GIT} commit -qm start && git worktree add -q ../home/linked"
    subprocess.run(setup, shell=True, cwd=machine.root, check=True)
    shell = machine.shell(backend, root=machine.folder / where)
    work = f"echo new > code && git switch -qc topic && {GIT} commit -qam mended && git log --format=%s"
    assert await output_of(shell, work) == "mended\nstart\n"
    outside = await shell.run(f"touch {machine.root}/new")
    assert (outside.exit_code == 0) == (where == "project")


async def test_pip_installs_into_a_virtualenv(machine, backend):
    ensurepip = pytest.importorskip("ensurepip")
    with zipfile.ZipFile(machine.root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    # Run from its wheel, as installing pip itself takes seconds.
    wheels = f"{ensurepip.__path__[0]}/_bundled/pip-*.whl /usr/share/python-wheels/pip-*.whl"
    pip = f"$(ls {wheels} 2> /dev/null | head -1)/pip"
    install = f"env/bin/python {pip} install -q --no-index --disable-pip-version-check tiny-*.whl"
    command = f"{sys.executable} -m venv --without-pip env && {install} && env/bin/python -m tiny"
    assert "installed" in await output_of(machine.shell(backend), command)


@needs("npm")
async def test_npm_installs_a_package_through_its_cache(machine, backend):
    machine.put(
        {"project/package.json": "{}", "project/package/package.json": '{"name":"a","version":"1.0.0"}'}
    )
    await output_of(
        machine.shell(backend), "tar czf a.tgz package && npm install --offline --no-audit ./a.tgz"
    )
    assert (machine.root / "node_modules/a/package.json").exists()
    assert (machine.home / ".npm/_cacache").exists()


@needs("cargo")
async def test_cargo_tests_run(machine, backend):
    manifest = '[package]\nname = "a"\nversion = "1.0.0"\nedition = "2021"\n'
    machine.put({"project/Cargo.toml": manifest, "project/src/lib.rs": "#[test]\nfn works() {}\n"})
    assert "1 passed" in await output_of(machine.shell(backend), "cargo test --offline --lib")


@needs("go")
async def test_go_tests_run(machine, backend, monkeypatch, go_cache):
    monkeypatch.setenv("GOCACHE", go_cache)
    test = 'package a\nimport "testing"\nfunc TestWorks(t *testing.T) { t.TempDir() }\n'
    machine.put({"project/go.mod": "module a\n", "project/a_test.go": test})
    assert "ok" in await output_of(machine.shell(backend), "go test -vet=off")


@pytest.fixture(scope="session")
def go_cache():
    """The user's own, as compiling the standard library afresh is slow."""
    return subprocess.run(["go", "env", "GOCACHE"], capture_output=True, text=True, check=True).stdout.strip()
