"""Writes the files that follow from the code. With --check, only lists those that are out of date.

To add one, write a function that returns its text and name it in GENERATED.
"""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from latchwork.cli.commands.codes import ending_rows
from latchwork.cli.main import app
from latchwork.config import schema as declared
from latchwork.config import types
from latchwork.config.schema import Node
from latchwork.session.journal import EVENT_TYPES

REPOSITORY = Path(__file__).resolve().parent.parent
NOTICE = "Written by scripts/generate.py. Do not edit."
DIALECT = "https://json-schema.org/draft/2020-12/schema"
# A key of `$defs` that has been published stays, whatever its class is called now.
PUBLISHED_NAMES = {
    "CallDeniedEvent": "Denied",
    "ErrorInfo": "Failure",
    "ProviderPayload": "WireForm",
    "Requirements": "Demands",
    "ReviewFinding": "Finding",
}

RULES = {
    types.NeedsTrust: "needs trust",
    types.TightenOnly: "tighten only",
    types.NamesModel: "same provider",
    types.AddsUp: "adds up",
    types.Secret: "secret",
    types.PerProvider: "per provider",
    types.PerModel: "per model",
    types.FixedInSession: "fixed in a session",
}


def example_config() -> str:
    lines = [
        "#:schema ./agent.schema.json",
        f"# {NOTICE}",
        "# Every setting, with its default or else an example. Copy what you need and remove its `# `.",
    ]
    for path, node in declared.listing():
        if node.is_table:
            # A free name's table would exist, without its keys, if its heading were live.
            heading = f"{'# ' if declared.ANY_NAME in path else ''}[{'.'.join(path)}]"
            lines += ["", heading, *_comment(_description(node))]
        elif node.marker(types.Secret):
            lines += [
                "",
                *_comment(f"{path[-1]}: use {declared.variables(path, node)[0]} rather than a file."),
            ]
        else:
            lines += ["", *_comment(_description(node)), f"# {path[-1]} = {json.dumps(_sample(node))}"]
    return "\n".join(lines) + "\n"


def config_schema() -> str:
    schema = declared.ROOT.base.model_json_schema()
    definitions = schema.pop("$defs")
    definitions["Settings"] = schema
    profiles = {
        "description": "Sets of settings, each chosen with --profile NAME.",
        "type": "object",
        "additionalProperties": {"$ref": "#/$defs/Settings"},
    }
    document = {
        "$schema": DIALECT,
        "$comment": NOTICE,
        **schema,
        "title": "agent.toml",
        "properties": {**schema["properties"], "profiles": profiles},
        "$defs": definitions,
    }
    return json.dumps(document, indent=2) + "\n"


class AsPrinted(GenerateJsonSchema):
    """Describes what `to_json` writes: every field, whether or not it has a default."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return True

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def normalize_name(self, name: str) -> str:
        return PUBLISHED_NAMES.get(name) or super().normalize_name(name)

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}


def result_schema() -> str:
    events, parts = _event_schemas(["result"])
    return _schema_text({**events["result"], "$defs": parts})


def events_schema() -> str:
    events, parts = _event_schemas(sorted(EVENT_TYPES))
    return _schema_text(
        {
            "title": "Event",
            "description": "A line of --jsonl or of a journal. Later versions may add types and fields.",
            "type": "object",
            "required": ["type"],
            "properties": {
                "type": {"type": "string"},
                "time": {"type": "number", "description": "Seconds since 1970."},
                "agent": {"type": "string", "description": "The subagent or reviewer that it is about."},
            },
            "allOf": [
                {"if": {"properties": {"type": {"const": name}}}, "then": {"$ref": f"#/$defs/{name}"}}
                for name in events
            ],
            "$defs": events | parts,
        }
    )


def _event_schemas(names: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each event's schema by its `type`, and the schemas that those refer to."""
    adapters = [(name, "serialization", TypeAdapter(EVENT_TYPES[name])) for name in names]
    references, document = TypeAdapter.json_schemas(adapters, schema_generator=AsPrinted)
    classes, events = document["$defs"], {}
    for schema in classes.values():
        # Only a subagent's records have this field, and the envelope describes it.
        if schema["properties"].pop("agent", None):
            schema["required"].remove("agent")
    for (name, _), reference in references.items():
        schema = classes[reference["$ref"].removeprefix("#/$defs/")]
        properties = {"type": {"const": name}, **schema["properties"]}
        events[name] = {**schema, "properties": properties, "required": list(properties)}
    text = json.dumps(classes)
    return events, {name: schema for name, schema in classes.items() if f'"#/$defs/{name}"' in text}


def _schema_text(schema: dict[str, Any]) -> str:
    return json.dumps({"$schema": DIALECT, "$comment": NOTICE, **schema}, indent=2) + "\n"


