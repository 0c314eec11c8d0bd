import base64
import hashlib
import subprocess
import sys
import zipfile
from importlib import metadata

from latchwork.integrations.wheel import write_wheel

REPACK = """
import pathlib, sys
sys.path.insert(0, sys.argv[1])
from latchwork.integrations import wheel
assert wheel.__file__.startswith(sys.argv[1])
print(wheel.write_wheel(pathlib.Path(sys.argv[1])))
"""


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_wheel_is_whole_and_a_copy_installed_from_it_makes_the_same_one(tmp_path):
    wheel, site = write_wheel(tmp_path), tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)

    [installed] = metadata.distributions(path=[str(site)])
    assert installed.requires == metadata.requires("latchwork")
    assert installed.entry_points.names == {"agent", "latchwork"}
    assert {str(file) for file in installed.files} == set(contents(wheel))
    [template] = [file for file in installed.files if file.name == "report.html.jinja"]
    digest = hashlib.sha256(template.read_binary()).digest()
    assert base64.urlsafe_b64decode(template.hash.value + "=") == digest

    again = subprocess.check_output([sys.executable, "-I", "-c", REPACK, site], text=True)
    assert contents(again.strip()) == contents(wheel)
