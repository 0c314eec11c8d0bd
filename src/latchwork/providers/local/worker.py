"""The engine process's main: load one model, then answer requests from stdin until killed."""

import json
import os
import signal
import sys
from typing import Any

from latchwork.errors import AgentError
from latchwork.providers.local.engine import Engine
from latchwork.providers.local.weights import find_weights


def main(lifeline: int, keep: bool, source: str) -> None:
    _die_with_parent(lifeline)
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the engine logs to stdout too

    def emit(event: dict[str, Any]) -> None:
        events.write(json.dumps(event) + "\n")

    def progress(label: str, done: int | None = None, total: int | None = None) -> None:
        emit({"type": "progress", "label": label, "done": done, "total": total})

    try:
        engine = Engine(source, find_weights(source, progress), progress, keep)
    except AgentError as error:
        emit(_describe(error))
        return
    emit({"type": "ready", "window": engine.window, "template": engine.template})
    for line in sys.stdin:
        try:
            for event in engine.generate(**json.loads(line)):
                emit(event)
        except AgentError as error:
            emit(_describe(error))


def _describe(error: AgentError) -> dict[str, Any]:
    return {**vars(error), "type": "error", "ending": error.ending.name}


def _die_with_parent(lifeline: int) -> None:
    """Watch from a process, since a thread cannot run while the engine holds the interpreter's lock."""
    if os.fork() == 0:
        os.closerange(0, 3)  # or the parent would not see the engine's pipes close when it crashes
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2] == "keep", sys.argv[3])
