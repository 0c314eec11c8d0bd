"""What users stored with any release must open, whole. Never rewrite a sample: add one for a new format."""

import json
import shutil

import pytest

from latchwork.session.journal import FORMAT
from tests.support.manual import REPOSITORY
from tests.support.projects import GREEN
from tests.support.server import finish

SAMPLES = REPOSITORY / "tests/samples"
every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))


@every_format
def test_a_stored_export_validates_shows_and_resumes_whole(project, number):
    sample = SAMPLES / f"format-{number}"
    assert project.agent("validate", sample).exit_code == 0
    assert "Fix add." in project.agent("show", sample).stdout

    flags = ("-m", "anthropic/scripted", "--set=model.price.input=3", "--set=model.price.output=15")
    ran = project.write(GREEN).resume(sample, [finish()], *flags, "--json").ended()
    assert (ran.json["verified"], ran.json["changed_files"]) == (True, ["calc.py"])
    assert len(ran.results) == 5
    assert "Mend add()." in ran.requests[0].user_texts[0]


@every_format
def test_a_stored_session_is_listed_with_its_goal(project, number):
    journal = SAMPLES / f"format-{number}/journal.jsonl"
    stored = project.journal_path(json.loads(journal.read_text().partition("\n")[0])["session"])
    stored.parent.mkdir(parents=True)
    shutil.copy(journal, stored)
    assert "paused" in project.agent("sessions", "--all").stdout


@every_format
def test_a_stored_config_loads(project, number):
    ran = project.agent("config", "--config", SAMPLES / f"format-{number}.toml", "--profile", "quick")
    assert ran.exit_code == 0
    assert all(
        value in ran.stdout for value in ("10m", "strict", "terraform", "mcp-server-time", "./guard.sh")
    )
