"""A one-shot coding agent whose exit code you can trust.

    result = latchwork.run("Fix the failing test", timeout="15m")
    result.raise_for_status()

Only the names in `__all__` are public. They are loaded on first use, so that the command starts fast.
"""

from importlib import import_module

# Type checkers take this name as true. Importing it from `typing` would slow `agent --version`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from latchwork import events
    from latchwork.api import resume, resume_async, run, run_async
    from latchwork.core.errors import AgentError
    from latchwork.core.events import Event
    from latchwork.core.result import Result

__version__ = "0.2.0"
__all__ = ["AgentError", "Event", "Result", "events", "resume", "resume_async", "run", "run_async"]

_MODULES = {"AgentError": "core.errors", "Event": "core.events", "Result": "core.result"}

if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name == "events":
            return import_module("latchwork.events")
        if name in __all__:
            return getattr(import_module(f"latchwork.{_MODULES.get(name, 'api')}"), name)
        raise AttributeError(f"module 'latchwork' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