def settings_page() -> str:
    sections: dict[tuple[str, ...], list[tuple[tuple[str, ...], Node]]] = {}
    short_forms = []
    for path, node in declared.listing():
        if not node.is_table:
            sections.setdefault(path[:-1][:1], []).append((path, node))
            short_forms += [f"`{name}` (`{'.'.join(path)}`)" for name in declared.variables(path, node)[:-1]]
    lines = [
        "# Settings",
        "",
        f"<!-- {NOTICE} -->",
        "",
        "Each key is followed by its default, if it has one.",
        "[Configuration](configuration.md) explains how to set them, and the rules in square brackets.",
        f"These variables are short forms: {', '.join(short_forms)}.",
    ]
    for table, settings in sections.items():
        lines += ["", f"## `[{table[0]}]`" if table else "## Top level", ""]
        shared = [rule for rule in RULES.values() if all(rule in _rules(node) for _, node in settings)]
        about = [_description(declared.find(table)), f"[All: {', '.join(shared)}]" if shared else ""]
        if any(about):
            lines += [" ".join(filter(None, about)), ""]
        lines += [_setting_line(path, node, shared) for path, node in settings]
    return "\n".join(lines) + "\n"


def endings_page() -> str:
    rows = [
        [
            str(row["exit_code"]),
            f"`{row['code']}`" if row["code"] else "",
            str(row["status"]),
            str(row["title"]),
        ]
        for row in ending_rows()
    ]
    later = ", ".join(str(row["exit_code"]) for row in ending_rows() if row["retryable"])
    lines = [
        "# Exit statuses",
        "",
        f"<!-- {NOTICE} -->",
        "",
        "However a run ends, its edits are kept, its journal is complete, and none of its processes is left.",
        f"Exits {later} are worth trying again later. `agent codes` prints this table.",
        "",
        *markdown_table(["Exit", "Code", "Status", "Meaning"], rows),
    ]
    return "\n".join(lines) + "\n"


def commands_page() -> str:
    lines = [
        "# Commands and flags",
        "",
        f"<!-- {NOTICE} -->",
        "",
        "Each flag is described where it first appears.",
    ]
    described = set()
    run_flags: list[str] = []
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [
            each.metavar if each.required else f"[{each.metavar}]"
            for each in command.params
            if each.param_type_name == "argument"
        ]
        lines += ["", f"## `{' '.join(['agent', name, *arguments])}`", "", " ".join(command.help.split())]
        flags = {
            f"`{', '.join(each.opts)}{f' {each.metavar}' if each.metavar else ''}`": each.help
            for each in command.params
            if each.param_type_name == "option"
        }
        if new := [list(flag) for flag in flags.items() if flag not in described]:
            lines += ["", *markdown_table(["Flag", "Meaning"], new)]
        if known := [_flag_name(flag) for flag, text in flags.items() if (flag, text) in described]:
            lines += ["", _shared_flags(known, run_flags)]
        if name == "run":
            run_flags = [_flag_name(flag) for flag in flags]
        described.update(flags.items())
    return "\n".join(lines) + "\n"


def _flag_name(cell: str) -> str:
    return cell.split()[0].strip("`,")


def _shared_flags(known: list[str], run_flags: list[str]) -> str:
    """Name the flags that were described earlier, or the few of `run` that are not among them."""
    missing = [flag for flag in run_flags if flag not in known]
    if len(missing) >= len(known):
        return f"Takes {', '.join(f'`{flag}`' for flag in known)}."
    exceptions = f", except {', '.join(f'`{flag}`' for flag in missing)}" if missing else ""
    return f"Takes the flags of `agent run`{exceptions}."


def markdown_table(heading: list[str], rows: Iterable[list[str]]) -> list[str]:
    every_row = [heading, ["---"] * len(heading), *rows]
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in every_row]


def _setting_line(path: tuple[str, ...], node: Node, shared_rules: list[str]) -> str:
    line = f"- `{'.'.join(path)}`"
    default = node.written(node.default)
    if default not in (None, []):
        line += f" (`{json.dumps(default).strip(chr(34))}`)"
    line += f": {_description(node) or _description(declared.find(path[:-1]))}"
    if rules := [rule for rule in _rules(node) if rule not in shared_rules]:
        line += f" [{', '.join(rules)}]"
    return line


def _rules(node: Node) -> list[str]:
    return [words for marker, words in RULES.items() if node.marker(marker)]


def _description(node: Node) -> str:
    text = (node.info and node.info.description) or ""
    if get_origin(node.base) is Literal:
        text += f" One of: {', '.join(get_args(node.base))}."
    return text.strip()


def _sample(node: Node) -> object:
    if node.info and node.info.examples:
        return node.info.examples[0]
    if node.default is not None:
        return node.written(node.default)
    return [] if node.is_list else "..."


def _comment(text: str) -> list[str]:
    return [f"## {text}"] if text else []


GENERATED: dict[str, Callable[[], str]] = {
    "config/agent.toml": example_config,
    "config/agent.schema.json": config_schema,
    "docs/cli.md": commands_page,
    "docs/endings.md": endings_page,
    "docs/settings.md": settings_page,
    "schemas/events.schema.json": events_schema,
    "schemas/result.schema.json": result_schema,
}


def out_of_date() -> list[str]:
    return [
        name
        for name, render in GENERATED.items()
        if not (REPOSITORY / name).exists() or (REPOSITORY / name).read_text(encoding="utf-8") != render()
    ]


def main(arguments: list[str]) -> int:
    if arguments not in ([], ["--check"]):
        print(__doc__, file=sys.stderr)
        return 2
    stale = out_of_date()
    for name in stale:
        if not arguments:
            (REPOSITORY / name).write_text(GENERATED[name](), encoding="utf-8")
        print(f"out of date: {name}" if arguments else f"wrote {name}")
    return 1 if arguments and stale else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
