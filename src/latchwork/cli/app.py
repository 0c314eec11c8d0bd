"""The commands. Each imports what it needs when it runs, so that --help stays quick."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from latchwork import __version__
from latchwork.cli import options
from latchwork.cli.options import takes

app = typer.Typer(
    help="A one-shot coding agent whose exit code you can trust.",
    epilog='Start with: agent run "Fix the failing test". `agent codes` lists the exit statuses.',
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_TURN_FLAGS = (options.INPUT, options.SETTINGS, options.DEMANDS, options.OUTPUT)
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
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The exported folder.", show_default=False)]


def _examples(*commands: str) -> str:
    return "\n\n".join(["Examples:", *(f"`{command}`" for command in commands)])


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"latchwork {__version__}")
        raise typer.Exit


@app.callback()
def _top(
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
        'make 2>&1 | agent run "Mend this build" --attach - --json',
    )
)
@takes(*_TURN_FLAGS)
def run(context: typer.Context, prompt: Prompt = None, **values: Any) -> object:
    """Do a job in a new session. Exit 0 means that it is done and that the check, if any, passed."""
    from latchwork.cli.turn_command import take_turn

    return take_turn(context.obj, None, prompt, values)


@app.command(
    epilog=_examples('agent resume last "Now add a test for it"', "agent resume 7f3a --max-iterations 300")
)
@takes(options.DECISIONS, *_TURN_FLAGS)
def resume(context: typer.Context, session: SessionName, prompt: Prompt = None, **values: Any) -> object:
    """Run another turn of a session; with no prompt, carry on. Flags not given again stay as they were."""
    from latchwork.cli.turn_command import take_turn

    return take_turn(context.obj, session, prompt, values)


@app.command()
@takes(options.IN_WORKSPACE, options.AS_JSON)
def sessions(
    context: typer.Context,
    everywhere: Annotated[bool, typer.Option("--all", metavar="", help="Those of every workspace.")] = False,
    prune: Annotated[
        str | None, typer.Option(metavar="DAYS", help="Delete those not used for this many days.")
    ] = None,
    **values: Any,
) -> None:
    """List this workspace's sessions."""
    from latchwork.cli.session_commands import list_sessions

    list_sessions(context.obj, options.workspace_of(values), everywhere, prune, values["json"])


@app.command()
@takes(options.IN_WORKSPACE, options.AS_JSON)
def show(context: typer.Context, session: SessionName, **values: Any) -> None:
    """Print a session's transcript and its result."""
    from latchwork.cli.session_commands import show_session

    show_session(context.obj, session, options.workspace_of(values), values["json"])


@app.command(epilog=_examples("agent export last agent-artifact"))
@takes(options.IN_WORKSPACE)
def export(context: typer.Context, session: SessionName, folder: Folder, **values: Any) -> None:
    """Write a session's journal, result, patch, ledger and reports to a folder."""
    from latchwork.cli.session_commands import export_session

    export_session(context.obj, session, options.workspace_of(values), folder)


@app.command()
@takes(options.AS_JSON)
def validate(context: typer.Context, folder: Folder, **values: Any) -> None:
    """Check that an exported folder is whole and adds up."""
    from latchwork.cli.session_commands import validate_export

    validate_export(context.obj, folder, values["json"])


@app.command(epilog=_examples("agent diff last | git apply --stat"))
@takes(options.IN_WORKSPACE)
def diff(context: typer.Context, session: SessionName, **values: Any) -> None:
    """Print a session's changes as a patch that `git apply` takes."""
    from latchwork.cli.change_commands import show_diff

    show_diff(context.obj, session, options.workspace_of(values))


@app.command()
@takes(options.IN_WORKSPACE)
def undo(
    context: typer.Context,
    session: SessionName,
    force: Annotated[
        bool, typer.Option("--force", metavar="", help="Overwrite later edits, saving them first.")
    ] = False,
    **values: Any,
) -> None:
    """Take a session's changes back."""
    from latchwork.cli import change_commands

    change_commands.undo(context.obj, session, options.workspace_of(values), force)


@app.command()
@takes(options.SETTINGS, options.AS_JSON)
def doctor(context: typer.Context, **values: Any) -> object:
    """Check the config, key, endpoint, model, git, sandbox and check. It spends no tokens."""
    from latchwork.cli.doctor import examine

    return examine(context.obj, options.workspace_of(values), options.given_by(values), values["json"])


@app.command()
@takes(options.SETTINGS, options.AS_JSON)
def config(**values: Any) -> None:
    """Show each setting in force and the layer that it came from."""
    from latchwork.cli.config_commands import show_config

    show_config(options.workspace_of(values), options.given_by(values), values["json"])


@app.command()
@takes(options.IN_WORKSPACE)
def init(**values: Any) -> None:
    """Write a starter agent.toml."""
    from latchwork.cli.config_commands import init_config

    init_config(options.workspace_of(values))


@app.command()
@takes(options.IN_WORKSPACE)
def trust(**values: Any) -> None:
    """Trust this project's config as it now stands."""
    from latchwork.cli.config_commands import trust_project

    trust_project(options.workspace_of(values))


@app.command()
@takes(options.AS_JSON)
def codes(context: typer.Context, **values: Any) -> None:
    """List the exit statuses and their codes."""
    from latchwork.cli.codes import codes_text

    context.obj.stdout.write(codes_text(as_json=values["json"]))


def narrowed_to(arguments: Sequence[str]) -> typer.Typer:
    """Typer builds every command's options before it parses, so leave it only the one that is named."""
    named = [
        each for each in app.registered_commands if each.callback and each.callback.__name__ in arguments[:1]
    ]
    app.registered_commands = named or app.registered_commands
    return app
