from dataclasses import dataclass
from pathlib import Path

from latchwork.config.layers import Config
from latchwork.events import Demands
from latchwork.prompter import Prompter
from latchwork.providers.choose import Choice


@dataclass(frozen=True)
class Order:
    """What the user asked of this turn."""

    root: Path
    config: Config
    choice: Choice
    prompt: str
    demands: Demands
    started: float  # by the monotonic clock
    config_file: Path | None = None
    prompter: Prompter | None = None
