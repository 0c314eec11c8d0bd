import errno
import os
import subprocess
import tempfile

import pytest

from latchwork.tools.base import ToolError
from tests.support.file_tools import FileTools

pytestmark = pytest.mark.anyio


@pytest.fixture
def tools(tmp_path):
    return FileTools(tmp_path)


LONG = "".join(f"value_{number} = {number}\n" for number in range(200))


async def test_a_new_file_gets_its_folders_and_its_exact_content(tools):
    output = await tools.write("a/b/run.bat", "one\r\ntwo")
    assert (tools.root / "a/b/run.bat").read_bytes() == b"one\r\ntwo"
    assert output.diff.endswith("@@ -0,0 +1,2 @@\n+one\n+two\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_overwriting_keeps_encoding_and_line_ends(tools, encoding):
    path = tools.put("f", "\u00e9\r\n".encode(encoding))
    await tools.read("f")
    await tools.write("f", "\u00e8\nb\n")
    assert path.read_bytes() == "\u00e8\r\nb\r\n".encode(encoding)


async def test_overwriting_keeps_bytes_that_do_not_decode_and_guesses_no_others(tools):
    path = tools.put("f", b"caf\xe9\r\na\r\n")
    await tools.read("f")
    with pytest.raises(ToolError, match="need a guess"):
        await tools.write("f", "caf\u00e9\nb\n")
    await tools.write("f", "b\ncaf\ufffd\n")
    assert path.read_bytes() == b"b\r\ncaf\xe9\r\n"


async def test_an_unread_file_is_not_overwritten_even_after_an_edit(tools):
    path = tools.put("f", "a b")
    await tools.edit("f", "a", "c")
    with pytest.raises(ToolError, match="has not been read"):
        await tools.write("f", "x")
    assert path.read_text() == "c b"
    await tools.read("f")
    await tools.write("f", "x")
    await tools.write("f", "y")
    assert path.read_text() == "y"


async def test_an_outside_change_survives_even_with_the_same_size_and_time(tools):
    path = tools.put("f", "a b")
    await tools.read("f")
    stamp = path.stat()
    path.write_text("a c")
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    await tools.edit("f", "a", "d")
    with pytest.raises(ToolError, match="changed since you read it"):
        await tools.write("f", "x")
    assert path.read_text() == "d c"


@pytest.mark.parametrize(
    "comment",
    [
        "# ... rest of the file unchanged ...",
        "// rest of the code remains the same",
        "/* ... existing code ... */",
        "{/* The rest is unchanged */}",
        "<!-- remaining content unchanged -->",
        "-- everything else stays as before",
        "; rest of file",
        "% other sections omitted",
        "' rest unchanged",
        "REM the rest is unchanged",
        "(* rest unchanged *)",
        '"""Rest unchanged."""',
        "[rest of the document]",
        "x = 1  # (rest unchanged)",
    ],
)
async def test_a_comment_that_stands_for_the_rest_is_refused(tools, comment):
    path = tools.put("f", LONG)
    await tools.read("f")
    with pytest.raises(ToolError, match="would be lost"):
        await tools.write("f", f"a\nb\nc\nd\ne\n{comment}\n")
    assert path.read_text() == LONG


async def test_a_file_that_is_meant_to_shrink_is_written(tools):
    path = tools.put("f", f"# the rest is unchanged by sorting\n{LONG}")
    await tools.read("f")
    short = "# the rest is unchanged by sorting\n# The rest of the code moved to values.py\nimport values\n"
    await tools.write("f", short)
    assert path.read_text() == short


async def test_mode_and_owner_survive_an_edit_and_an_overwrite(tools):
    path = tools.put("run.sh", "a")
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown(path, owner, -1)
    path.chmod(0o755)
    os.utime(path, (1, 1))
    await tools.read("run.sh")
    await tools.edit("run.sh", "a", "b")
    await tools.write("run.sh", "c")
    assert (path.stat().st_mode & 0o7777, path.stat().st_uid) == (0o755, owner)
    assert path.stat().st_mtime > 1


async def test_a_symlink_stays_a_link_and_hard_links_stay_joined(tools):
    target = tools.put("target", "long text")
    (tools.root / "soft").symlink_to("target")
    await tools.edit("soft", "long", "longer")
    assert (tools.root / "soft").is_symlink()
    assert target.read_text() == "longer text"
    os.link(target, tools.root / "hard")
    await tools.edit("hard", "longer", "short")
    assert target.read_text() == "short text"


@pytest.mark.parametrize("names", [["f"], ["f", "hard"]])
async def test_a_full_disk_leaves_the_old_content_and_no_litter(tools, monkeypatch, names):
    path = tools.put("f", "old")
    for name in names[1:]:
        os.link(path, tools.root / name)
    pwrite = os.pwrite

    def ten_bytes_fit(descriptor, data, offset):
        if offset >= 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data[: 10 - offset], offset)

    monkeypatch.setattr(os, "pwrite", ten_bytes_fit)
    with pytest.raises(ToolError, match="No space left"):
        await tools.edit("f", "old", "x" * 100)
    assert {each.name: each.read_text() for each in tools.root.iterdir()} == dict.fromkeys(names, "old")


@pytest.fixture
def fenced(tmp_path, monkeypatch):
    """A workspace and a temp folder side by side, so that their parent is outside both."""
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    monkeypatch.setenv("HOME", str(tmp_path))
    tools = FileTools(tmp_path / "project")
    tools.put(".gitignore", "/venv/\n")
    (tools.root / "out").symlink_to(tmp_path)
    return tools


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("../f", "outside the workspace"),
        ("../project2/f", "outside the workspace"),
        ("out/f", "outside the workspace"),
        ("~/f", "outside the workspace"),
        (".git/hooks/pre-commit", ".git"),
        ("sub/.GIT/config", ".git"),
        ("web/node_modules/a/index.js", "dependency"),
        (".venv/lib/a.py", "dependency"),
        ("venv/lib/a.py", "dependency"),
        ("new/", "a folder"),
        (".gitignore/f", "exists|Not a directory"),
    ],
)
async def test_a_write_out_of_bounds_is_refused(fenced, tmp_path, name, reason):
    before = set(tmp_path.rglob("*"))
    with pytest.raises(ToolError, match=reason):
        await fenced.write(name, "x")
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["../temp/scratch", "src/venv/create.py", ".github/ci.yml"])
async def test_the_temp_folder_and_the_projects_own_folders_are_writable(fenced, name):
    await fenced.write(name, "x")
    assert await fenced.read(name) == "x"


async def test_a_dependency_that_git_tracks_can_be_edited(tools):
    path = tools.put("node_modules/vendored.js", "a")
    subprocess.run("git init -q && git add -f .", shell=True, cwd=tools.root, check=True)
    await tools.edit("node_modules/vendored.js", "a", "b")
    assert path.read_text() == "b"


@pytest.mark.parametrize(
    "lines",
    [
        ["*** Add File: node_modules/new.js", "+a"],
        ["*** Delete File: node_modules/old.js"],
        ["*** Update File: app.js", "*** Move to: node_modules/app.js"],
    ],
)
async def test_a_patch_cannot_change_an_untracked_dependency(tools, lines):
    tools.put("node_modules/old.js", "a")
    tools.put("app.js", "a")
    with pytest.raises(ToolError, match="dependency"):
        await tools.patch(*lines)
