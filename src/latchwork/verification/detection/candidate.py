"""What each finder yields."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """A command that runs some of the project's tests. It is run from `folder`."""

    folder: str
    command: str
    source: str  # This is the file that it was read from, relative to the project's root.
    languages: frozenset[str]  # It is empty if the command does not show what it tests.
    # The project does not name this command, so a make target that runs the same tests is preferred.
    is_inferred: bool = False
    # These are the commands of a make target or a script that only starts other runners.
    recipe: str | None = None
    # A tool that may not be installed, and a shell line that succeeds if it is.
    probe: tuple[str, str] | None = None
