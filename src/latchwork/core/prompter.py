"""The interface through which a run asks the user a question."""

from typing import Protocol


class Prompter(Protocol):
    """Asks the person at the terminal. A run without a terminal has no prompter."""

    async def ask(self, heading: str, detail: str, question: str) -> str | None:
        """Show the question and return the line typed in reply, or None if the input was closed."""
