"""Declare the commands, run one, and turn its ending into output and an exit status.

Each command imports its implementation when it is called, so that no command pays for the others.
"""

import re
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from latchwork import __version__
from latchwork.cli import options
from latchwork.cli.options import with_options
from latchwork.cli.output.printing import OutputFormat, OutputOptions, print_line
from latchwork.cli.process import CliContext, Stopped, fill_closed_descriptors
from latchwork.config.overrides import ConfigOverrides, resolve_workspace
from latchwork.core.errors import AgentError, ExitReason, as_agent_error
from latchwork.utils.format import truncate_line

app = typer.Typer(
    help="A one-shot coding agent whose exit code you can trust.",
    epilog='Start with: agent run "Fix the failing test". `agent codes` lists the exit statuses.',
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

# No flag has white space in its name.
_DASHED_PROMPT = re.compile(r"-[^=\s]*\s")
_TURN_FLAGS = (options.INPUT, options.SETTINGS, options.REQUIREMENTS, options.OUTPUT)
Prompt = Annotated[
    str | None,
    typer.Argument(metavar="PROMPT", help="What to do; - reads it from stdin.", show_default=False),
]
SessionName = Annotated[
    str,
    typer.Argument(
        metavar="SESSION", help="An id, the start of one, `last`, or an exported folder.", show_default=False
    ),
]
TargetList = Annotated[
    str,
    typer.Argument(
        metavar="TARGETS", help="A file with a folder or git URL on each line, or -.", show_default=False
    ),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The exported folder.", show_default=False)]


class _TurnCommand(NamedTuple):
    """A parsed `run` or `resume`. It is returned unstarted, so that its errors follow its output flags."""

    session: str | None
    prompt: str | None
    flags: Mapping[str, Any]
    output: OutputOptions


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"`{command}`" for command in commands)])


