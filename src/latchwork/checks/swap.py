"""Puts other versions of some files in the workspace for a while, and always takes them out again."""

from pathlib import Path


async def recover(root: Path, store: Path) -> str | None:
    """Undo a swap that a killed run left. Returns a sentence for the user if it put anything back."""
    return None
