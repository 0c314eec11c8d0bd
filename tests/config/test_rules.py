import json
import tomllib
from contextlib import suppress

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.config.rules import Explained, Rule, parse_rule
from latchwork.core.errors import ExitReason
from scripts import generate

TABLE = "permissions.deny = ['job', {rule = 'Web_Fetch', reason = 'Stay offline.'}]"


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ("'run_comand(ls)'", "nearest is run_command"),
        ("'Bash(ls)'", "nearest is run_command"),
        ("'mcp__github'", "nearest is mcp__github__*"),
        ("'git push'", "TOOL or TOOL(PATTERN)"),
        ("'run_command(ls'", "TOOL or TOOL(PATTERN)"),
        ("''", "TOOL or TOOL(PATTERN)"),
        ("'run_command( )'", "empty pattern"),
        ("'finish(x)'", "takes no pattern"),
        ("'read_file(a), read_file(b)'", "several rules"),
        ("'read_file(!a)'", "negated"),
        (f"'read_file({'{a,b}' * 30})'", "too many"),
        (f"'read_file({'a' * 2000})'", "at most"),
        ("3", "in quotes"),
        ("{rule = 'job', reson = 'x'}", "a table such as"),
        ("{rule = 'jop', reason = 'x'}", "nearest is job"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_rule_is_an_error_that_names_the_file_and_the_item(place, rule, problem):
    path = place.user(f"permissions.deny = ['job', {rule}]")
    cause = place.refusal().cause
    assert cause.startswith(f"{path}: permissions.deny item 2 ") and problem in cause


def test_a_bad_rule_in_a_flag_is_a_usage_error(place):
    assert "names no tool" in place.refusal(flags={"permissions.allow": ["x"]}, ending=ExitReason.USAGE).cause


def test_deny_rules_add_up_across_layers_and_turns(place):
    user = place.user(TABLE)
    place.project("permissions.deny = 'search'")
    first = place.load("permissions.deny=job", env={"AGENT_PERMISSIONS__DENY": "run_command(a, b)"})
    rules = ("job", Explained(rule="web_fetch", reason="Stay offline."), "search", "run_command(a, b)")
    assert first.settings.permissions.deny == rules
    user.unlink()
    assert place.load(saved=json.loads(json.dumps(first.remembered()))).settings.permissions.deny == rules


def test_an_untrusted_project_cannot_allow(place):
    place.project("permissions.allow = ['run_command']")
    assert "trust" in place.refusal().cause


def test_the_schema_takes_a_reason_on_deny_rules_only():
    schema = jsonschema.Draft202012Validator(json.loads(generate.config_schema()))
    assert schema.is_valid(tomllib.loads(TABLE))
    assert not schema.is_valid(tomllib.loads(TABLE.replace("deny", "allow")))


@given(st.text(st.characters(exclude_characters="\0"), min_size=1).filter(str.strip))
def test_a_command_pattern_is_kept_as_written(pattern):
    assert parse_rule(f" RUN_command({pattern}) ") == Rule("run_command", pattern.strip())


@given(st.lists(st.sampled_from(["search", "mcp__", "a__", *"()* \n\0"]), max_size=6).map("".join))
def test_any_text_is_refused_or_survives_being_written_out(text):
    rule = None
    with suppress(ValueError):
        rule = parse_rule(text)
    assert rule is None or parse_rule(str(rule)) == rule
