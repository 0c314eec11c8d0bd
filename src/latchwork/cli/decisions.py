"""What the plan's owner decides, by flags or at the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass

from latchwork.cli import inputs, options
from latchwork.cli.prompter import person_is_there
from latchwork.config.settings import Settings
from latchwork.errors import AgentError, Ending
from latchwork.events import Event, PlanDecided, PlanProposed
from latchwork.paths import user_name
from latchwork.prompter import Prompter
from latchwork.session.plan import Plan, plan_hash
from latchwork.tools.propose_plan import MAX_PLAN_CHARACTERS

_READ_ONLY = ("plan", "discuss")
_FOR_PLAN_MODE = ("reject", "plan_file", "review_model", "review", "accept", "defer_review")


@dataclass(frozen=True)
class Answer:
    """At the terminal, as the flags and the prompt of the `agent resume` that would say the same."""

    flags: dict[str, object]
    prompt: str | None = None


def mode_wanted(values: options.Values) -> str | None:
    """The mode that the flags about a plan imply, or else the one that was named."""
    named: str | None = values["mode"]
    if values.get("approve") and values.get("reject"):
        raise AgentError(Ending.USAGE, "--approve and --reject cannot be used together")
    if values.get("reject") and values.get("defer_review"):
        raise AgentError(Ending.USAGE, "--reject and --defer-review cannot be used together")
    if values.get("approve"):
        if (named or "").lower() in _READ_ONLY:
            raise AgentError(Ending.USAGE, f"--approve carries the plan out, which --mode {named} cannot")
        return named or "act"
    for name in _FOR_PLAN_MODE:
        if values.get(name) or values.get(name) == "":
            if (named or "plan").lower() != "plan":
                raise AgentError(
                    Ending.USAGE, f"--{name.replace('_', '-')} is for plan mode, not --mode {named}"
                )
            return "plan"
    return named


def plan_events(values: options.Values, plan: Plan, settings: Settings, prompt: str) -> list[Event]:
    """What this command does to the plan, to be journalled at the turn's start."""
    events: list[Event] = []
    mode = settings.mode
    waiting = plan.hash if plan.state == "proposed" else None
    if values["plan_file"] is not None:
        text = inputs.read_text(values["plan_file"]).strip()
        if not 0 < len(text) <= MAX_PLAN_CHARACTERS:
            raise AgentError(Ending.USAGE, f"--plan-file must hold 1 to {MAX_PLAN_CHARACTERS:,} characters")
        waiting = plan_hash(text)
        events.append(PlanProposed(text, waiting, "user"))
    if values["max_rounds"] is not None and not settings.review.enabled:
        raise AgentError(Ending.USAGE, "--max-rounds is for a review", ["add --review"])
    events += _about_review(values, plan, events, settings, prompt, waiting)
    if is_held(events):
        return events
    if values.get("approve") or values.get("reject"):
        if waiting is None:
            raise AgentError(Ending.USAGE, "no plan is waiting for a decision in this session")
        by = decider(values)
        events.append(
            PlanDecided(waiting, "approved" if values["approve"] else "revise" if prompt else "rejected", by)
        )
    elif waiting and mode not in _READ_ONLY:
        raise AgentError(
            Ending.USAGE,
            f"a plan is waiting, so --mode {mode} needs a decision",
            ["add --approve, or --reject it first"],
        )
    return events


def is_held(events: Sequence[Event]) -> bool:
    """Whether the review keeps this command's approval from taking effect."""
    return any(event.type == "review_hold" for event in events)


def _about_review(
    values: options.Values,
    plan: Plan,
    before: list[Event],
    settings: Settings,
    prompt: str,
    waiting: str | None,
) -> list[Event]:
    # Once a review has begun, switching it off does not take its items away.
    must_pass = values.get("approve") and waiting and (settings.review.enabled or plan.review_is_live)
    if not (must_pass or values.get("accept") or values.get("defer_review")):
        return []
    if not (plan.review_is_live or (waiting and settings.review.enabled)):
        raise AgentError(Ending.USAGE, "no plan is under review, so no phase is open and there is no item")
    from latchwork.cli.review_decisions import review_events

    return review_events(values, plan, before, settings.review, prompt, decider(values))


def decider(values: options.Values) -> str:
    if by := options.text_of(values, "by"):
        return by
    if not person_is_there():
        raise AgentError(
            Ending.USAGE,
            "with no terminal, a decision needs --by NAME",
            ["add --by with the name of whoever decides"],
        )
    return user_name()


async def ask_owner(prompter: Prompter, plan: Plan) -> Answer | None:
    """None leaves the plan waiting."""
    heading, detail = "The plan:", plan.text
    if plan.review:
        from latchwork.agent.review.owner import summary

        if plan.review.open_phase:
            return None
        detail += f"\n\n--- Its review ---\n{summary(plan.review)}"
    while True:
        typed = await prompter.ask(heading, detail, "Approve? [y]es, [n]o, [l]ater, or type your feedback:")
        match "later" if typed is None else typed.lower():
            case "y" | "yes" | "approve":
                if (accepted := await _accepted_items(prompter, plan)) is not None:
                    return Answer({"approve": True, "accept": accepted})
                heading, detail = "Approval needs every item accepted. Feedback has the plan revised.", ""
            case "n" | "no":
                return Answer({"reject": True})
            case "l" | "later":
                return None
            case "" | "-":
                heading = detail = ""
            case _:
                return Answer({"reject": True}, typed)


async def _accepted_items(prompter: Prompter, plan: Plan) -> list[str] | None:
    if plan.review is None:
        return []
    from latchwork.cli.review_decisions import ask_about_items

    return await ask_about_items(prompter, plan.review)
