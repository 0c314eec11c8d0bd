import json

import pytest

from latchwork.config import declared, files
from latchwork.errors import AgentError, Ending
from latchwork.extensions.mcp.definitions import find_definitions


def found(bench, toml="", **given):
    definitions = find_definitions(bench.config(toml, **given), bench.root, bench.session.emit)
    return {each.name: each for each in definitions}


def write(bench, encoding="utf-8", **servers):
    text = json.dumps({"mcpServers": servers}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (bench.root / ".mcp.json").write_bytes(text.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_file_is_read_as_people_save_it(bench, encoding):
    write(bench, encoding, a={"command": "café", "env": None, "autoApprove": []})
    assert found(bench, trust=True)["a"].settings.command == "café"


def test_the_file_is_found_above_the_workspace_and_its_servers_run_beside_it(bench):
    write(bench, a={"command": "./serve"})
    top, bench.root = bench.root, bench.root / "inner"
    for folder in (top / ".git", bench.root):
        folder.mkdir()
    (top / ".git/HEAD").touch()
    assert found(bench, trust=True)["a"].folder == top


def test_an_isolated_run_reads_no_file(bench):
    write(bench, a={"command": "x"})
    assert (found(bench, trust=True, isolated=True), bench.notices) == ({}, [])


def test_entries_that_are_off_or_of_another_type_are_skipped(bench):
    write(
        bench, off={"command": "x", "disabled": True}, old={"type": "sse"}, web={"type": "http", "url": "u"}
    )
    assert list(found(bench, trust=True)) == ["web"]
    assert "old was skipped" in bench.notices[0]


def test_a_table_replaces_or_adjusts_the_files_entry(bench):
    write(bench, a={"command": "x", "args": ["1"]}, b={"command": "y", "env": {"K": "v"}})
    servers = found(bench, "mcp.a.url = 'u'\nmcp.b.optional = true\nmcp.b.env.L = 'w'", trust=True)
    a, b = servers["a"].settings, servers["b"].settings
    assert (a.command, a.args, a.url) == (None, (), "u")
    assert (b.command, b.optional, list(b.env)) == ("y", True, ["K", "L"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{,}", "not valid JSON"),
        ("[]", "must have the form"),
        ('{"servers": {}}', "must have the form"),
        ('{"mcpServers": {"a": 1}}', "must have the form"),
        ('{"mcpServers": {"a": {}}}', "a needs either"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "a.args must be a list"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * (files.MAX_BYTES + 1), "over the limit", id="large"),
    ],
)
def test_a_bad_file_is_named_with_the_cause_but_only_once_trusted(bench, text, cause):
    (bench.root / ".mcp.json").write_text(text)
    assert found(bench) == {}
    with pytest.raises(AgentError, match=rf"\.mcp\.json: .*{cause}") as caught:
        found(bench, trust=True)
    assert caught.value.ending is Ending.CONFIG


@pytest.mark.parametrize(
    "toml", ["mcp.a.optional = true", "mcp.a = {command = 'x', url = 'y'}", f"mcp.{'a' * 49}.command = 'x'"]
)
def test_a_table_that_describes_no_server_is_refused(bench, toml):
    with pytest.raises(AgentError, match=r"mcp\.a+ needs"):
        found(bench, toml)


def test_a_variable_set_through_the_environment_keeps_its_capitals(bench):
    servers = found(bench, "mcp.a = {command = 'x', env.low = ''}", environ={"AGENT_MCP__A__ENV__TOKEN": "t"})
    assert set(servers["a"].settings.env) == {"low", "TOKEN"}


def test_env_and_header_values_are_neither_shown_nor_remembered(bench):
    config = bench.config("mcp.a = {command = 'visible', env.A = 'hidden', headers.B = 'hidden'}")
    shown = [node.written(value) for _, node, value in declared.effective(config.settings)]
    for text in (json.dumps(shown), json.dumps(config.remembered())):
        assert "visible" in text and "hidden" not in text
