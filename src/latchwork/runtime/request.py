"""Turn the caller's options into the request for one turn. This writes nothing."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from pathlib import Path

from latchwork.agent.budget import SharedBudget
from latchwork.config.loader import Config, load_config
from latchwork.config.settings import PriceSettings, Settings
from latchwork.config.sources import Layer
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.events import CostCapEvent, Event, NoticeEvent, Requirements
from latchwork.core.messages import Image, Usage
from latchwork.core.modes import PLAN, Mode, mode_named
from latchwork.planning import approval
from latchwork.providers.credentials import KEY_COMMAND
from latchwork.providers.factory import ModelHandle, require_runnable
from latchwork.providers.pricing import PriceList
from latchwork.providers.resolve import ModelConfig, resolve_model
from latchwork.runtime.inputs import InputReader
from latchwork.runtime.options import RunOptions
from latchwork.runtime.secrets import masker_for
from latchwork.session.attempts import AttemptState
from latchwork.session.journal import map_text
from latchwork.session.ledger import Ledger
from latchwork.session.plan import Plan
from latchwork.session.session import Session
from latchwork.utils.format import format_usd
from latchwork.utils.masking import Masker
from latchwork.verification.execution.outcome import TestRun


@dataclass(frozen=True)
class TurnModels:
    """The models that a turn may use."""

    main: ModelHandle
    reviewer: ModelHandle  # This is the second reviewer's model, which may be the main one.
    usual: ModelHandle  # The settings name this one. It is the main one until the run escalates.
    escalations: Mapping[int, ModelHandle]  # The keys are the numbers of their attempts.

    async def for_attempt(self, number: int) -> "TurnModels":
        """Return the models of this attempt. One that it does not use is closed, to free its memory."""
        main = self.escalations.get(number, self.usual)
        if main is not self.main:
            await self.main.aclose()
        return replace(self, main=main)

    def open_with(self, resources: AsyncExitStack, masker: Masker) -> None:
        """Have `masker` hide the keys that commands print, and `resources` close the connections."""
        models = [self.usual, self.usual.fallback, self.reviewer, *self.escalations.values()]
        for model in dict.fromkeys(models):
            if model:
                model.on_key = lambda key: masker.add({KEY_COMMAND: key})
                resources.push_async_callback(model.aclose)


@dataclass(frozen=True)
class TurnRequest:
    """What the user asked of this turn, with the settings loaded and the inputs read."""

    root: Path
    config: Config
    mode: Mode
    models: TurnModels
    prompt: str
    images: tuple[Image, ...]
    objective: str | None
    requirements: Requirements
    commit: bool
    branch: str | None  # A commit without a branch goes to the current one.
    session_id: str | None  # The user has chosen this id for the new session.
    initial_events: Sequence[Event]  # These are the user's decisions, journalled at the turn's start.
    config_file: Path | None
    started: float  # This is by the monotonic clock.
    attempts: int  # The most attempts that the run may make, or 0 if the turn is no attempt.
    shared_budget: SharedBudget | None
    # The attempts of one call share the token cap, and their runs of the check on the baseline.
    tokens_used: int = 0
    baseline_runs: dict[str, TestRun] = field(default_factory=dict)

    @property
    def deadline(self) -> float:
        return self.started + self.config.settings.limits.timeout

    @property
    def resume_flags(self) -> list[str]:
        """The flags that a resume must be given again, because the session does not save them."""
        flags = []
        if self.requirements.no_verify:
            flags.append("--no-verify")
        has_secret_in_file = any(
            origin.layer in (Layer.CONFIG, Layer.PROFILE) and (key == "model.api_key" or ".headers." in key)
            for key, origin in self.config.origins.items()
        )
        if self.config_file and (has_secret_in_file or self.config.settings.mcp):
            flags += ["--config", str(self.config_file)]
        return flags


def load_turn_config(root: Path, session: Session | None, options: RunOptions) -> Config:
    """Load the settings, with those that the session's last turn saved as one of the layers."""
    saved = session.history.turn.config if session and session.history.turn else None
    is_trusted = not (session and session.history.imported)
    load = partial(load_config, root, options.overrides, os.environ, saved_is_trusted=is_trusted)
    values = saved.get("values") if saved and (is_trusted or options.overrides.trust) else None
    if not saved or not isinstance(values, list):
        return load(saved)
    values = _unmasked(values, masker_for())
    others = [value for value in values if not _is_users_masked_value(value)]
    if len(others) < len(values):
        # Some secrets, such as a header's value, are known only from the other settings.
        values = _unmasked(values, masker_for(load({**saved, "values": others}).settings))
    return load({**saved, "values": values})


