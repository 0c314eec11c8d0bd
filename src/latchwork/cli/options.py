"""The flags that several commands share, each declared once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import typer

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Option:
    """A flag. One without a metavar is a switch. Values stay text here, and the settings parse them."""

    flag: str
    metavar: str | None
    help: str
    short: str | None = None
    repeatable: bool = False

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    def parameter(self, panel: str) -> inspect.Parameter:
        """Return the function parameter that makes typer offer this flag in the help's `panel`."""
        value_type: Any
        if self.metavar is None:
            value_type, default = bool, False
        elif self.repeatable:
            value_type, default = list[str] | None, None
        else:
            value_type, default = str | None, None
        flags = [self.flag, self.short] if self.short else [self.flag]
        info = typer.Option(
            *flags, metavar=self.metavar or "", help=self.help, rich_help_panel=panel, show_default=False
        )
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value_type, info]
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
    "Mode": [Option("--mode", "act|goal|plan|discuss", "What the turn is for. Default: act.")],
    "Plan review": [
        Option("--review", None, "Have a plan reviewed before its owner is asked."),
        Option("--review-model", "PROVIDER/NAME", "The second reviewer. Default: the session's model."),
        Option("--max-rounds", "N", "Rounds of review in each phase. Default: 3."),
    ],
    "Model": [
        Option("--model", "PROVIDER/NAME", "Default: the first provider whose key is set.", short="-m"),
        Option("--base-url", "URL", "The provider's endpoint."),
        Option("--effort", "LEVEL", "How hard the model reasons, such as low or high."),
        Option(
            "--edit-format",
            "auto|tools|patch|whole",
            "How edits are asked for; whole suits small models. Default: auto.",
        ),
        Option("--fallback-model", "PROVIDER/NAME", "Takes over when retries or credit run out."),
    ],
    "Caps": [
        Option("--max-iterations", "N", "Model replies in this turn. Default: 150."),
        Option("--max-tokens", "N", "Tokens in this turn, such as 200k. Default: 20M."),
        Option("--max-cost", "USD", "Money for the whole session, such as 2.50."),
        Option("--timeout", "TIME", "Time for this turn, such as 15m. Default: 1h."),
    ],
    "The check": [
        Option(
            "--verify", "CMD", "The command that must pass. Repeatable. Default: detected.", repeatable=True
        ),
        Option("--setup", "CMD", "Run this once before the work, to install what the check needs."),
        Option("--max-test-failures", "N", "Red test runs in a row that latch the breaker. Default: 8."),
        Option("--test-edits", "strict|guarded|free", "How edited tests are judged. Default: guarded."),
        Option("--allow-known-failures", None, "Let the tests that fail before the work keep failing."),
        Option("--require", "passed|proved", "Fail with exit 34 if the evidence is weaker than this."),
        Option("--may-edit", "GLOB", "Tests that the task may change. Repeatable.", repeatable=True),
    ],
    "Attempts": [
        Option("--attempts", "N", "Try up to N times, each from the same files. Default: 1."),
        Option(
            "--escalate",
            "PROVIDER/NAME",
            "Then give this model an attempt. Repeatable. Implies --require proved.",
            repeatable=True,
        ),
    ],
    "Safety": [
        Option("--sandbox", "workspace|read-only|off", "Where commands may write. Default: workspace."),
        Option("--network", "on|off", "Whether commands may use the network. Default: on."),
        Option(
            "--allow", "RULE", "Allow calls such as 'run_command(git push*)'. Repeatable.", repeatable=True
        ),
        Option("--deny", "RULE", "Refuse calls such as 'read_file(.env)'. Repeatable.", repeatable=True),
        Option("--ask", None, "Ask at the terminal before a call that can write."),
    ],
    "Configuration": [
        WORKSPACE,
        Option("--config", "FILE", "A config file that beats the user's and the project's."),
        Option("--profile", "NAME", "Apply the table profiles.NAME."),
        Option("--set", "KEY=VALUE", "Give any setting. Repeatable.", repeatable=True),
        Option("--isolated", None, "Ignore the user's and the project's config."),
        Option("--trust", None, "Trust the project's config for this session."),
    ],
}

REQUIREMENTS: Panels = {
    "The check": [
        Option("--no-verify", None, "Run no check; the result says verified=no."),
        Option("--require-changes", None, "Fail if no file changed."),
        Option("--expect-file", "PATH", "Fail unless this file exists. Repeatable.", repeatable=True),
    ],
    "The work": [
        Option("--commit", None, "Commit the changes on the current branch, if the turn completes."),
        Option("--branch", "NAME", "Commit them to a new branch, and leave HEAD and the files as they are."),
        Option("--session-id", "ID", "Name the new session, so that a script can resume it."),
        Option("--no-session", None, "Keep no session. The work cannot then be resumed or undone."),
    ],
}

DECISIONS: Panels = {
    "Decisions": [
        Option("--approve", None, "Approve the waiting plan, and carry it out."),
        Option("--reject", None, "Reject the waiting plan; a prompt is feedback for a new one."),
        Option(
            "--accept", "ID", "Accept one of the review's items for the owner. Repeatable.", repeatable=True
        ),
        Option("--defer-review", None, "Close the open phase of review; the prompt is the reason."),
        Option("--objective", "TEXT", "Replace the goal's objective."),
        Option("--by", "NAME", "Who decides. Needed with no terminal, and to raise the money cap."),
    ],
}

OUTPUT: Panels = {
    "Output": [
        Option("--json", None, "Print the result as one JSON object."),
        Option("--jsonl", None, "Print one JSON event a line; the last is the result."),
        Option("--output-schema", "FILE", "The answer must be JSON that fits this JSON Schema."),
        Option("--quiet", None, "On stderr, print only an error and the last line.", short="-q"),
        Option("--verbose", None, "Also show reasoning and what the tools return.", short="-v"),
    ],
}

BATCH: Panels = {
    "Batch": [
        Option("--out", "DIR", "The folder for the results. Name it again to go on."),
        Option("--jobs", "N", "Targets at work at once. Default: 4, or a cluster's threads."),
        Option("--limit", "N", "Run only the first N of the targets that are left."),
        Option("--max-cost-each", "USD", "Money for one target. --max-cost is for the whole batch."),
        Option("--dry-run", None, "List what would be run, and write nothing."),
        Option("--retry-failed", None, "Also resume the targets that have failed."),
        Option("--scheduler", "ADDRESS", "Run the targets on this Dask cluster."),
    ],
}

AS_JSON: Panels = {"Output": [Option("--json", None, "Print JSON.")]}
IN_WORKSPACE: Panels = {"Options": [WORKSPACE]}


def with_options(*groups: Panels) -> Callable[[Function], Function]:
    """Declare these flags on a command, which gets their values in its `**values`."""

    def declare(command: Function) -> Function:
        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.kind != parameter.VAR_KEYWORD]
        for group in groups:
            for panel, options in group.items():
                parameters += [option.parameter(panel) for option in options]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return declare
