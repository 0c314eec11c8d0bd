import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.models.support import TINY


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory, pytestconfig):
    cache = os.environ.get("LATCHWORK_CI_CACHE")
    folder = Path(cache, "gguf") if cache else tmp_path_factory.mktemp("gguf")
    folder.mkdir(exist_ok=True)
    file = folder / f"{Path(TINY).name}.gguf"
    if not file.exists():
        command = [sys.executable, "-m", "tests.models.to_gguf", TINY, file]
        subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    return file
