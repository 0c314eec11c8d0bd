"""The flags that several commands share, each declared once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from latchwork.config.given import Flag, Given
from latchwork.errors import AgentError, Ending

Command = TypeVar("Command", bound=Callable[..., Any])
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Option:
    """A flag with no metavar is a switch. Values stay text here: the settings give them their meaning."""

    flag: str
    metavar: str
    help: str
    setting: str = ""
    short: str = ""
    repeatable: bool = False

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    def parameter(self, panel: str) -> inspect.Parameter:
        kind: Any = bool if not self.metavar else list[str] | None if self.repeatable else str | None
        flags = filter(None, (self.flag, self.short))
        info = typer.Option(
            *flags, metavar=self.metavar, help=self.help, rich_help_panel=panel, show_default=False
        )
        default = None if self.metavar else False
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
        )


Panels = Mapping[str, Sequence[Option]]

WORKSPACE = Option("--workspace", "DIR", "Work in this folder, not the current one.", short="-C")

INPUT: Panels = {
    "Input": [
        Option("--prompt-file", "FILE", "Read the prompt from a file."),
        Option("--attach", "PATH", "Add a text file, an image, or - for stdin. Repeatable.", repeatable=True),
        Option("--plan-file", "FILE", "Start from this plan, or replace the session's with it."),
    ],
}

SETTINGS: Panels = {
    "Mode": [Option("--mode", "act|goal|plan|discuss", "What the turn is for. Default: act.", "mode")],
    "Plan review": [
        Option("--review", "", "Have a plan reviewed before its owner is asked.", "review.enabled"),
        Option(
            "--review-model",
            "PROVIDER/NAME",
            "The second reviewer. Default: the session's model.",
            "review.model",
        ),
        Option("--max-rounds", "N", "Rounds of review in each phase. Default: 3.", "review.max_rounds"),
    ],
    "Model": [
        Option(
            "--model", "PROVIDER/NAME", "Default: the first provider whose key is set.", "model.name", "-m"
        ),
        Option("--base-url", "URL", "The provider's endpoint.", "model.base_url"),
        Option("--effort", "LEVEL", "How hard the model reasons, such as low or high.", "model.effort"),
        Option(
            "--fallback-model",
            "PROVIDER/NAME",
            "Takes over when retries or credit run out.",
            "model.fallback",
        ),
    ],
    "Caps": [
        Option("--max-iterations", "N", "Model replies in this turn. Default: 150.", "limits.max_iterations"),
        Option("--max-tokens", "N", "Tokens in this turn, such as 200k. Default: 20M.", "limits.max_tokens"),
        Option("--max-cost", "USD", "Money for the whole session, such as 2.50.", "limits.max_cost"),
        Option("--timeout", "TIME", "Time for this turn, such as 15m. Default: 1h.", "limits.timeout"),
    ],
    "The check": [
        Option(
            "--verify",
            "CMD",
            "The command that must pass. Repeatable. Default: detected.",
            "tests.command",
            repeatable=True,
        ),
        Option(
            "--max-test-failures",
            "N",
            "Red test runs in a row that latch the breaker. Default: 8.",
            "tests.max_failures",
        ),
        Option(
            "--test-edits",
            "strict|guarded|free",
            "How edited tests are judged. Default: guarded.",
            "tests.edits",
        ),
        Option(
            "--allow-known-failures",
            "",
            "Forgive the tests that fail before the work begins.",
            "tests.allow_known_failures",
        ),
    ],
    "Safety": [
        Option(
            "--sandbox",
            "workspace|read-only|off",
            "Where commands may write. Default: workspace.",
            "sandbox.mode",
        ),
        Option(
            "--network", "on|off", "Whether commands may use the network. Default: on.", "sandbox.network"
        ),
        Option(
            "--allow",
            "RULE",
            "Allow calls such as 'run_command(git push*)'. Repeatable.",
            "permissions.allow",
            repeatable=True,
        ),
        Option(
            "--deny",
            "RULE",
            "Refuse calls such as 'read_file(.env)'. Repeatable.",
            "permissions.deny",
            repeatable=True,
        ),
        Option("--ask", "", "Ask at the terminal before a call that can write.", "permissions.ask"),
    ],
    "Configuration": [
        WORKSPACE,
        Option("--config", "FILE", "A config file that beats the user's and the project's."),
        Option("--profile", "NAME", "Apply the table profiles.NAME."),
        Option("--set", "KEY=VALUE", "Give any setting. Repeatable.", repeatable=True),
        Option("--isolated", "", "Ignore the user's and the project's config."),
        Option("--trust", "", "Trust the project's config for this session."),
    ],
}

DEMANDS: Panels = {
    "The check": [
        Option("--no-verify", "", "Run no check; the result says verified=no."),
        Option("--require-changes", "", "Fail if no file changed."),
        Option("--expect-file", "PATH", "Fail unless this file exists. Repeatable.", repeatable=True),
    ],
}

DECISIONS: Panels = {
    "Decisions": [
        Option("--approve", "", "Approve the waiting plan, and carry it out."),
        Option("--reject", "", "Reject the waiting plan; a prompt is feedback for a new one."),
        Option(
            "--accept", "ID", "Accept one of the review's items for the owner. Repeatable.", repeatable=True
        ),
        Option("--defer-review", "", "Close the open phase of review; the prompt is the reason."),
        Option("--objective", "TEXT", "Replace the goal's objective."),
        Option("--by", "NAME", "Who decides. Needed with no terminal, and to raise the money cap."),
    ],
}

OUTPUT: Panels = {
    "Output": [
        Option("--json", "", "Print the result as one JSON object."),
        Option("--jsonl", "", "Print one JSON event a line; the last is the result."),
        Option("--output-schema", "FILE", "The answer must be JSON that fits this JSON Schema."),
        Option("--quiet", "", "On stderr, print only an error and the last line.", short="-q"),
        Option("--verbose", "", "Also show reasoning and what the tools return.", short="-v"),
    ],
}

AS_JSON: Panels = {"Output": [Option("--json", "", "Print JSON.")]}
IN_WORKSPACE: Panels = {"Options": [WORKSPACE]}


def takes(*groups: Panels) -> Callable[[Command], Command]:
    """Declare these flags on a command, which gets their values in its `**values`."""

    def declare(command: Command) -> Command:
        own = [
            each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        shared = [
            option.parameter(panel)
            for group in groups
            for panel, options in group.items()
            for option in options
        ]
        command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
        return command

    return declare


def given_by(values: Values) -> Given:
    flags = {
        option.setting: Flag(option.flag, values[option.name])
        for options in SETTINGS.values()
        for option in options
        if option.setting and values[option.name] not in (None, False, [])
    }
    return Given(
        flags=flags,
        sets=values["set"] or (),
        config_file=None if values["config"] is None else Path(values["config"]).absolute(),
        profile=values["profile"],
        isolated=values["isolated"],
        trust=values["trust"],
    )


def text_of(values: Values, name: str) -> str | None:
    text: str | None = values.get(name)
    if text is not None and not text.strip():
        raise AgentError(Ending.USAGE, f"--{name} needs a value")
    return text and text.strip()


def workspace_of(values: Values) -> Path:
    named = values["workspace"]
    try:
        root = Path(named or ".").resolve(strict=True)
        if root.is_dir() and named != "":
            return root
    except (OSError, RuntimeError):
        pass
    raise AgentError(Ending.USAGE, f"the workspace {'.' if named is None else named!r} is not a folder")
