"""What the plan's owner decides, by flags or at the terminal."""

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


@dataclass(frozen=True)
class Answer:
    """At the terminal, as the flags and the prompt of the `agent resume` that would say the same."""

    flags: dict[str, object]
    prompt: str | None = None


def mode_wanted(values: options.Values, plan: Plan) -> str | None:
    """The mode that the flags about a plan imply, or else the one that was named."""
    named: str | None = values["mode"]
    if values.get("approve") and values.get("reject"):
        raise AgentError(Ending.USAGE, "--approve and --reject cannot be used together")
    if values.get("approve"):
        if (named or "").lower() in _READ_ONLY:
            raise AgentError(Ending.USAGE, f"--approve carries the plan out, which --mode {named} cannot")
        return named or "act"
    if values.get("reject") or values["plan_file"] is not None:
        if (named or "plan").lower() != "plan":
            raise AgentError(Ending.USAGE, f"--plan-file and --reject are for plan mode, not --mode {named}")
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
    while True:
        typed = await prompter.ask(heading, detail, "Approve? [y]es, [n]o, [l]ater, or type your feedback:")
        match "later" if typed is None else typed.lower():
            case "y" | "yes" | "approve":
                return Answer({"approve": True})
            case "n" | "no":
                return Answer({"reject": True})
            case "l" | "later":
                return None
            case "" | "-":
                heading = detail = ""
            case _:
                return Answer({"reject": True}, typed)
