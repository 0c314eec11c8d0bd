"""All that the core has to say. An event is journalled, folded into state, and then shown."""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, Literal, dataclass_transform

from latchwork.messages import Image, Reply, ToolResult, Usage

EVENT_TYPES: dict[str, type["Event"]] = {}


@dataclass_transform(field_specifiers=(field,))
class Event:
    """Each subclass is a dataclass. They share these two methods, as generating them slows the start."""

    type: ClassVar[str]
    agent = ""  # the id of the subagent or reviewer that it is about; set when it is recorded

    def __init_subclass__(cls, name: str = "") -> None:
        """An event with no name is only for the live display: it is neither journalled nor listed."""
        dataclass(cls, eq=False, repr=False)
        cls.type = name
        if name:
            EVENT_TYPES[name] = cls

    def __eq__(self, other: object) -> bool:
        return self.__class__ is other.__class__ and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({vars(self)})"


Emit = Callable[[Event], object]


class SessionStarted(Event, name="session"):
    """The journal's first record."""

    format: int
    session: str
    workspace: str
    version: str


@dataclass
class Demands:
    """What the user asks of the finished work."""

    checks: tuple[str, ...] = ()
    check_source: str = ""  # the flag, setting or project file that the check came from
    check_detected: bool = False
    no_verify: bool = False
    require_changes: bool = False
    expected_files: tuple[str, ...] = ()
    output_schema: Any = None

    @property
    def checks_in_force(self) -> tuple[str, ...]:
        return () if self.no_verify else self.checks


class TurnStarted(Event, name="turn"):
    """A turn begins, with everything that is fixed for it."""

    session: str
    number: int
    workspace: str
    model: str
    mode: str
    demands: Demands
    config: dict[str, Any]


class Briefed(Event, name="briefing"):
    """The system prompt and the tools, whenever they change. Providers tie their thinking to them."""

    system: str
    tools: tuple[str, ...]
    digest: str


class Instructed(Event, name="instruction"):
    """The user's words, and what we tell the model along with them."""

    text: str
    context: str = ""
    images: tuple[Image, ...] = ()


class Reminded(Event, name="reminder"):
    """Our own words to the model. The latest on each topic is kept through compaction."""

    text: str
    topic: str = ""


GoalState = Literal["active", "paused", "blocked", "complete"]


class GoalChanged(Event, name="goal"):
    """The goal's state. The objective is given only when it is set or replaced."""

    state: GoalState
    objective: str = ""
    detail: str = ""


class PlanProposed(Event, name="plan"):
    """A plan, or a revision that takes the place of the one before."""

    text: str
    hash: str
    author: Literal["model", "user"]


class PlanDecided(Event, name="decision"):
    """The owner's word on the plan with this hash."""

    hash: str
    decision: Literal["approved", "revise", "rejected"]
    by: str


ChildKind = Literal["subagent", "job", "reviewer"]


class ChildStarted(Event, name="child"):
    """A child begins. This and all its further events carry its id as `agent`."""

    kind: ChildKind
    parent: str
    task: str
    model: str


class ChildEnded(Event, name="child_end"):
    """A child is done or, if there is a code, was stopped."""

    code: str | None
    cause: str
    text: str


class Compacted(Event, name="compaction"):
    """The first `upto` messages are cut to `keep` characters each, or give way to a summary."""

    how: Literal["stub", "summary"]
    upto: int
    tokens_before: int
    keep: int = 0
    summary: str = ""


class CapChanged(Event, name="cap"):
    """The session's money cap is set, lowered or raised."""

    max_cost: Decimal
    previous: Decimal | None
    by: str | None
    lifts_stop: bool


class FellBack(Event, name="fallback"):
    """The fallback model takes over for the rest of the turn."""

    model: str
    fallback: str
    code: str
    cause: str


class Imported(Event, name="import"):
    """The records before this one came from an exported folder, and are a stranger's word."""

    source: str
    workspace: str


