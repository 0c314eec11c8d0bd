"""From the command line to the order for one turn. Whatever is wrong with it is raised before any record."""

import os
from collections.abc import Callable
from pathlib import Path

from latchwork.cli import decisions, inputs, options
from latchwork.config.layers import Config, load_config
from latchwork.errors import AgentError, Ending
from latchwork.events import Demands
from latchwork.messages import Image
from latchwork.run.cap import cap_change
from latchwork.run.models import Models
from latchwork.run.order import Order
from latchwork.run.secrets import masker_for
from latchwork.session.ledger import Ledger
from latchwork.session.plan import Plan
from latchwork.session.records import map_text
from latchwork.session.session import Session


def make_order(
    root: Path,
    session: Session | None,
    argument: str | None,
    values: options.Values,
    start_clock: Callable[[float], float],
) -> Order:
    """`start_clock` is given the time cap before any input is read, and returns when the turn began."""
    plan = session.plan if session else Plan()
    is_reviewed = values["review"] or values["review_model"] is not None
    values = {**values, "mode": decisions.mode_wanted(values), "review": is_reviewed}
    config = _config(root, session, values)
    started = start_clock(config.settings.limits.timeout)

    prompt, images = _prompt(session, argument, values)
    opening = decisions.plan_events(values, plan, config.settings, prompt)
    if decisions.is_held(opening):
        values = {**values, "mode": "plan", "objective": None}
        config = _config(root, session, values)
    settings = config.settings
    if values.get("defer_review"):
        prompt = ""  # it was the reason, and is no instruction
    ledger = session.ledger if session else Ledger()
    if new_cap := cap_change(ledger, settings.limits.max_cost, options.text_of(values, "by")):
        opening.append(new_cap)
    return Order(
        root=root,
        config=config,
        objective=_objective(values, config, session, prompt),
        demands=_demands(config, values),
        models=Models(settings, has_money_cap=bool(settings.limits.max_cost or ledger.cap)),
        prompt=prompt,
        images=images,
        opening=opening,
        started=started,
        config_file=options.given_by(values).config_file,
    )


def _config(root: Path, session: Session | None, values: options.Values) -> Config:
    earlier = session.history.turn if session else None
    remembered = map_text(earlier.config, masker_for().unmask) if earlier else None
    is_ours = not (session and session.history.imported)
    return load_config(root, options.given_by(values), os.environ, remembered, is_ours)


def _prompt(
    session: Session | None, argument: str | None, values: options.Values
) -> tuple[str, tuple[Image, ...]]:
    has_task = bool(session and session.conversation.messages) or values["plan_file"] is not None
    if session and not has_task and argument is None and values["prompt_file"] is None:
        raise AgentError(Ending.USAGE, "the session ended before it had a task, so it needs a prompt")
    return inputs.read_prompt(argument, values["prompt_file"], values["attach"] or (), required=not has_task)


def _objective(values: options.Values, config: Config, session: Session | None, prompt: str) -> str | None:
    objective, is_goal = options.text_of(values, "objective"), config.settings.mode == "goal"
    if objective and not is_goal:
        raise AgentError(Ending.USAGE, "--objective is for a goal", ["add --mode goal"])
    if is_goal and values.get("approve"):
        return objective or "Carry out the approved plan."
    if is_goal and session and not (objective or prompt or session.goal.objective):
        raise AgentError(Ending.USAGE, "the session has no objective yet", ["give one with --objective"])
    return objective


def _demands(config: Config, values: options.Values) -> Demands:
    expected = tuple(values["expect_file"] or ())
    if not all(path.strip() for path in expected):
        raise AgentError(Ending.USAGE, "--expect-file needs a path")
    if config.settings.mode == "discuss" and (expected or values["require_changes"]):
        raise AgentError(Ending.USAGE, "--mode discuss changes nothing, so no change or file can be demanded")
    if config.settings.mode == "discuss" and values["verify"] and config.origins["mode"].by_project:
        cause = (
            "the project's config sets mode = discuss, in which the check that --verify names is never run"
        )
        raise AgentError(Ending.CONFIG, cause, ["say which is meant, with --mode act or --mode discuss"])
    return Demands(
        checks=config.settings.tests.command,
        check_source="--verify" if values["verify"] else "tests.command",
        no_verify=values["no_verify"],
        require_changes=values["require_changes"],
        expected_files=expected,
        output_schema=None if values["output_schema"] is None else _schema(values["output_schema"]),
    )


def _schema(name: str) -> object:
    from latchwork.extensions.typed_answer import load_schema

    try:
        return load_schema(inputs.read_text(name))
    except ValueError as error:
        raise AgentError(Ending.USAGE, f"--output-schema {name} cannot be used: {error}") from None
