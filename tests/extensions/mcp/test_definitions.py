import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.config import files, schema
from latchwork.core.errors import AgentError, ExitReason
from latchwork.extensions.mcp.definitions import find_definitions


def found(harness, toml="", **options):
    definitions = find_definitions(harness.config(toml, **options), harness.root, harness.session.emit)
    return {each.name: each for each in definitions}


def write(harness, encoding="utf-8", **servers):
    text = json.dumps({"mcpServers": servers}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (harness.root / ".mcp.json").write_bytes(text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_people_save_it(harness, encoding):
    write(harness, encoding, a={"command": "café", "env": None, "autoApprove": []})
    assert found(harness, trust=True)["a"].settings.command == "café"


def test_a_file_that_is_not_unicode_still_loads_and_its_encoding_is_not_guessed(harness):
    write(harness, "cp1252", a={"command": "serve", "args": ["café"]})
    settings = found(harness, trust=True)["a"].settings
    assert [settings.command, *settings.args] == ["serve", "caf\ufffd"]


def test_the_file_is_found_above_the_workspace_and_its_servers_run_beside_it(harness):
    write(harness, a={"command": "./serve"})
    top, harness.root = harness.root, harness.root / "inner"
    for folder in (top / ".git", harness.root):
        folder.mkdir()
    (top / ".git/HEAD").touch()
    assert found(harness, trust=True)["a"].folder == top


def test_an_isolated_run_reads_no_file(harness):
    write(harness, a={"command": "x"})
    assert (found(harness, trust=True, isolated=True), harness.notices) == ({}, [])


def test_entries_that_are_off_or_of_another_type_are_skipped(harness):
    write(
        harness,
        off={"command": "x", "disabled": True},
        old={"type": "sse"},
        unused={"command": "x", "enabled": False},
        asks={"command": "x", "env": {"KEY": "${input:key}"}},
        web={"type": "http", "url": "u"},
    )
    assert list(found(harness, trust=True)) == ["web"]
    assert "old was skipped" in harness.notices[0] and "asks was skipped" in harness.notices[1]


@pytest.mark.parametrize(
    "text",
    [
        '{"$schema": "s", "a": ENTRY}',
        '{"inputs": [], "servers": {"a": ENTRY}}',
        '{"mcp": {"servers": {"a": ENTRY}}}',
        '{"mcp": {"a": ENTRY}}',
        '\ufeff// ours\n{"mcpServers": /* "b": {}, */ {"a": ENTRY,},} // end',
    ],
)
def test_each_programs_layout_is_read(harness, text):
    (harness.root / ".mcp.json").write_text(text.replace("ENTRY", '{"url": "http://h/*,}*/"}'))
    servers = found(harness, trust=True)
    assert {name: each.settings.url for name, each in servers.items()} == {"a": "http://h/*,}*/"}


def test_a_flat_file_may_name_a_server_like_a_wrapper(harness):
    (harness.root / ".mcp.json").write_text('{"mcp": {"command": "x"}, "b": {"command": "y"}}')
    assert list(found(harness, trust=True)) == ["mcp", "b"]


def test_other_programs_keys_types_and_variables_are_translated(harness):
    environment = {"PORT": 80, "DEBUG": True, "KEY": "${env:KEY}", "UNSET": None}
    write(
        harness,
        a={"type": "local", "command": ["${workspaceFolder}/serve", "-p", 80], "environment": environment},
        b={"type": "streamableHttp", "serverUrl": "u"},
        c={"transport": "Streamable-HTTP", "httpUrl": "v"},
    )
    a, b, c = (each.settings for each in found(harness, trust=True).values())
    assert (a.command, a.args, b.url, c.url) == (f"{harness.root}/serve", ("-p", "80"), "u", "v")
    revealed = {name: value.get_secret_value() for name, value in a.env.items()}
    assert revealed == {"PORT": "80", "DEBUG": "true", "KEY": "${KEY}"}


KEYS = st.sampled_from(["mcp", "servers", "a", "command", "args", "env", "url", "type", "transport"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, "", "x", "http"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(document=st.dictionaries(KEYS, st.dictionaries(KEYS, VALUES, max_size=3), max_size=2))
def test_any_document_gives_servers_or_a_config_error(harness, document):
    (harness.root / ".mcp.json").write_text(json.dumps(document))
    try:
        servers = found(harness, trust=True)
    except AgentError as error:
        assert error.reason is ExitReason.CONFIG
    else:
        assert all(bool(each.settings.command) != bool(each.settings.url) for each in servers.values())


def test_a_table_replaces_or_adjusts_the_files_entry(harness):
    write(harness, a={"command": "x", "args": ["1"]}, b={"command": "y", "env": {"K": "v"}})
    servers = found(harness, "mcp.a.url = 'u'\nmcp.b.optional = true\nmcp.b.env.L = 'w'", trust=True)
    a, b = servers["a"].settings, servers["b"].settings
    assert (a.command, a.args, a.url) == (None, (), "u")
    assert (b.command, b.optional, list(b.env)) == ("y", True, ["K", "L"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{,}", "not valid JSON"),
        ('// ours\n{\n"a" 1}', "not valid JSON: line 3"),
        pytest.param("//\n" + "[" * 100_000, "nested too deeply", id="deep with a comment"),
        ("[]", "must have the form"),
        ('{"servers": []}', "must have the form"),
        ('{"mcpServers": {"a": 1}}', "must have the form"),
        ('{"mcpServers": {"a": {}}}', "a needs either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "a.args must be a list"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (files.MAX_BYTES + 1), "over the limit", id="large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause_but_only_once_trusted(harness, text, cause):
    (harness.root / ".mcp.json").write_text(text)
    assert found(harness) == {}
    with pytest.raises(AgentError, match=rf"\.mcp\.json: .*{cause}") as caught:
        found(harness, trust=True)
    assert caught.value.reason is ExitReason.CONFIG


@pytest.mark.parametrize(
    "toml", ["mcp.a.optional = true", "mcp.a = {command = 'x', url = 'y'}", f"mcp.{'a' * 49}.command = 'x'"]
)
def test_a_table_that_describes_no_server_is_refused(harness, toml):
    with pytest.raises(AgentError, match=r"mcp\.a+ needs"):
        found(harness, toml)


def test_a_variable_set_through_the_environment_keeps_its_capitals(harness):
    servers = found(
        harness, "mcp.a = {command = 'x', env.low = ''}", environ={"AGENT_MCP__A__ENV__TOKEN": "t"}
    )
    assert set(servers["a"].settings.env) == {"low", "TOKEN"}


def test_env_and_header_values_are_neither_shown_nor_remembered(harness):
    config = harness.config("mcp.a = {command = 'visible', env.A = 'hidden', headers.B = 'hidden'}")
    shown = [node.written(value) for _, node, value in schema.effective(config.settings)]
    for text in (json.dumps(shown), json.dumps(config.remembered())):
        assert "visible" in text and "hidden" not in text
