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

from latchwork.cli.app import app
from latchwork.cli.codes import ending_rows
from latchwork.config import declared, markers
from latchwork.config.declared import Node
from latchwork.session.records import all_event_types

REPOSITORY = Path(__file__).resolve().parent.parent
NOTICE = "Written by scripts/generate.py. Do not edit."
DIALECT = "https://json-schema.org/draft/2020-12/schema"

RULES = {
    markers.NeedsTrust: "needs trust",
    markers.TightenOnly: "tighten only",
    markers.NamesModel: "same provider",
    markers.AddsUp: "adds up",
    markers.Secret: "secret",
    markers.PerProvider: "per provider",
    markers.PerModel: "per model",
    markers.FixedInSession: "fixed in a session",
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
        elif node.marker(markers.Secret):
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

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]+)?$"}


def result_schema() -> str:
    events, parts = _event_schemas(["result"])
    return _schema_text({**events["result"], "$defs": parts})


def events_schema() -> str:
    events, parts = _event_schemas(sorted(all_event_types()))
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
    adapters = [(name, "serialization", TypeAdapter(all_event_types()[name])) for name in names]
    references, document = TypeAdapter.json_schemas(adapters, schema_generator=AsPrinted)
    classes, events = document["$defs"], {}
    for (name, _), reference in references.items():
        schema = classes[reference["$ref"].removeprefix("#/$defs/")]
        properties = {"type": {"const": name}, **schema["properties"]}
        events[name] = {**schema, "properties": properties, "required": list(properties)}
    text = json.dumps(classes)
    return events, {name: schema for name, schema in classes.items() if f'"#/$defs/{name}"' in text}


def _schema_text(schema: dict[str, Any]) -> str:
    return json.dumps({"$schema": DIALECT, "$comment": NOTICE, **schema}, indent=2) + "\n"


def settings_page() -> str:
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for path, node in declared.listing():
        if not node.is_table:
            tables.setdefault(path[:-1], []).append(_setting_row(path, node))
    lines = [
        "# Settings",
        "",
        f"<!-- {NOTICE} -->",
        "",
        "Each can be set in a file or by its variable, and all but secrets with `--set KEY=VALUE`.",
        "[Configuration](configuration.md) explains the layers, the forms of values and the rules.",
    ]
    for path, rows in tables.items():
        lines += ["", f"## `[{'.'.join(path)}]`" if path else "## Top level", ""]
        if about := _description(declared.find(path)):
            lines += [about, ""]
        lines += markdown_table(["Key", "Default", "Meaning", "Variable", "Rules"], rows)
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
        "However a run ends, its edits stand, its journal is whole, and none of its processes is left.",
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
        if known := [
            flag.split()[0].strip("`,") for flag, text in flags.items() if (flag, text) in described
        ]:
            lines += ["", f"Takes {', '.join(f'`{flag}`' for flag in known)}."]
        described.update(flags.items())
    return "\n".join(lines) + "\n"


def markdown_table(heading: list[str], rows: Iterable[list[str]]) -> list[str]:
    every_row = [heading, ["---"] * len(heading), *rows]
    return ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in every_row]


def _setting_row(path: tuple[str, ...], node: Node) -> list[str]:
    default = node.written(node.default)
    return [
        f"`{'.'.join(path)}`",
        "" if default in (None, []) else f"`{json.dumps(default).strip(chr(34))}`",
        _description(node),
        ", ".join(f"`{name}`" for name in declared.variables(path, node)),
        ", ".join(words for marker, words in RULES.items() if node.marker(marker)),
    ]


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
