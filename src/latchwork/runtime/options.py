"""What the caller asks for: the keywords of the Python API, and the record that is made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict  # Before Python 3.12, pydantic cannot read the one in `typing`.

from latchwork.config.overrides import ConfigOverrides, Flag, as_list, flag_name
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.modes import ACT, PLAN, mode_named
from latchwork.planning.approval import Decision
from latchwork.session.store import is_valid_id

if TYPE_CHECKING:
    from latchwork.agent.budget import SharedBudget

_CONTRADICTIONS = (
    ("verify", "no_verify"),
    ("approve", "reject"),
    ("reject", "defer_review"),
    ("session_id", "no_session"),
)


@with_config(ConfigDict(extra="forbid", strict=True))
class Keywords(TypedDict, total=False):
    """The flags of `agent run`. None is the same as leaving a keyword out."""

    workspace: str | Path | None
    prompt_file: str | Path | None
    attach: str | Path | Sequence[str | Path] | None
    plan_file: str | Path | None
    mode: Literal["act", "goal", "plan", "discuss"] | None
    review: bool | None
    review_model: str | None
    max_rounds: int | None
    model: str | None
    base_url: str | None
    effort: str | None
    edit_format: Literal["auto", "tools", "patch", "whole"] | None
    fallback_model: str | None
    max_iterations: int | None
    max_tokens: int | str | None
    max_cost: float | Decimal | str | None
    timeout: float | timedelta | str | None
    verify: str | Sequence[str] | None
    no_verify: bool | None
    setup: str | None
    max_test_failures: int | None
    test_edits: Literal["strict", "guarded", "free"] | None
    allow_known_failures: bool | None
    require: Literal["passed", "proved"] | None
    may_edit: str | Sequence[str] | None
    require_changes: bool | None
    expect_file: str | Path | Sequence[str | Path] | None
    output_schema: str | Path | Mapping[str, Any] | None
    attempts: int | None
    escalate: str | Sequence[str] | None
    commit: bool | None
    branch: str | None
    session_id: str | None
    no_session: bool | None
    sandbox: Literal["workspace", "read-only", "off"] | None
    network: Literal["on", "off"] | None
    allow: str | Sequence[str] | None
    deny: str | Sequence[str] | None
    ask: bool | None
    config: str | Path | None
    profile: str | None
    set: str | Sequence[str] | Mapping[str, Any] | None
    isolated: bool | None
    trust: bool | None


class ResumeKeywords(Keywords, total=False):
    """The flags of `agent resume`."""

    approve: bool | None
    reject: bool | None
    accept: str | Sequence[str] | None
    defer_review: bool | None
    objective: str | None
    by: str | None


def check_keywords(keywords: Mapping[str, Any], accepted: type) -> None:
    """Raise a usage error for a keyword that `accepted` lacks, or whose value has the wrong type."""
    try:
        _adapter(accepted).validate_python(keywords)
    except ValidationError as error:
        problem = error.errors()[0]
        name = problem["loc"][0]
        if problem["type"] == "extra_forbidden":
            raise AgentError(ExitReason.USAGE, f"there is no option {name!r}") from None
        raise AgentError(ExitReason.USAGE, f"the option {name!r} cannot be used: {problem['msg']}") from None


@cache
def _adapter(accepted: type) -> TypeAdapter[Any]:
    return TypeAdapter(accepted)


@dataclass(frozen=True)
class RunOptions:
    """What the caller asked of one turn. No file has been read yet, and no setting loaded."""

    prompt: str | None = None
    workspace: str | None = None
    prompt_file: str | None = None
    attachments: Sequence[str] = ()
    plan_file: str | None = None
    objective: str | None = None
    overrides: ConfigOverrides = field(default_factory=ConfigOverrides)
    no_verify: bool = False
    require_changes: bool = False
    expected_files: Sequence[str] = ()
    output_schema: str | Mapping[str, Any] | None = None  # This is a file's name, or the schema itself.
    commit: bool = False
    branch: str | None = None
    session_id: str | None = None
    no_session: bool = False
    decision: Decision = field(default_factory=Decision)
    by: str | None = None
    # Only the command line may take `-` to mean stdin, because a library must leave stdin alone.
    reads_stdin: bool = False
    shared_budget: "SharedBudget | None" = None

    @classmethod
    def from_keywords(
        cls,
        prompt: str | None,
        keywords: Mapping[str, Any],
        *,
        reads_stdin: bool = False,
        terminal_user: str | None = None,
    ) -> "RunOptions":
        """Build the options from flags or keywords, and raise if they contradict each other.

        `terminal_user` is the person at the terminal, who decides about a plan unless `by` names another.
        """
        for first, second in _CONTRADICTIONS:
            if keywords.get(first) and keywords.get(second):
                cause = f"{flag_name(first)} and {flag_name(second)} cannot be used together"
                raise AgentError(ExitReason.USAGE, cause)
        expected_files = as_list(keywords.get("expect_file"))
        if not all(path.strip() for path in expected_files):
            raise AgentError(ExitReason.USAGE, "--expect-file needs a path")
        implied = {
            "mode": _implied_mode(keywords),
            "review": keywords.get("review") or keywords.get("review_model") is not None,
        }
        schema = keywords.get("output_schema")
        by = _stripped(keywords, "by")
        return cls(
            prompt=prompt,
            workspace=_path(keywords.get("workspace")),
            prompt_file=_path(keywords.get("prompt_file")),
            attachments=as_list(keywords.get("attach")),
            plan_file=_path(keywords.get("plan_file")),
            objective=_stripped(keywords, "objective"),
            overrides=ConfigOverrides.from_keywords({**keywords, **implied}),
            no_verify=bool(keywords.get("no_verify")),
            require_changes=bool(keywords.get("require_changes")),
            expected_files=expected_files,
            output_schema=schema if isinstance(schema, Mapping) else _path(schema),
            commit=bool(keywords.get("commit")),
            branch=_stripped(keywords, "branch"),
            session_id=_session_id(keywords),
            no_session=bool(keywords.get("no_session")),
            decision=Decision(
                approve=bool(keywords.get("approve")),
                reject=bool(keywords.get("reject")),
                accept=as_list(keywords.get("accept")),
                defer_review=bool(keywords.get("defer_review")),
                by=by or terminal_user,
            ),
            by=by,
            reads_stdin=reads_stdin,
        )

    def gives(self, setting: str) -> bool:
        """Return whether a flag of its own gives this setting."""
        return setting in self.overrides.flags

    def in_mode(self, name: str) -> "RunOptions":
        """Return the options as if `--mode` had named this mode."""
        flags = {**self.overrides.flags, "mode": Flag("--mode", name)}
        return replace(self, overrides=replace(self.overrides, flags=flags), objective=None)

    def for_decision(self, decision: Decision, feedback: str | None) -> "RunOptions":
        """Return the options of the turn that follows a decision at the terminal.

        The settings still apply, but the inputs have been read and must not be read again.
        """
        return replace(
            self.in_mode(ACT.name if decision.approve else PLAN.name),
            prompt=feedback,
            prompt_file=None,
            attachments=(),
            plan_file=None,
            output_schema=None,
            decision=replace(decision, by=self.decision.by),
        )


def _implied_mode(keywords: Mapping[str, Any]) -> str | None:
    """Return the mode that the flags about a plan imply, or else the one that was named."""
    named: str | None = keywords.get("mode")
    if keywords.get("approve"):
        if named and mode_named(named).read_only:
            raise AgentError(ExitReason.USAGE, f"--approve carries the plan out, which --mode {named} cannot")
        return named or ACT.name
    for name in ("reject", "plan_file", "review_model", "review", "accept", "defer_review"):
        if keywords.get(name) or keywords.get(name) == "":
            if named and not mode_named(named).ends_with_plan:
                raise AgentError(ExitReason.USAGE, f"{flag_name(name)} is for plan mode, not --mode {named}")
            return PLAN.name
    return named


def _session_id(keywords: Mapping[str, Any]) -> str | None:
    text: str | None = keywords.get("session_id")
    if text is None or is_valid_id(text):
        return text
    rule = "up to 64 letters, digits, dots, dashes and underscores, starting with a letter or a digit"
    raise AgentError(ExitReason.USAGE, f"--session-id takes {rule}; `last` is reserved")


def _path(value: str | Path | None) -> str | None:
    return None if value is None else str(value)


def _stripped(keywords: Mapping[str, Any], name: str) -> str | None:
    text: str | None = keywords.get(name)
    if text is None:
        return None
    if not text.strip():
        raise AgentError(ExitReason.USAGE, f"{flag_name(name)} needs a value")
    return text.strip()
