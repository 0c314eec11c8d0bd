"""What the wheel holds. scripts/check_install.py installs it, which needs a package index."""

import subprocess
import sys
import zipfile

from tests.support.manual import REPOSITORY


def test_the_wheel_holds_every_file_under_src_and_nothing_else(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}

    source = REPOSITORY / "src"
    files = [path for path in source.glob("latchwork/**/*") if path.is_file()]
    junk = [path for path in files if "__pycache__" in path.parts or path.name == ".DS_Store"]
    assert packed == {path.relative_to(source).as_posix() for path in files if path not in junk}
    assert "latchwork/verification/execution/plugins/preload.cjs" in packed