def _unmasked(values: list[object], masker: Masker) -> list[object]:
    return [map_text(value, masker.unmask) if _is_users_masked_value(value) else value for value in values]


def _is_users_masked_value(value: object) -> bool:
    """Return whether a saved value gets its secrets back. A project could write a mask to obtain one."""
    return isinstance(value, dict) and not value.get("by_project") and "[masked:" in str(value.get("value"))


def prepare_turn(
    root: Path, session: Session | None, options: RunOptions, config: Config, started: float
) -> TurnRequest:
    """Read the inputs and check the options against the settings and the session."""
    reader = InputReader(reads_stdin=options.reads_stdin)
    prompt, images = _read_prompt(reader, session, options)
    events = _plan_events(reader, session.plan if session else Plan(), options, config, prompt)
    if approval.is_held(events):
        # The approval did not take effect, so the turn may not carry the plan out.
        options = options.in_mode(PLAN.name)
        config = load_turn_config(root, session, options)
    if options.decision.defer_review:
        prompt = ""  # It was the reason for the deferral, and is no instruction.

    settings = config.settings
    mode = mode_named(settings.mode)
    ledger = session.ledger if session else Ledger()
    # A later attempt may have changed the cap since this session's settings were saved.
    keeps_cap = ledger.cap is not None and config.origins["limits.max_cost"].is_saved
    new_cap = None if keeps_cap else _cap_change(ledger, settings.limits.max_cost, options.by)
    if new_cap:
        events.append(new_cap)
    commit, branch = _commit_target(options, mode, session)
    attempts = _allowed_attempts(options, settings, mode, session, prompt)
    has_attempts = options.gives("attempts.count") or options.gives("attempts.escalate")
    if has_attempts and session and session.attempts.has_completed:
        events.append(NoticeEvent("a turn of this session has completed, so this one is its only attempt"))
    shared = options.shared_budget
    has_money_cap = bool(settings.limits.max_cost or ledger.cap or (shared and shared.is_capped))
    models = resolve_models(settings, mode, has_money_cap=has_money_cap)
    return TurnRequest(
        root=root,
        commit=commit,
        branch=branch,
        session_id=options.session_id,
        config=config,
        mode=mode,
        objective=_objective(options, mode, session, prompt),
        requirements=_requirements(reader, options, config, mode),
        models=models if options.gives("model.name") else _as_escalated(models, session),
        prompt=prompt,
        images=images,
        initial_events=events,
        config_file=options.overrides.config_file,
        started=started,
        attempts=attempts,
        shared_budget=shared,
    )


def _read_prompt(
    reader: InputReader, session: Session | None, options: RunOptions
) -> tuple[str, tuple[Image, ...]]:
    has_task = bool(session and session.conversation.messages) or options.plan_file is not None
    if session and not has_task and options.prompt is None and options.prompt_file is None:
        raise AgentError(ExitReason.USAGE, "the session ended before it had a task, so it needs a prompt")
    return reader.read_prompt(options.prompt, options.prompt_file, options.attachments, required=not has_task)


def _plan_events(
    reader: InputReader, plan: Plan, options: RunOptions, config: Config, prompt: str
) -> list[Event]:
    replacement = None
    if options.plan_file is not None:
        replacement = approval.user_plan(reader.read_text(options.plan_file))
    review = config.settings.review
    if options.gives("review.max_rounds") and not review.enabled:
        raise AgentError(ExitReason.USAGE, "--max-rounds is for a review", ["add --review"])
    mode = mode_named(config.settings.mode)
    return approval.decision_events(options.decision, plan, replacement, mode, review, prompt)


