import pytest

from latchwork.export.writing import ExportSource, write_export
from tests.support.journals import ended, opening, step, write_journal


@pytest.fixture
def export(tmp_path):
    def write(recorded=None, patch=b"a patch\n", name="out"):
        folder = write_journal(tmp_path / "session", recorded or ended([*opening(), *step(1), *step(2)]))
        write_export(ExportSource(folder, False, patch, [], [], []), tmp_path / name)
        return tmp_path / name

    return write
