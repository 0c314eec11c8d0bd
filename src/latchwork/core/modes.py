"""What each mode allows and how its turn ends. Code asks these fields, and never tests a mode's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mode:
    """The rules that a turn runs under."""

    name: str
    # The tools that write are denied, the sandbox is read-only, and no check is run.
    read_only: bool = False
    # With --ask, a call that no rule allows is put to the person at the terminal.
    may_ask: bool = True
    # The turn works towards the session's objective, and only `finish` ends it.
    has_objective: bool = False
    # The turn ends with `propose_plan`, and not with a claim to be done.
    ends_with_plan: bool = False
    # What the model is told at the start of each turn.
    reminder: str | None = None
    # If this is set, a reply without a tool call does not end the turn, and the model is told this.
    continue_prompt: str | None = None

    @property
    def only_answers(self) -> bool:
        """Return whether a successful turn is only an answer, which says nothing about the work."""
        return self.read_only and not self.ends_with_plan

    @property
    def is_default(self) -> bool:
        return self == ACT


GOAL_AUDIT = (
    "Before you finish as complete, hold each part of the objective against evidence that you have seen"
    " (a test, a command's output, a file), and give that evidence, part by part, in the summary"
    " (or beside it, if the summary must be JSON)."
)

ACT = Mode("act")
GOAL = Mode(
    "goal",
    may_ask=False,
    has_objective=True,
    continue_prompt=f"Only finish ends a goal. Go on towards the objective with a tool call. {GOAL_AUDIT}",
)
PLAN = Mode(
    "plan",
    read_only=True,
    ends_with_plan=True,
    reminder=(
        "Plan mode: nothing can be changed yet. Look at what you need, then call propose_plan with the"
        " steps, the files that they touch, and how the result will be tested."
    ),
    continue_prompt=(
        "Plan mode ends only through propose_plan. Go on looking, or call it with your whole plan."
    ),
)
DISCUSS = Mode(
    "discuss",
    read_only=True,
    reminder="Discuss mode: nothing can be changed. Look at what you need, and answer the user.",
)

_MODES = {mode.name: mode for mode in (ACT, GOAL, PLAN, DISCUSS)}


def mode_named(name: str) -> Mode:
    """Return the mode of this name, in any letter case. An unknown name has the rules of `act`."""
    return _MODES.get(name.lower()) or Mode(name)
