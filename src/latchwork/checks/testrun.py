"""What one run of a test command showed."""

from dataclasses import dataclass, field

from latchwork.events import State


@dataclass(frozen=True)
class TestRun:
    __test__ = False  # not a test, whatever pytest makes of the name

    command: str
    # "unknown": the command hid its runner's exit status and report, so it is evidence of nothing.
    # "unavailable": the command or its runner is not installed, so nothing ran.
    state: State
    exit_code: int | None
    text: str  # for the model: failures first, bounded
    reason: str = ""  # why it is not green, in a few words: "2 failed", "ran no test", "timed out"
    runner: str | None = None
    failures: tuple[str, ...] = ()
    passes: frozenset[str] = field(default_factory=frozenset)  # empty where the runner names none
    skips: frozenset[str] = field(default_factory=frozenset)
    passed_count: int | None = None
    duration: float = 0.0
    output: str = ""  # what the command printed, head and tail
    unloaded: frozenset[str] = field(default_factory=frozenset)  # failures that are whole files or packages
    explained: bool = False  # every runner got to its end, and named a failure if it reported one
    forgiven: bool = False  # red, but only with known failures

    @property
    def acceptable(self) -> bool:
        return self.state == "green" or self.forgiven
