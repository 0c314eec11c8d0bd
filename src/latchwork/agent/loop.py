"""The loop: ask the model, answer its calls, and let each guard have its say."""

from collections.abc import Sequence

from latchwork.agent.dispatcher import Dispatcher
from latchwork.agent.guards import Done, Guard, Remind
from latchwork.agent.requester import Requester
from latchwork.events import Emit, Reminded


async def run_loop(requester: Requester, dispatcher: Dispatcher, guards: Sequence[Guard], emit: Emit) -> None:
    """Returns only once a claim to be done has been accepted. Every other ending is raised."""
    while True:
        reply = await requester.ask()
        step = await dispatcher.answer(reply, over_cap=requester.over_cap)
        if step.ended:
            return
        for guard in guards:
            match await guard.review(step):
                case Done():
                    return
                case Remind(text):
                    emit(Reminded(text))
