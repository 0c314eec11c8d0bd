import os

import pytest

from latchwork.config.loader import load_config
from latchwork.config.overrides import ConfigOverrides, Flag
from latchwork.core.errors import AgentError, ExitReason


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

    def load(self, *sets, env=None, flags=None, saved=None, saved_is_trusted=True, **options):
        flags = {key: Flag("--flag", value) for key, value in (flags or {}).items()}
        return load_config(
            self.workspace, ConfigOverrides(flags, sets, **options), env or {}, saved, saved_is_trusted
        )

    def refusal(self, *sets, ending=ExitReason.CONFIG, **options):
        with pytest.raises(AgentError) as caught:
            self.load(*sets, **options)
        assert caught.value.reason is ending
        return caught.value


@pytest.fixture
def place(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("XDG_", "AGENT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Place(tmp_path.resolve())
