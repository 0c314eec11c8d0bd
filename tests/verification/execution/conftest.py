import pytest

from latchwork.verification.execution.execute import run_tests
from latchwork.workspace.shell.shell import Shell


@pytest.fixture
async def run(tmp_path):
    root, scratch = tmp_path / "my project", tmp_path / "scratch é #1"
    root.mkdir()
    scratch.mkdir()
    shell = Shell(root, scratch)
    shell.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    async def run(command, files=None, timeout=120, **options):
        for name, text in (files or {}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return await run_tests(shell, command, timeout=timeout, **options)

    run.root, run.shell = root, shell
    yield run
    await shell.aclose()
