import pkgutil
import re

import pytest

from latchwork.agent.output_schema import MAX_DEPTH
from latchwork.config.files import MAX_BYTES as MAX_CONFIG_BYTES
from latchwork.providers.base import MAX_CALLS, MAX_EVENT_BYTES
from latchwork.runtime.inputs import MAX_INPUT_BYTES
from tests.support.manual import REPOSITORY
from tests.support.projects import write
from tests.support.server import calls, finish, raw

# For each row of the manual's table, where its numbers come from.
CONSTANTS = {
    "The prompt and its attachments": "runtime.inputs:MAX_INPUT_BYTES",
    "Attached images": "runtime.inputs:MAX_IMAGES",
    "One image": "core.images:MAX_IMAGE_BYTES",
    "A config file, or `.mcp.json`": "config.files:MAX_BYTES",
    "A count in the settings": "config.types:MAX_COUNT",
    "A duration in the settings": "config.types:MAX_SECONDS",
    "Money in the settings": "config.types:MAX_DOLLARS",
    "A permission rule": "config.rules:MAX_RULE MAX_BRACES",
    "An instruction file": "agent.instructions:MAX_INSTRUCTIONS_BYTES",
    "Imports in instruction files": "agent.instructions:MAX_IMPORT_DEPTH MAX_IMPORTS MAX_IMPORTED_BYTES",
    "Matching a schema's patterns": "agent.output_schema:MAX_MATCHING_SECONDS",
    "Skills": "extensions.skills:MAX_SKILLS",
    "One skill": "extensions.skills:MAX_FILE_BYTES _MAX_FRONT_MATTER _MAX_DESCRIPTION",
    "A plan": "session.plan:MAX_PLAN_CHARACTERS",
    "An output schema": "agent.output_schema:MAX_SCHEMA_CHARACTERS MAX_DEPTH",
    "A streamed event": "providers.base:MAX_EVENT_BYTES",
    "A reply": "providers.base:MAX_REPLY_CHARACTERS MAX_CALLS",
    "Lines of a check that are hard to tell from the line above": "workspace.shell.lines:MAX_MISREAD_LINES",
    "A command": "workspace.shell.parser:MAX_LINE",
    "Wrappers and scripts nested in a command": "workspace.shell.parser:MAX_NESTING",
    "A tool's result": "providers.factory:_MAX_TOOL_OUTPUT_BYTES",
    "A command's log, which keeps both ends": "workspace.shell.command:LOG_LIMIT",
    "A line of test output": "verification.execution.parsers.report:MAX_LINE_LENGTH",
    "Tests named in a report": "verification.execution.parsers.report:MAX_NAMES",
    "A JUnit file": "verification.execution.parsers.junit:MAX_FILE_BYTES",
    "Changed files parsed before a verdict": "verification.broken_files:MAX_PARSED_FILES",
    "Output shown for a red check": "utils.format:MAX_LAST_LINES",
    "Ignored files in a private copy": "workspace.view:MAX_COPIED_BYTES MAX_COPIED_FILES",
    "A file to edit or replace": "workspace.files.access:MAX_EDIT_BYTES",
    "Files in one patch": "workspace.files.patches:_MAX_FILES",
    "A file to check for syntax": "workspace.files.inspection:MAX_CHECKED_CHARACTERS _TIMEOUT",
    "Context around a search match": "tools.search:_MAX_CONTEXT",
    "Matches of one edit": "workspace.files.matching:_MAX_PLACES",
    "A search": "tools.search:_MAX_RESULTS TIME_LIMIT, tools.search_worker:_MAX_LINE",
    "Files in the workspace": "workspace.snapshots.snapshots:MAX_FILES MAX_LISTING_SECONDS",
    "New uncommitted content in a snapshot": "workspace.snapshots.capture:MAX_FIRST_BYTES MAX_LATER_BYTES",
    "One file in a snapshot": "workspace.snapshots.capture:MAX_FILE_BYTES",
    "Tasks in one `spawn_subagent`": "tools.subagents:MAX_TASKS",
    "A subagent's report": "runtime.agents:MAX_REPORT_CHARACTERS",
    "Findings in one review": "planning.review.findings:MAX_FINDINGS",
    "A web page": "tools.web.download:MAX_BYTES MAX_REDIRECTS SECONDS",
    "An MCP server's tools": "extensions.mcp.listing:MAX_TOOLS MAX_PAGES",
    "An MCP tool's schema": "extensions.mcp.listing:MAX_SCHEMA MAX_SCHEMA_DEPTH",
    "An MCP server's instructions": "extensions.mcp.tool:MAX_INSTRUCTIONS",
    "An MCP message over stdio, which also ends the server": "extensions.mcp.stdio:MAX_LINE_BYTES",
    "Blocks in an MCP result": "extensions.mcp.results:MAX_BLOCKS",
    "Commands in the background": "workspace.shell.shell:MAX_BACKGROUND",
    "An MCP tool's description": "extensions.mcp.tool:MAX_DESCRIPTION",
    "An MCP message over HTTP": "extensions.mcp.http:MAX_MESSAGE_BYTES",
    "Images in an MCP result": "extensions.mcp.results:MAX_IMAGES",
    "An exported folder": "export.validating:MAX_FILES MAX_FILE_BYTES MAX_JSON_BYTES",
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
    table = (REPOSITORY / "docs/limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (?!What |---)(.+?) \| (.+?) \|", table, re.MULTILINE)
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
