import pytest

from latchwork.workspace.files.overview import overview

pytestmark = pytest.mark.anyio


async def test_a_tiny_project_shows_every_file_that_is_not_ignored(tmp_path):
    assert await overview(tmp_path) == "(no files)"
    (tmp_path / "src").mkdir()
    (tmp_path / ".gitignore").write_text("*.pyc")
    for name in ("src/a.py", "src/a.pyc", "two\nlines"):
        (tmp_path / name).touch()
    assert await overview(tmp_path) == ".gitignore\nsrc/a.py\ntwo\\nlines"


async def test_a_larger_project_shows_its_top_level_within_the_budget(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/inner.py").touch()
    for number in range(100):
        (tmp_path / f"notes-{number:03}.txt").touch()
    view = await overview(tmp_path)
    assert view.startswith("src/\nnotes-000.txt\n")
    assert view.endswith("more)")
    assert len(view) <= 700
