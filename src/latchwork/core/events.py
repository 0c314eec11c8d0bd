"""The events: everything that a run reports.

Each event is masked, written to the journal, applied to the session's state, and then shown.
The names of the fields are the journal's format, so they must not change.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, ClassVar, Literal

from latchwork.core.messages import Image, Reply, ToolResult, Usage

# The value of `Event.agent` for the main agent. Its records have no `agent` key.
MAIN_AGENT = ""
# The `ReminderEvent.topic` of the reminder that gives the model its plan.
PLAN_TOPIC = "plan"


@dataclass(frozen=True)
class Event:
    """The base class of everything that a run reports.

    Attributes:
        type: The event's name in `--jsonl` output and in the journal.
        is_journalled: False for the events that only serve a live display.
        agent: The id of the subagent or reviewer that the event is about. It is empty for the main agent.
    """

    type: ClassVar[str]
    is_journalled: ClassVar[bool] = True
    agent: str = field(default=MAIN_AGENT, kw_only=True)


Emit = Callable[[Event], object]


@dataclass(frozen=True)
class SessionStartEvent(Event):
    """A session was created. This is the first record of every journal.

    Attributes:
        format: The version of the journal's format.
        session: The session's id.
        version: The version of latchwork that created the session.
    """

    type = "session"
    format: int
    session: str
    workspace: str
    version: str


@dataclass(frozen=True)
class Suite:
    """A test suite that was detected. Its paths and its shell lines are relative to the workspace.

    Attributes:
        source: The file that the command follows from.
        folder: The folder that the command changes to.
        languages: The languages that it tests. There are none if the command does not show them.
        tool: Something that it needs and that may not be installed, if there is such a thing.
        probe: A shell line that succeeds if `tool` is installed.
    """

    command: str
    source: str
    folder: str = "."
    languages: tuple[str, ...] = ()
    tool: str = ""
    probe: str = ""


@dataclass(frozen=True)
class Requirements:
    """The conditions that the finished work must meet.

    Attributes:
        checks: The commands that must pass.
        check_source: The flag, setting or project file that the commands came from.
        check_detected: Whether the commands were detected from the project's files.
        no_verify: Whether the checks are skipped in this turn.
        require_changes: Whether the turn fails if no file changed.
        expected_files: The files that must exist at the end.
        output_schema: The JSON Schema that the answer must match, if there is one.
        suites: What is known about each of the commands, if they were detected.
        evidence: The weakest evidence that is accepted, if the user has named one.
        may_edit: Globs of the tests that the task may change.
    """

    checks: tuple[str, ...] = ()
    check_source: str = ""
    check_detected: bool = False
    no_verify: bool = False
    require_changes: bool = False
    expected_files: tuple[str, ...] = ()
    output_schema: Any = None
    suites: tuple[Suite, ...] = ()
    evidence: Literal["passed", "proved"] | None = None
    may_edit: tuple[str, ...] = ()

    @property
    def checks_in_force(self) -> tuple[str, ...]:
        """Return the commands that this turn will run as its check."""
        return () if self.no_verify else self.checks


@dataclass(frozen=True)
class TurnStartEvent(Event):
    """A turn started. A turn is one instruction from the user and the work that follows it.

    Attributes:
        number: The turn's number in the session, from 1.
        model: The main model, as PROVIDER/NAME.
        mode: One of act, goal, plan and discuss.
        demands: The conditions that the finished work must meet.
        config: The settings that are saved for a later resume.
        base_commit: The commit that was checked out when the session's changes began, if there was one.
        commit: Whether the changes are to be committed if the turn completes.
        branch: The branch that they go to, if that is not the current one.
        attempt: The attempt's place in the run, from 1.
        max_attempts: The most attempts that the run may make.
    """

    type = "turn"
    session: str
    number: int
    workspace: str
    model: str
    mode: str
    demands: Requirements
    config: dict[str, Any]
    base_commit: str | None = None
    commit: bool = False
    branch: str | None = None
    attempt: int = 1
    max_attempts: int = 1


@dataclass(frozen=True)
class SystemPromptEvent(Event):
    """The system prompt or the list of tools was set or changed.

    Attributes:
        tools: The names of the tools that the model is offered.
        digest: A hash of both. When it changes, earlier reasoning is no longer sent to the provider.
    """

    type = "briefing"
    system: str
    tools: tuple[str, ...]
    digest: str


@dataclass(frozen=True)
class UserPromptEvent(Event):
    """The user's prompt was added to the conversation.

    Attributes:
        context: Text that is sent ahead of the prompt, such as an overview of the project.
        images: The images that were attached.
    """

    type = "instruction"
    text: str
    context: str = ""
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class ReminderEvent(Event):
    """latchwork added a message of its own to the conversation, such as a check's failures.

    Attributes:
        topic: If this is not empty, compaction keeps the latest reminder with this topic.
    """

    type = "reminder"
    text: str
    topic: str = ""


@dataclass(frozen=True)
class FilesShownEvent(Event):
    """The model was shown files in the edit format `whole`.

    Attributes:
        text: The request's only message. It is not added to the conversation.
    """

    type = "files_shown"
    paths: tuple[str, ...]
    text: str


GoalState = Literal["active", "paused", "blocked", "complete"]


@dataclass(frozen=True)
class GoalEvent(Event):
    """The state of the session's goal changed.

    Attributes:
        objective: The new objective. It is empty unless the objective was just set or replaced.
        detail: The reason for the change, if there is one.
    """

    type = "goal"
    state: GoalState
    objective: str = ""
    detail: str = ""


@dataclass(frozen=True)
class PlanProposedEvent(Event):
    """A plan was proposed. It replaces any earlier plan.

    Attributes:
        hash: The SHA-256 of the text, by which decisions and reviews refer to the plan.
    """

    type = "plan"
    text: str
    hash: str
    author: Literal["model", "user"]


@dataclass(frozen=True)
class PlanDecisionEvent(Event):
    """The plan's owner approved it, rejected it, or asked for a revision.

    Attributes:
        hash: The hash of the plan that the decision applies to.
        by: The name of the person who decided.
    """

    type = "decision"
    hash: str
    decision: Literal["approved", "revise", "rejected"]
    by: str


SubagentKind = Literal["subagent", "job", "reviewer"]


@dataclass(frozen=True)
class SubagentStartEvent(Event):
    """A subagent, a background job or a reviewer started.

    This event and all later ones about it have its id in `agent`.

    Attributes:
        parent: The id of the agent that started it. It is empty for the main agent.
    """

    type = "child"
    kind: SubagentKind
    parent: str
    task: str
    model: str


@dataclass(frozen=True)
class SubagentEndEvent(Event):
    """A subagent, a background job or a reviewer finished or was stopped.

    Attributes:
        code: The `AGENT_E_*` code that stopped it, or None if it finished.
        cause: The reason why it was stopped.
        text: Its answer, or its last text if it was stopped.
    """

    type = "child_end"
    code: str | None
    cause: str
    text: str


@dataclass(frozen=True)
class CompactionEvent(Event):
    """The start of the conversation was shortened to fit the model's context window.

    Attributes:
        how: With "stub" each old message is truncated, and with "summary" a summary replaces them.
        upto: The number of messages affected, counted from the start.
        tokens_before: The estimated size of the conversation before it was shortened.
        keep: About how many characters each truncated message keeps.
    """

    type = "compaction"
    how: Literal["stub", "summary"]
    upto: int
    tokens_before: int
    keep: int = 0
    summary: str = ""


@dataclass(frozen=True)
class CostCapEvent(Event):
    """The session's money cap was set, lowered or raised.

    Attributes:
        max_cost: The new cap, in USD.
        previous: The cap before this change, or None if there was none.
        by: The name of the person who changed it. Raising a cap requires one.
        lifts_stop: Whether this change lets a session that had stopped at its cap continue.
    """

    type = "cap"
    max_cost: Decimal
    previous: Decimal | None
    by: str | None
    lifts_stop: bool


@dataclass(frozen=True)
class FallbackEvent(Event):
    """The main model failed, and the fallback model is used for the rest of the turn.

    Attributes:
        model: The model that failed.
        fallback: The model that replaces it.
        code: The failure's `AGENT_E_*` code.
    """

    type = "fallback"
    model: str
    fallback: str
    code: str
    cause: str


@dataclass(frozen=True)
class ImportEvent(Event):
    """The session was imported from an exported folder. All earlier records are untrusted.

    Attributes:
        source: The exported folder.
        workspace: The workspace that the session belongs to from here on.
    """

    type = "import"
    source: str
    workspace: str


@dataclass(frozen=True)
class SnapshotEvent(Event):
    """The workspace's files were recorded at the start or the end of a turn.

    With attempts or a commit, each wait for the model also lies between an end and a start. What changes
    between the two is the user's edit.

    Attributes:
        tree: The id of the git tree that contains the files.
        baseline: The id of the git tree that changes are measured from.
    """

    type = "snapshot"
    moment: Literal["start", "end"]
    tree: str
    baseline: str


@dataclass(frozen=True)
class BudgetReservedEvent(Event):
    """A request is about to be sent, and its tokens and cost were reserved against the caps.

    Attributes:
        request: The request's number in the session, from 1. Its `UsageEvent` has the same number.
        cost_usd: The amount reserved, or None if the model has no known price.
    """

    type = "reserve"
    request: int
    model: str
    tokens: int
    cost_usd: Decimal | None


@dataclass(frozen=True)
class UsageEvent(Event):
    """A request ended, and its reservation was replaced by what it used.

    Attributes:
        request: The request's number in the session.
        outcome: "settled" if the usage is known, "unknown" if the reply was lost and the reservation
            still counts against the cap, or "released" if the request was refused and cost nothing.
        cost_usd: The cost, or None if the model has no known price.
    """

    type = "settle"
    request: int
    outcome: Literal["settled", "unknown", "released"]
    usage: Usage
    cost_usd: Decimal | None


@dataclass(frozen=True)
class RetryEvent(Event):
    """A request failed and will be sent again.

    Attributes:
        attempt: The number of the attempt that failed, from 1.
        max_attempts: The most attempts, unless `give_up_at` is set.
        wait_s: The seconds until the next attempt.
        code: The failure's `AGENT_E_*` code.
        retry_at: When the next attempt is made, in seconds since 1970.
        give_up_at: Until when a rate limit or an overload is waited out, if time is the limit.
    """

    type = "retry"
    attempt: int
    max_attempts: int
    wait_s: float
    code: str
    cause: str
    retry_at: float | None = None
    give_up_at: float | None = None


@dataclass(frozen=True)
class ModelResponseEvent(Event):
    """The model's reply arrived in full.

    Attributes:
        iteration: The reply's number in this turn, from 1. Each subagent counts its own.
    """

    type = "reply"
    iteration: int
    model: str
    reply: Reply


@dataclass(frozen=True)
class ThinkingDroppedEvent(Event):
    """The provider rejected the reasoning of earlier replies, so it is left out from here on."""

    type = "thinking_dropped"


@dataclass(frozen=True)
class ToolCallEvent(Event):
    """A tool call is about to run.

    Attributes:
        id: The call's id, which its result has as `call_id`.
        name: The tool's name.
        arguments: The arguments as the model wrote them. They are not always valid JSON.
    """

    type = "call"
    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolResultEvent(Event):
    """A tool call ended.

    Attributes:
        result: What the model is told.
        diff: A unified diff of the call's edits, for display. It is empty if the tool reported none.
    """

    type = "tool_result"
    result: ToolResult
    diff: str = ""


@dataclass(frozen=True)
class FinishRequestEvent(Event):
    """The model asked to end the turn. This is not success: only `Result` reports that.

    Attributes:
        blocker: A short key for what stops the model, if the status is "blocked".
        typed: Whether the summary is JSON that matches the output schema.
    """

    type = "claim"
    status: Literal["complete", "answered", "blocked"]
    summary: str
    blocker: str = ""
    typed: bool = False


CheckState = Literal["green", "red", "unknown", "unavailable"]
CheckPurpose = Literal[
    "model", "verdict", "baseline", "originals", "proof", "control", "canary", "clone", "rerun"
]
CHECK_NAMES: dict[CheckPurpose, str] = {
    "model": "tests",
    "verdict": "check",
    "baseline": "check before the work",
    "originals": "check with the original tests",
    "proof": "tests without the change",
    "control": "check in a copy",
    "canary": "check with the changed files broken",
    "clone": "check without the new ignored files",
    "rerun": "rerun of the failing tests",
}


@dataclass(frozen=True)
class SetupEvent(Event):
    """The set-up command succeeded, so later turns in this workspace do not run it again."""

    type = "setup"
    command: str
    duration_s: float


@dataclass(frozen=True)
class CheckEvent(Event):
    """A run of tests ended.

    Attributes:
        by: "model" for the model's own run, "verdict" for the check on the finished work, "baseline"
            for the files before the work, "originals" for the unedited tests on the new source, "proof"
            for the new tests on the old source, "control" for the final files in a copy, "canary" for a
            copy whose changed files do not parse, "clone" for one without the ignored files that the
            model wrote, or "rerun" for tests that may have failed by chance.
        state: "green" if it passed, "red" if it failed, "unknown" if its outcome could not be
            determined, or "unavailable" if it could not be run.
        reason: A short explanation of the state.
        failures: The names of the tests that failed.
        passed_count: The number of tests that passed, or None if the runner did not report it.
        partial: Whether the runner was asked for only some of the check's tests.
    """

    type = "check"
    command: str
    by: CheckPurpose
    state: CheckState
    reason: str
    failures: tuple[str, ...]
    passed_count: int | None
    duration_s: float
    partial: bool = False


@dataclass(frozen=True)
class CheckWritesEvent(Event):
    """The check or a hook wrote these files. They do not count as changes made by the model.

    Attributes:
        tree: The snapshot that has them as they were written. A later change to one is the model's.
    """

    type = "check_wrote"
    paths: tuple[str, ...]
    tree: str = ""


@dataclass(frozen=True)
class WriteSpan:
    """A time in which files were written by the model, and not by a package manager, a build or a test.

    Attributes:
        start: In nanoseconds since 1970, as is `end`.
        packages: If there are any, the time was spent installing these by name.
    """

    start: int
    end: int
    packages: tuple[str, ...] = ()


@dataclass(frozen=True)
class WriteSpansEvent(Event):
    """A turn ended unfinished. A later one needs these times to tell which ignored files the model wrote."""

    type = "write_spans"
    spans: tuple[WriteSpan, ...]


@dataclass(frozen=True)
class BreakerEvent(Event):
    """The test breaker latched, or the start of a turn re-armed it."""

    type = "breaker"
    latched: bool


@dataclass(frozen=True)
class KnownFailuresEvent(Event):
    """These tests failed before the work began, and are allowed to keep failing.

    Attributes:
        by_command: The names of the failing tests, for each command of the check.
    """

    type = "known_failures"
    by_command: dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class CallDeniedEvent(Event):
    """A tool call was refused by a rule, by the user, or because nobody could be asked.

    Attributes:
        subject: What the call was about, such as its command or its path.
    """

    type = "denied"
    tool: str
    subject: str
    reason: str


@dataclass(frozen=True)
class HookEvent(Event):
    """One of the user's hooks ran.

    Attributes:
        point: The hook's point in the turn, such as `turn_end`.
        exit_code: The command's exit status, or None if it timed out.
    """

    type = "hook"
    point: str
    command: str
    exit_code: int | None
    duration_s: float


@dataclass(frozen=True)
class UndoEvent(Event):
    """`agent undo` reverted the session's changes.

    Attributes:
        tree: The id of the git tree that the files were restored from.
        saved: The folder with a copy of each file that was overwritten or removed, if any was.
        paths: The files that were restored or removed.
        unrestored: The files that had changed, but that no snapshot had a copy of.
    """

    type = "undo"
    tree: str
    saved: str | None
    paths: tuple[str, ...]
    unrestored: tuple[str, ...] = ()


@dataclass(frozen=True)
class NoticeEvent(Event):
    """latchwork has a note or a warning for the user. The model does not see it."""

    type = "notice"
    text: str


@dataclass(frozen=True)
class TextDeltaEvent(Event):
    """A fragment of a streamed reply arrived. It is not written to the journal.

    Attributes:
        reasoning: Whether the fragment is part of the model's reasoning rather than its text.
    """

    type = "text_delta"
    is_journalled = False
    fragment: str
    reasoning: bool = False


@dataclass(frozen=True)
class ProgressEvent(Event):
    """A slow step, such as a check or a download, is under way. It is not written to the journal.

    Attributes:
        done: The bytes downloaded so far, if the step is a download.
        total: The size of the download in bytes, if it is known.
    """

    type = "progress"
    is_journalled = False
    label: str
    done: int | None = None
    total: int | None = None
