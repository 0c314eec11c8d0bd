"""`agent run` and `agent resume`: from the command line to one turn and its result."""

import asyncio
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from latchwork.cli import inputs, options
from latchwork.cli.display import Display
from latchwork.cli.invocation import Invocation
from latchwork.config.layers import Config, load_config
from latchwork.config.values import format_duration
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Demands, Notice, Result
from latchwork.run.cap import cap_change
from latchwork.run.models import Models
from latchwork.run.order import Order
from latchwork.run.secrets import masker_for
from latchwork.run.turn import run_turn
from latchwork.session.ledger import Ledger
from latchwork.session.records import map_text
from latchwork.session.result import with_error
from latchwork.session.session import Session
from latchwork.session.store import open_store
from latchwork.stopping import Stopper
from latchwork.workspace.environment import hide_secrets_from_proc


def take_turn(
    invocation: Invocation, reference: str | None, argument: str | None, values: options.Values
) -> Result:
    """Nothing is written until the command line, the settings and the prompt have all been accepted."""
    hide_secrets_from_proc()
    _set_output(invocation, values)
    root = options.workspace_of(values)
    with ExitStack() as stack:
        session = None
        if reference is not None:
            session = stack.enter_context(closing(Session(open_store().find(reference, root))))
            session.replay()
            root = root if values["workspace"] else _workspace_of(session)
        order = _order(invocation, root, session, argument, values)

        invocation.stopper = stopper = Stopper()
        store = open_store()
        session = session or stack.enter_context(closing(Session(store.create())))
        display = Display(invocation, stack, verbose=values["verbose"])
        session.open(root, display.show, masker_for(order.config.settings))
        if store.is_temporary:
            session.emit(
                Notice(f"the usual state folder cannot be written, so sessions are kept in {store.root}")
            )
        if inputs.STDIN not in (values["attach"] or ()) and inputs.stdin_has_data():
            session.emit(Notice("there is data on stdin, which was not read; to include it, pass --attach -"))
        result = asyncio.run(run_turn(replace(order, prompter=display.prompter), session, store, stopper))
        try:
            return session.emit(result)
        except AgentError as unsaved:
            return result if result.error else with_error(result, unsaved)


def _set_output(invocation: Invocation, values: options.Values) -> None:
    invocation.quiet = values["quiet"]
    for first, second in (("json", "jsonl"), ("quiet", "verbose"), ("verify", "no_verify")):
        if values[first] and values[second]:
            raise AgentError(
                Ending.USAGE, f"--{first} and --{second.replace('_', '-')} cannot be used together"
            )
    invocation.format = "jsonl" if values["jsonl"] else "json" if values["json"] else "text"


def _workspace_of(session: Session) -> Path:
    root = Path(session.history.workspace)
    if not root.is_dir():
        steps = [f"say where it is now: agent resume {session.id} -C DIR"]
        raise AgentError(Ending.SESSION, f"the session's workspace, {root}, is gone", steps)
    return root


def _order(
    invocation: Invocation, root: Path, session: Session | None, argument: str | None, values: options.Values
) -> Order:
    earlier = session.history.turn if session else None
    given = options.given_by(values)
    remembered = map_text(earlier.config, masker_for().unmask) if earlier else None
    config = load_config(root, given, os.environ, remembered, not (session and session.history.imported))
    timeout = config.settings.limits.timeout
    invocation.set_deadline(timeout, _out_of_time(timeout))
    has_task = bool(session and session.conversation.messages)
    if session and not has_task and argument is None and values["prompt_file"] is None:
        raise AgentError(Ending.USAGE, "the session ended before it had a task, so it needs a prompt")
    prompt = inputs.read_prompt(
        argument, values["prompt_file"], values["attach"] or (), required=not has_task
    )
    return Order(
        root=root,
        config=config,
        cap_change=cap_change(
            session.ledger if session else Ledger(), config.settings.limits.max_cost, _text(values, "by")
        ),
        objective=_objective(values, config, session, prompt),
        models=Models(config.settings),
        prompt=prompt,
        demands=_demands(config, values),
        started=invocation.started,
        config_file=given.config_file,
    )


def _text(values: options.Values, name: str) -> str | None:
    text: str | None = values.get(name)
    if text is not None and not text.strip():
        raise AgentError(Ending.USAGE, f"--{name} needs a value")
    return text and text.strip()


def _objective(values: options.Values, config: Config, session: Session | None, prompt: str) -> str | None:
    objective, is_goal = _text(values, "objective"), config.settings.mode == "goal"
    if objective and not is_goal:
        raise AgentError(Ending.USAGE, "--objective is for a goal", ["add --mode goal"])
    if is_goal and session and not (objective or prompt or session.goal.objective):
        raise AgentError(Ending.USAGE, "the session has no objective yet", ["give one with --objective"])
    return objective


def _demands(config: Config, values: options.Values) -> Demands:
    expected = tuple(values["expect_file"] or ())
    if not all(path.strip() for path in expected):
        raise AgentError(Ending.USAGE, "--expect-file needs a path")
    return Demands(
        checks=config.settings.tests.command,
        check_source="--verify" if values["verify"] else "tests.command",
        no_verify=values["no_verify"],
        require_changes=values["require_changes"],
        expected_files=expected,
    )


def _out_of_time(seconds: float) -> AgentError:
    return AgentError(
        Ending.TIMEOUT,
        f"the turn's {format_duration(seconds)} ran out",
        [f"agent resume {SESSION} --timeout {format_duration(seconds * 2)}"],
        {"timeout_s": seconds},
    )
