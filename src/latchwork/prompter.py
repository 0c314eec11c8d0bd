from typing import Protocol


class Prompter(Protocol):
    """The one way in: the person at the terminal. Where there is none, there is no Prompter."""

    async def ask(self, heading: str, detail: str, question: str) -> str | None:
        """The line that they typed, or None if they closed the input."""
