"""How a turn begins: what the last one left is cleared up, and the model is told what is new."""

from functools import partial
from pathlib import Path

from latchwork.agent import prompt
from latchwork.agent.dispatcher import answer_the_rest
from latchwork.agent.modes import DiscussMode, GoalMode, Mode
from latchwork.checks.demands import fix_demands
from latchwork.checks.swap import recover
from latchwork.errors import Ending
from latchwork.events import (
    ChildEnded,
    Demands,
    Instructed,
    Notice,
    PlanProposed,
    Reminded,
    TurnStarted,
)
from latchwork.run.order import Order
from latchwork.session.session import Session
from latchwork.session.store import Store, set_workspace
from latchwork.text import clean
from latchwork.workspace.processes import end_survivors
from latchwork.workspace.snapshots import Snapshots


def mode_for(order: Order, session: Session) -> Mode:
    match order.config.settings.mode:
        case "goal":
            return GoalMode(session, order.prompt, order.objective)
        case "plan":
            from latchwork.agent.planning import PlanMode

            # Beside a plan of the user's own, the prompt says what it is for, and asks for no new one.
            wrote_plan = any(isinstance(event, PlanProposed) for event in order.opening)
            return PlanMode(session, has_instruction=bool(order.prompt) and not wrote_plan)
        case "discuss":
            return DiscussMode(session)
    return Mode(session)


async def clear_up(root: Path, session: Session, store: Store) -> None:
    history = session.history
    # An export of a run that is still alive has no result either.
    was_killed = history.turn and history.result is None and not history.imported
    if was_killed and (ended := end_survivors(session.id)):
        session.emit(Notice(f"the last turn was killed; {ended} of its processes lived on, and were ended"))
    if history.workspace != clean(str(root)):
        await Snapshots(root, store.snapshots, session.id).take_over(Path(history.workspace))
        set_workspace(session.folder, root)
    if put_back := await recover(root, store.snapshots):
        session.emit(Notice(put_back))
    for agent, conversation in list(session.conversations.items()):
        answer_the_rest(conversation, "the run was killed", partial(session.emit, agent=agent))
        if agent:
            session.emit(ChildEnded(Ending.INTERRUPTED.code, "the run was killed", ""), agent)


async def begin(order: Order, session: Session, mode: Mode, skills: str) -> Demands:
    """Journal the turn's start, the user's decisions and the instruction."""
    earlier, model = session.history.turn, order.models.main.name
    demands = fix_demands(order.root, order.demands, earlier.demands if earlier else None)
    context = prompt.describe_demands(demands, read_only=mode.read_only) if mode.ends_by_claim else ""
    if not session.conversation.messages:
        context = await prompt.opening_context(order.root, skills, context, session.emit)
    elif earlier and (earlier.demands, earlier.mode) == (demands, mode.name):
        context = ""

    number, config = earlier.number + 1 if earlier else 1, order.config.remembered(model)
    session.emit(TurnStarted(session.id, number, str(order.root), model, mode.name, demands, config))
    for event in order.opening:
        session.emit(event)
    about_plan = prompt.plan_news(order.opening, session.plan.briefing)
    words = order.prompt or _unspoken_instruction(session, about_plan)
    if words or context:
        session.emit(Instructed(words, context, order.images))
    mode.begin(earlier.mode if earlier else "")
    if about_plan:
        session.emit(Reminded(about_plan, topic="plan"))
    return demands


def _unspoken_instruction(session: Session, about_plan: str) -> str:
    if about_plan:
        return "" if session.conversation.messages else "It is in the plan below."
    return "" if session.plan.state in ("proposed", "rejected") else prompt.CARRY_ON
