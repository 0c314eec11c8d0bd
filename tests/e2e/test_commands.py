"""The commands other than `run` and `resume`, and config as it reaches a request."""

import json
import sys

import pytest

from latchwork import __version__
from latchwork.core.errors import ExitReason
from tests.support.command import AGENT
from tests.support.server import ScriptedServer, call, say


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_version_and_help_import_neither_httpx_nor_pydantic(project, flag):
    ran = project.agent(flag, program=(sys.executable, "-X", "importtime", "-m", "latchwork"))
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert ran.exit_code == 0
    assert "latchwork" in imported
    assert not imported & {"httpx", "pydantic"}
    assert (f"latchwork {__version__}" if flag == "--version" else "resume") in ran.stdout


def test_a_plain_run_imports_no_extension_and_offers_none(project):
    ran = project.run([say("Done.")], program=(sys.executable, "-X", "importtime", "-m", "latchwork"))
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert (ran.exit_code, "httpx" in imported) == (0, True)
    assert not imported & {"latchwork.extensions", "mcp", "yaml", "jsonschema", "bs4", "rich", "genai_prices"}
    assert not imported & {"markdown_it", "regress"}
    assert "jinja2" not in imported
    assert len(ran.requests[0].tool_names) == 8


def test_help_groups_the_flags_and_shows_examples(project):
    text = project.agent("run", "--help").stdout
    assert all(word in text for word in ("Model", "Caps", "The check", "Output", "Examples", "--verify"))


def test_the_shell_can_complete_a_flag(project):
    asking = {"_AGENT_COMPLETE": "complete_bash", "COMP_WORDS": "agent run --max-i", "COMP_CWORD": "2"}
    assert project.agent(env=asking, program=(AGENT,)).stdout.split() == ["--max-iterations"]


def test_codes_lists_every_ending_with_a_status_of_its_own(project):
    rows = json.loads(project.agent("codes", "--json").stdout)
    assert len({row["exit_code"] for row in rows}) == len(rows) == len(ExitReason) + 1
    assert "  30  AGENT_E_CHECK_FAILED" in project.agent("codes").stdout


def test_init_writes_a_config_that_loads_and_config_names_each_layer(project):
    assert project.agent("init").exit_code == 0
    project.user_config("[limits]\nmax_iterations = 7\n")
    shown = project.agent("config", "--timeout", "5m", env={"AGENT_API_KEY": "sk-dummy-0123456789"}).stdout
    rows = {line.split()[0]: line for line in shown.splitlines() if line}

    assert "config.toml" in rows["limits.max_iterations"]
    assert "--timeout" in rows["limits.timeout"]
    assert "sk-dummy-0123456789" not in shown


def test_a_bad_file_or_variable_is_a_config_error_before_any_request(project):
    project.run([], env={"AGENT_LIMITS__MAX_TOKENS": "lots"}).ended("CONFIG")
    ran = project.write({"agent.toml": "[limits]\nmax_iteration = 5\n"}).run([]).ended("CONFIG")
    assert all(word in ran.stderr for word in ("agent.toml", "limits.max_iteration", "max_iterations"))


def test_an_untrusted_config_or_dotenv_cannot_redirect_requests(project):
    with ScriptedServer([say("Trusted.")]) as other:
        project.write({".env": f"AGENT_BASE_URL={other.url}\n"}).run([say("Done.")]).ended()
        project.write({"agent.toml": f'[model]\nbase_url = "{other.url}"\n'})
        refused = project.run([], env={"AGENT_BASE_URL": None}).ended("CONFIG")
        assert "agent trust" in refused.stderr
        assert other.requests == []

        project.agent("trust")
        assert project.run([], env={"AGENT_BASE_URL": None}).ended().stdout == "Trusted.\n"
        project.write({"agent.toml": project.read("agent.toml") + "effort = 'low'\n"})
        project.run([], env={"AGENT_BASE_URL": None}).ended("CONFIG")


def test_an_error_follows_the_parsed_flags_and_not_a_value_that_looks_like_one(project):
    assert project.run([], "--verify", "--json", "--max-iterations", "0").stdout == ""
    assert project.run([], "--json", "--max-iterations", "0").json["exit_code"] != 0


def test_no_command_is_a_usage_error(project):
    assert project.agent().ended("USAGE").next_steps == ["agent --help"]


def test_a_prompt_that_starts_with_a_dash_is_told_how_to_be_given(project):
    refused = project.run([], prompt="- tidy the notes\n- then stop").ended("USAGE")
    assert "put -- before it" in refused.next_steps[0]
    ran = project.agent("run", "--", "- tidy the notes", script=[say("Done.")]).ended()
    assert "- tidy the notes" in json.dumps(ran.requests[0].body)


def test_the_projects_pythonpath_does_not_replace_our_imports(project):
    project.write({"calendar.py": "raise SystemExit(9)\n", "json.py": "raise SystemExit(9)\n"})
    script = [call("run_command", command="echo path=$PYTHONPATH"), say("Done.")]
    ran = project.run(script, env={"PYTHONPATH": "."}, program=(AGENT,)).ended()
    assert "path=." in json.dumps(ran.requests[-1].body)


def test_a_secret_in_the_check_is_masked_in_the_progress_line(project):
    secret = "made-up-9f8e7d6c5b4a"
    ran = project.run([say("Done.")], "--verify", f"SEED={secret} true", env={"DEMO_TOKEN": secret}).ended()
    assert "running SEED=" in ran.stderr and secret not in ran.stderr
