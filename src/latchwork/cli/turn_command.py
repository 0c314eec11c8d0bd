"""`agent run` and `agent resume`: one turn, and at a terminal those that follow from deciding on its plan."""

import asyncio
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from latchwork.cli import decisions, inputs, options
from latchwork.cli.display import Display
from latchwork.cli.ending import usage_lines
from latchwork.cli.invocation import Invocation
from latchwork.cli.ordering import make_order
from latchwork.config.values import format_duration
from latchwork.errors import SESSION, AgentError, Ending
from latchwork.events import Notice, Result
from latchwork.run.order import Order
from latchwork.run.secrets import masker_for
from latchwork.run.turn import run_turn
from latchwork.session.result import with_error
from latchwork.session.session import Session
from latchwork.session.store import Store, open_store
from latchwork.stopping import Stopper
from latchwork.workspace.environment import hide_secrets_from_proc

# What a decision at the terminal must not do over again.
_SAID_ONCE = {
    "mode": None,
    "prompt_file": None,
    "attach": None,
    "plan_file": None,
    "objective": None,
    "approve": False,
    "reject": False,
    "accept": None,
    "defer_review": False,
    "output_schema": None,
}


def take_turn(
    invocation: Invocation, reference: str | None, argument: str | None, values: options.Values
) -> Result:
    """Nothing is written until the command line, the settings and the prompt have all been accepted."""
    hide_secrets_from_proc()
    _set_output(invocation, values)
    root, store = options.workspace_of(values), open_store()

    def start_clock(seconds: float) -> float:
        return invocation.set_deadline(seconds, _out_of_time(seconds))

    with ExitStack() as stack:
        session = None
        if reference is not None:
            session = stack.enter_context(closing(Session(_folder_of(reference, root, store))))
            session.replay()
            root = root if values["workspace"] else _workspace_of(session)
        order = make_order(root, session, argument, values, start_clock)

        invocation.stopper = stopper = Stopper()
        session = session or stack.enter_context(closing(Session(store.create())))
        display = Display(invocation, stack, verbose=values["verbose"])
        session.open(root, display.show, masker_for(order.config.settings))
        _mention_surroundings(session, store, values)
        result = _run(replace(order, prompter=display.prompter), session, store, stopper)
        while result.status == "pending" and display.prompter:
            try:
                answer = asyncio.run(stopper.guard(decisions.ask_owner(display.prompter, session.plan)))
            except AgentError as stop:
                return result if stop.ending is Ending.TIMEOUT else with_error(result, stop)
            if answer is None:
                break
            for line in usage_lines(result):
                display.show(Notice(line))
            order = make_order(
                root, session, answer.prompt, {**values, **_SAID_ONCE, **answer.flags}, start_clock
            )
            result = _run(replace(order, prompter=display.prompter), session, store, stopper)
        return result


def _run(order: Order, session: Session, store: Store, stopper: Stopper) -> Result:
    result = asyncio.run(run_turn(order, session, store, stopper))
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


def _folder_of(reference: str, root: Path, store: Store) -> Path:
    from latchwork.export.importing import session_folder

    return session_folder(reference, root, store)


def _workspace_of(session: Session) -> Path:
    root = Path(session.history.workspace)
    if not root.is_dir():
        steps = [f"say where it is now: agent resume {session.id} -C DIR"]
        raise AgentError(Ending.SESSION, f"the session's workspace, {root}, is gone", steps)
    return root


def _mention_surroundings(session: Session, store: Store, values: options.Values) -> None:
    if store.is_temporary:
        session.emit(
            Notice(f"the usual state folder cannot be written, so sessions are kept in {store.root}")
        )
    if inputs.STDIN not in (values["attach"] or ()) and inputs.stdin_has_data():
        session.emit(Notice("there is data on stdin, which was not read; to include it, pass --attach -"))


def _out_of_time(seconds: float) -> AgentError:
    return AgentError(
        Ending.TIMEOUT,
        f"the turn's {format_duration(seconds)} ran out",
        [f"agent resume {SESSION} --timeout {format_duration(seconds * 2)}"],
        {"timeout_s": seconds},
    )
