import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from latchwork.config.layers import Config
from latchwork.config.sources import Layer
from latchwork.events import Demands, Event
from latchwork.messages import Image
from latchwork.prompter import Prompter
from latchwork.run.models import Models


@dataclass(frozen=True)
class Order:
    """What the user asked of this turn."""

    root: Path
    config: Config
    models: Models
    prompt: str
    demands: Demands
    started: float  # by the monotonic clock
    config_file: Path | None = None
    images: tuple[Image, ...] = ()
    objective: str | None = None
    opening: Sequence[Event] = ()  # the user's decisions, journalled at the turn's start
    prompter: Prompter | None = None

    @property
    def forgotten_flags(self) -> str:
        """What a resume must be given again: --no-verify, and the file that secrets came from."""
        flags = " --no-verify" if self.demands.no_verify else ""
        has_secrets = (
            self.config.origins["model.api_key"].layer in (Layer.CONFIG, Layer.PROFILE)
            or self.config.settings.mcp
        )
        return flags + (
            f" --config {shlex.quote(str(self.config_file))}" if self.config_file and has_secrets else ""
        )
