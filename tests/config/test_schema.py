"""A new field gets variables, hints, origins and trust rules from its declaration alone."""

import json
import tomllib
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import Field

from latchwork.config import schema
from latchwork.config.settings import Settings, Table
from latchwork.config.types import (
    AddsUp,
    AnyCase,
    Duration,
    Money,
    NeedsTrust,
    Secret,
    Text,
    Texts,
    TightenOnly,
)
from latchwork.core.errors import ExitReason
from scripts import generate


class Server(Table):
    command: Text
    timeout: Duration = 30.0
    headers: Annotated[dict[str, Text], Secret()] = Field(default_factory=dict)


class Step(Table):
    command: Text


class Extended(Settings):
    door: Annotated[Literal["shut", "ajar", "open"], AnyCase, TightenOnly(("shut", "ajar", "open"))] = "ajar"
    purse: Annotated[Money | None, TightenOnly()] = None
    never: Annotated[Texts, AddsUp()] = ()
    servers: Annotated[dict[str, Server], NeedsTrust()] = Field(default_factory=dict)
    steps: dict[Literal["start", "end"], tuple[Step, ...]] = Field(default_factory=dict)


@pytest.fixture(autouse=True)
def extended(monkeypatch):
    monkeypatch.setattr(schema, "ROOT", schema.build_node(Extended))


def test_a_table_with_free_names_merges_across_layers(place):
    place.user("[servers.git]\ncommand = 'a'\nheaders.X-Key = 'sk-secret'")
    config = place.load("servers.web.command=b", env={"AGENT_SERVERS__GIT__TIMEOUT": "1m"})
    servers = config.settings.servers
    assert (servers["git"].command, servers["git"].timeout, servers["web"].command) == ("a", 60, "b")
    assert str(config.origins["servers.web.timeout"]) == "default"
    assert "sk-secret" not in json.dumps(config.remembered())


def test_mistakes_under_a_free_name_are_placed(place):
    assert (
        "nearest is servers.git.command"
        in place.refusal("servers.git.comand=a", ending=ExitReason.USAGE).cause
    )
    user = place.user("servers.git.timeout = 5")
    assert place.refusal("limits.timeout=5").cause == f"{user}: servers.git.command is required"


def test_a_rule_on_a_table_covers_its_free_names(place):
    place.project("servers.git.command = 'a'")
    assert "servers.git.command can be set only" in place.refusal().cause


def test_a_list_of_tables_is_checked_and_remembered(place):
    user = place.user("[[steps.end]]\ncomand = 'a'")
    assert "steps.end item 1 comand is not a known key" in place.refusal().cause
    user.unlink()
    saved = json.loads(json.dumps(place.load('steps.end=[{"command": "a"}]').remembered()))
    assert place.load(saved=saved).settings.steps == {"end": (Step(command="a"),)}


def test_an_ordered_setting_cannot_be_loosened_past_the_default_or_the_users_value(place):
    place.project("door = 'OPEN'")
    assert "past ajar (the default)" in place.refusal().cause
    place.project("door = 'ajar'")
    assert place.load().settings.door == "ajar"
    place.user("door = 'shut'")
    assert "past shut" in place.refusal().cause


def test_a_cap_with_no_default_may_be_set_but_not_raised(place):
    place.project("purse = '$5'")
    assert place.load().settings.purse == 5
    place.user("purse = 2.5")
    assert "past 2.5" in place.refusal().cause


def test_a_list_that_adds_up_loses_nothing_to_a_later_layer_or_turn(place):
    place.user("never = ['a']")
    place.project("never = []")
    first = place.load("never=b", "never=a")
    assert first.settings.never == ("a", "b")
    second = place.load("never=c", saved=first.remembered())
    assert second.settings.never == ("a", "b", "c")
    assert len(place.load(saved=second.remembered()).remembered()["values"]) == len(
        second.remembered()["values"]
    )


def test_the_generated_files_take_in_new_fields():
    assert "[All: needs trust]\n\n- `servers.NAME.command`" in generate.settings_page()
    assert "# [servers.NAME]" in generate.example_config()
    table = tomllib.loads("door = 'shut'\nservers.git.command = 'a'")
    assert jsonschema.Draft202012Validator(json.loads(generate.config_schema())).is_valid(table)
