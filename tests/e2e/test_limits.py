import pkgutil
import re

import pytest

from latchwork.cli.inputs import MAX_INPUT_BYTES
from latchwork.config.files import MAX_BYTES as MAX_CONFIG_BYTES
from latchwork.extensions.typed_answer import MAX_DEPTH
from latchwork.providers.limits import MAX_CALLS, MAX_EVENT_BYTES
from tests.support.manual import REPOSITORY
from tests.support.projects import write
from tests.support.server import calls, finish, raw

# For each row of the manual's table, where its numbers come from.
CONSTANTS = {
    "Prompt": "cli.inputs:MAX_INPUT_BYTES",
    "Attachments, with the prompt": "cli.inputs:MAX_INPUT_BYTES",
    "Attached images": "cli.inputs:MAX_IMAGES",
    "One image": "images:MAX_IMAGE_BYTES",
    "A config file, or `.mcp.json`": "config.files:MAX_BYTES",
    "A count in the settings": "config.values:MAX_COUNT",
    "A duration in the settings": "config.values:MAX_SECONDS",
    "Money in the settings": "config.values:MAX_DOLLARS",
    "A permission rule": "config.rules:MAX_RULE MAX_BRACES",
    "An `AGENTS.md` or `CLAUDE.md`": "agent.prompt:MAX_INSTRUCTIONS_BYTES",
    "Skills": "extensions.skills:MAX_SKILLS",
    "One skill": "extensions.skills:MAX_FILE_BYTES _MAX_FRONT_MATTER _MAX_DESCRIPTION",
    "A plan": "tools.propose_plan:MAX_PLAN_CHARACTERS",
    "Output schema, size": "extensions.typed_answer:MAX_SCHEMA_CHARACTERS",
    "Output schema or its answer, depth": "extensions.typed_answer:MAX_DEPTH",
    "One streamed event": "providers.limits:MAX_EVENT_BYTES",
    "A reply": "providers.limits:MAX_REPLY_CHARACTERS",
    "Calls in a reply": "providers.limits:MAX_CALLS",
    "A command": "workspace.shell_syntax:MAX_LINE",
    "Wrappers and scripts nested in a command": "workspace.shell_syntax:MAX_NESTING",
    "A tool's result": "run.site:_OUTPUT_LIMIT",
    "A command's log": "workspace.output:LOG_LIMIT",
    "A line of test output": "checks.reports.stream:_MAX_LINE",
    "Tests named in a report": "checks.reports.report:MAX_NAMES",
    "A file to edit or replace": "workspace.files:MAX_EDIT_BYTES",
    "Matches of one edit": "workspace.matching:_MAX_PLACES",
    "A search": "tools.search:_MAX_RESULTS TIME_LIMIT, workspace.grep:_MAX_LINE",
    "An ignore file, for `search`": "workspace.ignore:_MAX_BYTES",
    "Files in the workspace": "workspace.snapshots:MAX_FILES MAX_LISTING_SECONDS",
    "New content in one snapshot": "workspace.capture:MAX_NEW_BYTES",
    "One file in a snapshot": "workspace.capture:MAX_FILE_BYTES",
    "Tasks in one `spawn_subagent`": "tools.spawn_subagent:MAX_TASKS",
    "A subagent's report": "run.crew:_LONGEST_REPORT",
    "Findings in one review": "agent.review.report:MAX_FINDINGS",
    "A web page": "tools.web.download:MAX_BYTES MAX_REDIRECTS SECONDS",
    "An MCP server's tools": "extensions.mcp.server:MAX_TOOLS MAX_PAGES",
    "An MCP tool's schema": "extensions.mcp.server:MAX_SCHEMA",
    "Commands in the background": "workspace.shell:MAX_BACKGROUND",
    "An MCP tool's description": "extensions.mcp.tool:MAX_DESCRIPTION",
    "An MCP event over HTTP": "extensions.mcp.transports:_MAX_EVENT_BYTES",
    "Images in an MCP result": "extensions.mcp.results:MAX_IMAGES",
    "An exported folder": "export.manifest:MAX_FILES MAX_FILE_BYTES MAX_JSON_BYTES",
}
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "days": 86400}


def stated(cell):
    amounts = re.findall(r"(\d+(?:,\d+)*) ?(\w*)", cell)
    return [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in amounts]


def in_force(places):
    return [
        pkgutil.resolve_name(f"latchwork.{module}:{name}")
        for module, names in (place.split(":") for place in places.split(", "))
        for name in names.split()
    ]


def test_the_manual_states_the_limits_that_the_code_has():
    table = (REPOSITORY / "docs/limits.md").read_text(encoding="utf-8").partition("## Scale")[0]
    _, *rows = re.findall(r"^\| (.+?) \| (.+?) \|", table, re.MULTILINE)
    assert {name: stated(limit) for name, limit in rows} == {
        name: in_force(places) for name, places in CONSTANTS.items()
    }


def refused(ran, ending, why, requests=0):
    assert why in ran.ended(ending).stderr
    assert len(ran.requests) == requests


def test_a_prompt_one_byte_too_long_is_refused(project):
    project.write({"prompt.txt": "x" * (MAX_INPUT_BYTES + 1)})
    refused(project.agent("run", "--prompt-file", "prompt.txt"), "USAGE", "over the limit of 4 MiB")


def test_an_attachment_without_end_is_refused(project):
    refused(project.run([], "--attach", "/dev/zero"), "USAGE", "/dev/zero is over the limit of 4 MiB")


def test_attachments_that_are_too_large_only_together_are_refused(project):
    project.write(dict.fromkeys("ab", "x" * (MAX_INPUT_BYTES // 2)))
    refused(project.run([], "--attach", "a", "--attach", "b"), "USAGE", "with its attachments is over")


def test_a_config_is_read_up_to_its_limit_and_no_further(project):
    project.write({"agent.toml": "#" * MAX_CONFIG_BYTES}).run([finish()]).ended()
    project.write({"agent.toml": "#" * (MAX_CONFIG_BYTES + 1)})
    refused(project.run([]), "CONFIG", "agent.toml: it is over the limit of 1,048,576 bytes")


@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 10_000])
def test_a_schema_that_is_too_deep_is_refused(project, depth):
    project.write({"schema.json": '{"not":' * depth + "true" + "}" * depth})
    refused(project.run([], "--output-schema", "schema.json"), "USAGE", "nested more than 64 deep")


def test_an_oversized_event_ends_the_run_without_a_retry(project):
    ran = project.run([raw(b"data: " + b"x" * MAX_EVENT_BYTES + b"\n\n")])
    refused(ran, "PROVIDER", "one streamed event is over 16 MiB", requests=1)


def test_one_call_too_many_ends_the_run_and_none_of_them_runs(project):
    ran = project.run([calls(*(write(f"{number}.txt") for number in range(MAX_CALLS + 1)))])
    refused(ran, "PROVIDER", "over 256 tool calls", requests=1)
    assert not list(project.root.iterdir())