def _allowed_attempts(
    options: RunOptions, settings: Settings, mode: Mode, session: Session | None, prompt: str
) -> int:
    """Return the most attempts that the run may make, or 0 if this turn is no attempt."""
    state = session.attempts if session else AttemptState()
    if session and state.set_aside and (prompt or mode.read_only):
        cause = "the run was stopped between two attempts, and must go on before it is given anything new"
        raise AgentError(ExitReason.USAGE, cause, [f"agent resume {session.id}"])
    allowed = settings.attempts.count + len(settings.attempts.escalate)
    has_more = allowed > state.made and not state.has_completed
    is_asked_for = options.gives("attempts.count") or options.gives("attempts.escalate")
    if has_more and mode.only_answers and is_asked_for:
        raise no_judge(f"--mode {mode.name} runs none")
    if mode.read_only or state.has_completed:
        return 0
    if has_more and options.no_verify:
        raise no_judge("--no-verify leaves it out")
    is_under_way = state.result or (state.others and not state.is_concluded)
    return max(allowed, state.made) if has_more or is_under_way else 0


def no_judge(why: str) -> AgentError:
    """Return the error for a run with several attempts and no check."""
    cause = f"more than one attempt needs a check to judge them, and {why}"
    return AgentError(ExitReason.USAGE, cause, ["name one with --verify, or make only one attempt"])


def _as_escalated(models: TurnModels, session: Session | None) -> TurnModels:
    """Return the models with the one that the session has escalated to, if it has, as the main one."""
    if session and session.history.turn and session.attempts.number > 1:
        for model in models.escalations.values():
            if model.name == session.history.turn.model:
                return replace(models, main=model)
    return models


def _commit_target(options: RunOptions, mode: Mode, session: Session | None) -> tuple[bool, str | None]:
    """Return whether to commit, and to which new branch. Unless a flag says, that is as in the last turn."""
    if options.commit or options.branch:
        if mode.only_answers:
            raise AgentError(ExitReason.USAGE, f"--mode {mode.name} changes nothing, so it makes no commit")
        return True, options.branch
    # An export is untrusted, so it may not move the user's branches.
    if session and session.history.turn and not session.history.imported:
        return session.history.turn.commit, session.history.turn.branch
    return False, None


def _cap_change(ledger: Ledger, cap: Decimal | None, by: str | None) -> CostCapEvent | None:
    """Return the event for a money cap that differs from the session's. Raising the cap needs a name."""
    if cap is None or cap == ledger.cap:
        return None
    if ledger.cap is None or cap < ledger.cap:
        return CostCapEvent(cap, ledger.cap, by, lifts_stop=False)
    if not by:
        change = f"from {format_usd(ledger.cap)} to {format_usd(cap)}"
        cause = f"raising the session's money cap {change} needs --by NAME"
        raise AgentError(ExitReason.USAGE, cause, ["add --by with the name of whoever allows it"])
    return CostCapEvent(cap, ledger.cap, by, lifts_stop=ledger.stopped_at_cap)


def resolve_models(settings: Settings, mode: Mode, *, has_money_cap: bool) -> TurnModels:
    """Return the turn's models without connecting to any. Raise if one of them cannot be used."""
    main = ModelHandle(resolve_model(settings.model, os.environ, None, settings.providers), settings.model)
    _require_price(main, has_money_cap)
    require_runnable(main.config)
    if settings.model.fallback is not None:
        main.fallback = _other_model(settings.model.fallback, main.config, settings)
        _require_price(main.fallback, has_money_cap)
    reviewer = main
    name = settings.review.model
    if settings.review.enabled and mode.ends_with_plan and name is not None and name != main.name:
        reviewer = _other_model(name, main.config, settings)
        _require_price(reviewer, has_money_cap)
    escalations = {}
    for number, stronger in enumerate(settings.attempts.escalate, settings.attempts.count + 1):
        model = escalations[number] = _other_model(stronger, main.config, settings)
        model.fallback = main.fallback
        _require_price(model, has_money_cap)
        require_runnable(model.config)
    return TurnModels(main, reviewer, main, escalations)