class SnapshotTaken(Event, name="snapshot"):
    """The workspace at a turn's start or end, and the tree that changes are reckoned from."""

    moment: Literal["start", "end"]
    tree: str
    baseline: str


class Reserved(Event, name="reserve"):
    """A request is about to be sent, and may use this much."""

    request: int
    model: str
    tokens: int
    cost_usd: Decimal | None


class Settled(Event, name="settle"):
    """What a request used. If its reply was lost, its cost is unknown; if refused, it is released."""

    request: int
    outcome: Literal["settled", "unknown", "released"]
    usage: Usage
    cost_usd: Decimal | None


class Retrying(Event, name="retry"):
    """A request failed and will be sent again."""

    attempt: int
    max_attempts: int
    wait_s: float
    code: str
    cause: str


class Replied(Event, name="reply"):
    """One whole reply of the model."""

    iteration: int
    model: str
    reply: Reply


class ThinkingDropped(Event, name="thinking_dropped"):
    """The provider no longer takes the thinking of earlier replies, so it is not sent again."""


class CallStarted(Event, name="call"):
    """A tool call is taken up."""

    id: str
    name: str
    arguments: str


class CallAnswered(Event, name="tool_result"):
    """What the model is told of its call."""

    result: ToolResult
    diff: str = ""


class Claimed(Event, name="claim"):
    """The model wants to end the turn."""

    status: Literal["complete", "answered", "blocked"]
    summary: str
    blocker: str = ""
    typed: bool = False  # the summary is JSON that fits the output schema


State = Literal["green", "red", "unknown", "unavailable"]
By = Literal["model", "verdict", "baseline", "originals"]


class Checked(Event, name="check"):
    """One run of tests, by the model or for the verdict."""

    command: str
    by: By
    state: State
    reason: str
    failures: tuple[str, ...]
    passed_count: int | None
    duration_s: float


class CheckWrote(Event, name="check_wrote"):
    """Files, such as reports, that only the check or a hook has changed. They are no sign of work."""

    paths: tuple[str, ...]


class KnownFailures(Event, name="known_failures"):
    """The tests that failed before the work began, which are forgiven."""

    by_command: dict[str, tuple[str, ...]]


class Denied(Event, name="denied"):
    """A call was refused by a rule, by the person at the terminal, or for want of one."""

    tool: str
    subject: str
    reason: str


class HookRan(Event, name="hook"):
    """One of the user's hooks. It has no exit status if it timed out."""

    point: str
    command: str
    exit_code: int | None
    duration_s: float


class Undone(Event, name="undo"):
    """The user took the session's changes back."""

    tree: str
    saved: str | None
    paths: tuple[str, ...]


class Notice(Event, name="notice"):
    """Something that the user should know."""

    text: str


class Streamed(Event):
    fragment: str
    reasoning: bool = False


class Progress(Event):
    label: str
    done: int | None = None
    total: int | None = None


@dataclass
class UsageTotal:
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    total_tokens: int = 0
    estimated: bool = False
    cost_usd: float | None = None


@dataclass
class CheckResult:
    command: str
    passed: bool
    failures: tuple[str, ...]


@dataclass
class Failure:
    title: str
    cause: str
    next_steps: tuple[str, ...]
    meta: dict[str, Any]


class Result(Event, name="result"):
    """How the command ended."""

    version: int = 1
    status: Literal["completed", "failed", "incomplete", "pending", "cancelled", "error"] = "completed"
    code: str | None = None
    exit_code: int = 0
    session: str | None = None
    model: str | None = None  # the fallback, if it took over
    answer: str = ""
    iterations: int = 0
    duration_s: float = 0.0
    usage: UsageTotal = field(default_factory=UsageTotal)
    usage_by_model: dict[str, UsageTotal] = field(default_factory=dict)
    verified: bool = False
    checks: tuple[CheckResult, ...] = ()
    changed_files: tuple[str, ...] = ()
    edited_tests: tuple[str, ...] = ()
    known_failures: tuple[str, ...] = ()
    denied_calls: tuple[Denied, ...] = ()
    error: Failure | None = None
