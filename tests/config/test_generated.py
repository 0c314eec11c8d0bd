import json
import re
import tomllib

import jsonschema
import pytest

from scripts import generate

CONFIG = generate.REPOSITORY / "config"
SCHEMA = jsonschema.Draft202012Validator(json.loads((CONFIG / "agent.schema.json").read_text()))


def test_the_generated_files_are_up_to_date():
    assert generate.out_of_date() == [], "run python scripts/generate.py"


@pytest.mark.parametrize("name", ["ci.toml", "local.toml"])
def test_a_shipped_profile_loads_and_fits_the_schema(place, name):
    assert place.load(config_file=CONFIG / name).settings != place.load().settings
    SCHEMA.validate(tomllib.loads((CONFIG / name).read_text()))


def test_the_example_changes_nothing_and_is_valid_with_every_line_switched_on(place):
    assert place.load(config_file=CONFIG / "agent.toml").settings == place.load().settings
    text = re.sub(r"(?m)^# (?=\w+ = |\[)", "", (CONFIG / "agent.toml").read_text())
    place.user(text)
    assert place.load().settings.model.price.output == 15
    SCHEMA.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text", ["limits.timeot = 1", "limits.max_tokens = 0", "profiles.p.limits.timeout = 'x'"]
)
def test_the_schema_refuses_mistakes(text):
    assert not SCHEMA.is_valid(tomllib.loads(text))
