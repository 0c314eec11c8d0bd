import os

import pytest

from latchwork.config.files import MAX_BYTES

SAMPLE = '[tests]\ncommand = "tést"\n'


@pytest.mark.parametrize(
    "data",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("cp1252"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.rstrip().encode(),
    ],
    ids=["bom", "utf-16", "cp1252", "crlf", "no final newline"],
)
def test_a_file_loads_however_it_was_saved_and_is_not_rewritten(place, data):
    path = place.project(data)
    assert place.load().settings.tests.command == ("tést",)
    assert path.read_bytes() == data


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