def _other_model(name: str, main: ModelConfig, settings: Settings) -> ModelHandle:
    """Return a model other than the main one, without those settings that describe only the main model."""
    config = resolve_model(settings.model, os.environ, name, settings.providers)
    model_settings = settings.model.model_copy(
        update={"context_window": None, "max_output_tokens": None, "price": PriceSettings()}
    )
    # The user's prices are the main model's. They apply to another only if it is unlisted and on that server.
    may_share_prices = config.provider == main.provider and settings.model.price != model_settings.price
    if may_share_prices and PriceList(config, model_settings).cost(Usage()) is None:
        model_settings = model_settings.model_copy(update={"price": settings.model.price})
    return ModelHandle(config, model_settings)


def _require_price(model: ModelHandle, has_money_cap: bool) -> None:
    if has_money_cap and model.prices.cost(Usage()) is None:
        raise AgentError(
            ExitReason.CONFIG,
            f"there is a money cap, but the price of {model.name} is not known",
            [
                "give it in USD per million tokens: --set model.price.input=N --set model.price.output=N",
                "or cap tokens instead, with --max-tokens",
            ],
        )


def _objective(options: RunOptions, mode: Mode, session: Session | None, prompt: str) -> str | None:
    if not mode.has_objective:
        if options.objective:
            raise AgentError(ExitReason.USAGE, "--objective is for a goal", ["add --mode goal"])
        return None
    if options.decision.approve:
        return options.objective or "Carry out the approved plan."
    if session and not (options.objective or prompt or session.goal.objective):
        raise AgentError(ExitReason.USAGE, "the session has no objective yet", ["give one with --objective"])
    return options.objective


def _requirements(reader: InputReader, options: RunOptions, config: Config, mode: Mode) -> Requirements:
    names_check = options.gives("tests.command")
    if mode.only_answers and (options.expected_files or options.require_changes):
        cause = f"--mode {mode.name} changes nothing, so no change or file can be demanded"
        raise AgentError(ExitReason.USAGE, cause)
    if mode.only_answers and names_check and config.origins["mode"].by_project:
        cause = (
            f"the project's config sets mode = {mode.name}, which never runs the check that --verify names"
        )
        raise AgentError(
            ExitReason.CONFIG, cause, [f"say which is meant, with --mode act or --mode {mode.name}"]
        )
    tests = config.settings.tests
    if options.no_verify and options.gives("tests.require"):
        raise AgentError(ExitReason.USAGE, "--require needs the check, which --no-verify leaves out")
    evidence = None if options.no_verify else tests.require
    if config.settings.attempts.escalate and not (evidence or options.no_verify):
        # A cheap model saves nothing if the judge lets its wrong work through.
        evidence = "proved"
    if evidence == "proved" and not tests.compare:
        cause = "the evidence must be `proved`, and with tests.compare off no proof is looked for"
        raise AgentError(ExitReason.CONFIG, cause, ["pass --set tests.compare=true, or --require passed"])
    return Requirements(
        evidence=evidence,
        may_edit=tests.may_edit,
        checks=tests.command,
        check_source="--verify" if names_check else "tests.command",
        no_verify=options.no_verify,
        require_changes=options.require_changes,
        expected_files=tuple(options.expected_files),
        output_schema=_output_schema(reader, options),
    )


def _output_schema(reader: InputReader, options: RunOptions) -> object:
    source = options.output_schema
    if source is None:
        return None
    from latchwork.agent.output_schema import load_schema

    flag = f"--output-schema {source}" if isinstance(source, str) else "the output schema"
    try:
        return load_schema(reader.read_text(source) if isinstance(source, str) else json.dumps(dict(source)))
    except (ValueError, TypeError) as error:
        raise AgentError(ExitReason.USAGE, f"{flag} cannot be used: {error}") from None