def _print_version(context: typer.Context, asked: bool) -> None:
    if asked:
        print_line(context.obj.stdout, f"latchwork {__version__}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", metavar="", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


@app.command(
    epilog=_examples(
        'agent run "Fix the failing test in tests/test_dates.py"',
        'agent run "Add a --csv flag" --verify "make test" --require-changes --timeout 15m',
        'make 2>&1 | agent run "Fix this build" --attach - --json',
    )
)
@with_options(*_TURN_FLAGS)
def run(prompt: Prompt = None, **values: Any) -> _TurnCommand:
    """Do a job in a new session. Exit 0 means that it is done and that the check, if any, passed."""
    return _TurnCommand(None, prompt, values, _parse_output_options(values))


@app.command(
    epilog=_examples('agent resume last "Now add a test for it"', "agent resume 7f3a --max-iterations 300")
)
@with_options(options.DECISIONS, *_TURN_FLAGS)
def resume(session: SessionName, prompt: Prompt = None, **values: Any) -> _TurnCommand:
    """Run another turn of a session; with no prompt, carry on. Flags not given again stay as they were."""
    return _TurnCommand(session, prompt, values, _parse_output_options(values))


@app.command(
    epilog=_examples(
        'agent batch repos.txt "Replace utcnow()" --out run1 --branch utcnow --max-cost 50 --limit 5'
    )
)
@with_options(options.BATCH, *_TURN_FLAGS)
def batch(context: typer.Context, targets: TargetList, prompt: Prompt = None, **values: Any) -> int:
    """Do one job in each of many repositories. Exit 0 means that every one has completed."""
    from latchwork.cli.commands.batch import run_batch

    return run_batch(context.obj, targets, prompt, values, _parse_output_options(values))


@app.command()
@with_options(options.IN_WORKSPACE, options.AS_JSON)
def sessions(
    context: typer.Context,
    everywhere: Annotated[bool, typer.Option("--all", metavar="", help="Those of every workspace.")] = False,
    prune: Annotated[
        str | None, typer.Option(metavar="DAYS", help="Delete those not used for this many days.")
    ] = None,
    **values: Any,
) -> None:
    """List this workspace's sessions."""
    from latchwork.cli.commands.sessions import list_sessions

    list_sessions(context.obj, resolve_workspace(values["workspace"]), everywhere, prune, values["json"])


@app.command()
@with_options(options.IN_WORKSPACE, options.AS_JSON)
def show(context: typer.Context, session: SessionName, **values: Any) -> None:
    """Print a session's transcript and its result."""
    from latchwork.cli.commands.sessions import show_session

    show_session(context.obj, session, resolve_workspace(values["workspace"]), values["json"])


@app.command(epilog=_examples("agent export last agent-artifact"))
@with_options(options.IN_WORKSPACE)
def export(context: typer.Context, session: SessionName, folder: Folder, **values: Any) -> None:
    """Write a session's journal, result, patch, ledger and reports to a folder."""
    from latchwork.cli.commands.sessions import export_session

    export_session(context.obj, session, resolve_workspace(values["workspace"]), folder)


@app.command()
@with_options(options.AS_JSON)
def validate(context: typer.Context, folder: Folder, **values: Any) -> None:
    """Check that an exported folder is whole and adds up."""
    from latchwork.cli.commands.sessions import validate_export

    validate_export(context.obj, folder, values["json"])


@app.command(epilog=_examples("agent diff last | git apply --stat"))
@with_options(options.IN_WORKSPACE)
def diff(context: typer.Context, session: SessionName, **values: Any) -> None:
    """Print a session's changes as a patch that `git apply` takes."""
    from latchwork.cli.commands.changes import show_diff

    show_diff(context.obj, session, resolve_workspace(values["workspace"]))


@app.command()
@with_options(options.IN_WORKSPACE)
def undo(
    context: typer.Context,
    session: SessionName,
    force: Annotated[
        bool, typer.Option("--force", metavar="", help="Overwrite later edits, saving them first.")
    ] = False,
    **values: Any,
) -> None:
    """Take a session's changes back."""
    from latchwork.cli.commands import changes

    changes.undo(context.obj, session, resolve_workspace(values["workspace"]), force)


@app.command()
@with_options(options.SETTINGS, options.AS_JSON)
def doctor(
    context: typer.Context,
    run_check: Annotated[
        bool, typer.Option("--run-check", metavar="", help="Really run the set-up and the check.")
    ] = False,
    **values: Any,
) -> int:
    """Check the config, key, endpoint, model, git, sandbox and check. It spends no tokens."""
    from latchwork.cli.commands.doctor import run_doctor

    return run_doctor(
        context.obj,
        resolve_workspace(values["workspace"]),
        ConfigOverrides.from_keywords(values),
        run_check=run_check,
        as_json=values["json"],
    )


@app.command()
@with_options(options.SETTINGS, options.AS_JSON)
def config(context: typer.Context, **values: Any) -> None:
    """Show each setting in force and the layer that it came from."""
    from latchwork.cli.commands.config import show_config

    show_config(
        context.obj,
        resolve_workspace(values["workspace"]),
        ConfigOverrides.from_keywords(values),
        values["json"],
    )


@app.command()
@with_options(options.IN_WORKSPACE)
def init(context: typer.Context, **values: Any) -> None:
    """Write a starter agent.toml."""
    from latchwork.cli.commands.config import init_config

    init_config(context.obj, resolve_workspace(values["workspace"]))


@app.command()
@with_options(options.IN_WORKSPACE)
def trust(context: typer.Context, **values: Any) -> None:
    """Trust this project's config as it now stands."""
    from latchwork.cli.commands.config import trust_project

    trust_project(context.obj, resolve_workspace(values["workspace"]))


@app.command()
@with_options(options.AS_JSON)
def codes(context: typer.Context, **values: Any) -> None:
    """List the exit statuses and their codes."""
    from latchwork.cli.commands.codes import print_codes

    print_codes(context.obj, values["json"])


def run_command_line(arguments: Sequence[str]) -> int:
    """Run one command, report how it ended, and return its exit status."""
    fill_closed_descriptors()
    context = CliContext()
    output = OutputOptions(_guess_output_format(arguments))
    try:
        try:
            context.listen_for_signals()
            outcome = _dispatch(arguments, context)
            if isinstance(outcome, _TurnCommand):
                output = outcome.output
                outcome = _run_watched(context, outcome)
        finally:
            context.end()
    except Stopped as stopped:
        outcome = stopped.error
    except Exception as error:
        outcome = as_agent_error(error)
    if outcome is None or isinstance(outcome, int):
        return outcome or 0
    if isinstance(outcome, AgentError) and "batch" in arguments[:1]:
        from latchwork.cli.output.batch import print_batch_ending

        return print_batch_ending(context, output, None, outcome)

    from latchwork.cli.output.result import print_result
    from latchwork.core.result import Result, with_error

    if isinstance(outcome, AgentError):
        outcome = with_error(Result(duration_s=round(time.monotonic() - context.started, 2)), outcome)
    assert isinstance(outcome, Result)
    context.tell_watchdog(has_printed=True)
    exit_code = print_result(context, outcome, output)
    context.tell_watchdog(exit_code=exit_code)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return exit_code


def _run_watched(context: CliContext, command: _TurnCommand) -> object:
    """Run the turns under a watchdog, which forks before the large imports so that it stays small."""
    from latchwork.cli.watchdog import start_watchdog
    from latchwork.workspace.shell.environment import hide_secrets_from_proc

    hide_secrets_from_proc()
    start_watchdog(context, command.output)
    from latchwork.cli.commands.run import run_turns

    return run_turns(context, command.session, command.prompt, command.flags, command.output)


def _dispatch(arguments: Sequence[str], context: CliContext) -> object:
    """Parse and call the command, which returns a `_TurnCommand`, an exit status, or None."""
    try:
        return app(list(arguments), prog_name="agent", standalone_mode=False, obj=context)
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "agent")
        cause = error.format_message() if hasattr(error, "format_message") else str(error)
        steps = [f"{command} --help"]
        if command in ("agent run", "agent resume") and any(map(_DASHED_PROMPT.match, arguments)):
            steps.insert(0, "if the prompt starts with a dash, give it last and put -- before it")
        raise AgentError(ExitReason.USAGE, truncate_line(cause, 500), steps) from error


def _guess_output_format(arguments: Sequence[str]) -> OutputFormat:
    """Find the format without the parser, because the parser's own errors are reported in it too."""
    flags = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return _output_format(json="--json" in flags, jsonl="--jsonl" in flags)


def _parse_output_options(flags: Mapping[str, Any]) -> OutputOptions:
    for first, second in (("json", "jsonl"), ("quiet", "verbose")):
        if flags[first] and flags[second]:
            raise AgentError(ExitReason.USAGE, f"--{first} and --{second} cannot be used together")
    output_format = _output_format(json=flags["json"], jsonl=flags["jsonl"])
    return OutputOptions(output_format, flags["quiet"], flags["verbose"])


def _output_format(*, json: bool, jsonl: bool) -> OutputFormat:
    if jsonl:
        return "jsonl"
    return "json" if json else "text"
