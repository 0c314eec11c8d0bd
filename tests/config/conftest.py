import os

import pytest

from latchwork.config.given import Flag, Given
from latchwork.config.layers import load_config
from latchwork.errors import AgentError, Ending


class Place:
    """A repository and a home, with shorthands for writing and loading their configs."""

    def __init__(self, root):
        self.root = root
        self.workspace = root / "repo"
        (self.workspace / ".git").mkdir(parents=True)
        (self.workspace / ".git/HEAD").touch()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def user(self, text):
        return self.write("home/.config/agent/config.toml", text)

    def project(self, text, name="agent.toml"):
        return self.write(f"repo/{name}", text)

    def load(self, *sets, env=None, flags=None, earlier=None, earlier_trusted=True, **given):
        flags = {key: Flag("--flag", value) for key, value in (flags or {}).items()}
        return load_config(self.workspace, Given(flags, sets, **given), env or {}, earlier, earlier_trusted)

    def refusal(self, *sets, ending=Ending.CONFIG, **options):
        with pytest.raises(AgentError) as caught:
            self.load(*sets, **options)
        assert caught.value.ending is ending
        return caught.value


@pytest.fixture
def place(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("XDG_", "AGENT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Place(tmp_path.resolve())
