import hashlib
import json
import os

import pytest

from latchwork.config import trust
from latchwork.config.files import MAX_BYTES

SAMPLE = '[tests]\ncommand = "tést"\n'


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("utf-16-le"),
        SAMPLE.encode("utf-16-be"),
        SAMPLE.encode("utf-32"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.rstrip().encode(),
    ],
    ids=["bom", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "crlf", "cr", "no final newline"],
)
def test_a_unicode_file_loads_however_it_was_saved_and_is_not_rewritten(place, data):
    path = place.project(data)
    config = place.load()
    assert (config.settings.tests.command, config.warnings) == (("tést",), ())
    assert path.read_bytes() == data


# Each is the bytes of a value, the text that they have always given, and the warning's words.
NOT_UNICODE = [
    (b"t\xe9st \x80\x81", "tést €\x81", "Windows-1252"),
    (b"t\xc3\xa9st \xff", "tést \ufffd", "UTF-8 with the invalid bytes replaced"),
]


@pytest.mark.parametrize(("value", "text", "read_as"), NOT_UNICODE)
def test_a_file_that_is_not_unicode_keeps_its_values_and_gets_a_warning(place, value, text, read_as):
    data = b"tests.command = '%s'\r\n" % value
    path = place.user(data)
    config = place.load()
    assert config.settings.tests.command == (text,)
    [warning] = config.warnings
    assert warning.startswith(f"{path} is not valid Unicode and was read as {read_as}")
    assert warning.endswith("save it as UTF-8")
    assert path.read_bytes() == data


@pytest.mark.parametrize(("value", "text", "read_as"), NOT_UNICODE)
def test_stored_trust_in_a_file_that_is_not_unicode_stays_valid(place, value, text, read_as):
    path = place.project(b"hooks.turn_end = '%s'\r\n" % value)
    text_hash = hashlib.sha256(f"hooks.turn_end = '{text}'\n".encode()).hexdigest()
    digest = hashlib.sha256(json.dumps([[str(path), text_hash]]).encode()).hexdigest()
    trust.store(trust.Fingerprint((path,), digest))
    assert place.load().trusted


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("agent.toml", b"# caf\xe9\nlimits.timeout = 5"),
        ("pyproject.toml", b"project.name = 'caf\xe9'\ntool.agent.limits.timeout = 5"),
    ],
)
def test_bytes_that_cannot_change_a_setting_get_no_warning(place, name, data):
    place.project(data, name)
    config = place.load()
    assert (config.settings.limits.timeout, config.warnings) == (5, ())


BAD_FILES = {
    "line 2": "[model]\napi_key = sk-secret",
    "no-break space": "limits.timeout =\xa05",
    "straight quotes": "model.name = \u201csk-secret\u201d",
    "limits.max_iteration is not a setting; the nearest is limits.max_iterations": "limits.max_iteration = 1",
    "the nearest is limits.timeout": "[limts]\ntimeout = 1",
    "the nearest is model.base_url": "base_url = 'sk-secret'",
    "such as model.name": "model = 'sk-secret'",
    "model.api_key must be text": "model.api_key = ['sk-secret']",
    "tests.command item 2 must be text": "tests.command = ['a', 1]",
    "limits.max_tokens must be a whole number": "limits.max_tokens = true",
    "must be at most": "limits.max_tokens = 0x" + "f" * 500_000,
    "[profiles.unused]: limits.timeout": "profiles.unused.limits.timeout = nan",
    "must hold only tables": "profiles.ci = 1",
    "nested too deeply": "a = " + "[" * 100_000,
    "too deeply": "a" + ".a" * 400_000 + " = 1",
    "too many digits": "a = " + "9" * 100_000,
    "over the limit": "#" * (MAX_BYTES + 1),
    "binary": b"\x7fELF\0\0\1\2\3",
}


@pytest.mark.parametrize("expected", BAD_FILES)
def test_a_bad_file_is_named_with_the_place_and_never_a_value(place, expected):
    path = place.project(BAD_FILES[expected])
    cause = place.refusal().cause
    assert cause.startswith(str(path))
    assert expected in cause
    assert "sk-secret" not in cause


def test_a_fifo_is_never_opened(place):
    for name in ("pyproject.toml", ".mcp.json"):
        os.mkfifo(place.workspace / name)
    assert place.load().project_file is None
    os.mkfifo(place.workspace / "agent.toml")
    assert "not a regular file" in place.refusal().cause


def test_a_missing_config_file_is_an_error(place):
    assert "No such file" in place.refusal(config_file=place.root / "absent.toml").cause


def test_agent_toml_hides_pyproject(place):
    place.project("[tool.agent.limits]\ntimeout = 5\nmax_iterations = 5", "pyproject.toml")
    assert place.load().settings.limits.timeout == 5
    place.project("limits.max_iterations = 6")
    assert place.load().settings.limits.timeout == 3600


@pytest.mark.parametrize(
    "text", ["[project\nname = 'agent'", "tool = 'agent'", "[tool.agents", b"\0\0\1agent"]
)
def test_a_broken_pyproject_with_nothing_of_ours_does_not_stop_a_run(place, text):
    place.project(text, "pyproject.toml")
    assert place.load().project_file is None


def test_a_broken_pyproject_with_our_table_is_an_error(place):
    place.project("[project\n[tool.agent.limits]\ntimeout = 5", "pyproject.toml")
    assert "line 1" in place.refusal().cause


def test_the_search_goes_up_to_the_repository_root_and_no_further(place):
    place.write("agent.toml", "broken")
    assert place.load().project_file is None
    path = place.project("")
    place.workspace = place.project("[project]", "a/b/pyproject.toml").parent
    assert place.load().project_file == path
    (path.parent / ".git/HEAD").unlink()
    assert place.load().project_file is None


def test_a_dotenv_file_is_never_loaded(place, monkeypatch):
    place.project("AGENT_BASE_URL=http://localhost:1\nAGENT_MODEL__API_KEY=theirs\nAGENT_TRUST=1", ".env")
    monkeypatch.chdir(place.workspace)
    model = place.load().settings.model
    assert (model.base_url, model.api_key) == (None, None)
