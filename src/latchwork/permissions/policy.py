"""Decide a tool call by the user's rules. A deny rule takes precedence over everything else."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latchwork.config.rules import COMMAND_TOOLS, PATH_TOOLS, Explained, Rule, parse_rule
from latchwork.permissions import builtin
from latchwork.permissions.commands import ShellLine, matches_words
from latchwork.permissions.patterns import PathRules, allows_url, denies_url, escape, matches
from latchwork.workspace.shell.parser import MAX_LINE

# This names the argument of each tool that patterns are matched against.
_SUBJECT_ARGUMENTS = {
    **dict.fromkeys(COMMAND_TOOLS, "command"),
    **dict.fromkeys(PATH_TOOLS, "path"),
    "web_fetch": "url",
}
# The patterns of these other tools apply to a tool too, because it can do the same.
_ALLOWED_WITH = {"run_tests": ("run_command",), "write_file": ("edit_file",), "edit_file": ("write_file",)}
_DENIED_WITH = {**_ALLOWED_WITH, "edit_file": ("write_file", "read_file"), "search": ("read_file",)}
_UNCLEAR = "what this line runs is not plain to see, and it may be"
_TOO_LONG = f"a command of over {MAX_LINE:,} characters cannot be checked. Use write_file for long text."
_MAX_QUOTED = 200  # A reason quotes at most this many characters of the model's command.


@dataclass(frozen=True)
class PermissionDecision:
    """What the rules say about one call."""

    kind: Literal["deny", "allow", "no_match"]
    subject: str  # The command, path or URL of the call.
    reason: str | None = None  # The model is told this when the call is denied.


class Permissions:
    """The allow and deny rules of a turn."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str | Explained], root: Path) -> None:
        self._allow = [parse_rule(rule) for rule in allow]
        self._deny = [parse_rule(rule) for rule in deny]
        self._root = root.resolve()
        self._paths = PathRules(root)

    def decide(self, tool: str, arguments: Mapping[str, object]) -> PermissionDecision:
        """Return whether the rules deny this call, allow it or say nothing about it."""
        subject = subject_of(tool, arguments)
        deny = _applicable(self._deny, tool, _DENIED_WITH if subject else {})
        allow = _applicable(self._allow, tool, _ALLOWED_WITH if subject else {})
        reason = _whole_tool_denial(deny)
        if reason:
            return PermissionDecision("deny", subject, reason)
        deny_patterns = [(rule.pattern, rule) for rule in deny if rule.pattern is not None]
        allow_patterns = [rule.pattern for rule in allow if rule.pattern is not None]
        allowed = any(rule.pattern is None for rule in allow)
        if tool in COMMAND_TOOLS:
            return self._decide_command(subject, ["*"] if allowed else allow_patterns, deny_patterns)
        denying: list[Rule] = []
        if tool in PATH_TOOLS and (deny or allow):
            spellings = self._paths.spellings(subject)
            denying = [rule for pattern, rule in deny_patterns if self._paths.denies(pattern, spellings)]
            allowed = allowed or any(self._paths.allows(pattern, spellings) for pattern in allow_patterns)
        elif tool == "web_fetch":
            denying = [rule for pattern, rule in deny_patterns if denies_url(pattern, subject)]
            allowed = allowed or any(allows_url(pattern, subject) for pattern in allow_patterns)
        if denying:
            return PermissionDecision("deny", subject, _denied_by(denying[0]))
        return PermissionDecision("allow" if allowed else "no_match", subject)

    def denial_reason(self, tool: str) -> str | None:
        """Return why every call of the tool is denied, or None if some call may run."""
        reason = _whole_tool_denial(_applicable(self._deny, tool, {}))
        if reason is None and tool == "apply_patch" and self.denial_reason("write_file"):
            return self.denial_reason("edit_file")
        return reason

    def allow_from_now(self, tool: str, arguments: Mapping[str, object]) -> str:
        """Add an allow rule for this command line, file or address, and return it as text.

        A tool that takes no patterns is allowed as a whole.
        """
        subject = subject_of(tool, arguments)
        if tool in PATH_TOOLS:
            rule = Rule(tool, self._paths.exact_pattern(subject))
        elif tool in _SUBJECT_ARGUMENTS:
            rule = Rule(tool, escape(subject))
        else:
            rule = Rule(tool.lower())
        self._allow.append(rule)
        if tool in COMMAND_TOOLS and not subject:
            return f"{tool} (the check)"
        return str(rule)

    def hides(self, path: Path) -> bool:
        """Return whether search must leave this file out."""
        patterns = [
            rule.pattern for rule in self._deny if rule.pattern and rule.tool in ("read_file", "search")
        ]
        if not patterns:
            return False
        spellings = self._paths.spellings(str(path))
        return any(self._paths.denies(pattern, spellings) for pattern in patterns)

    def rule_allows(self, tool: str) -> bool:
        """Return whether any allow rule names this tool."""
        return any(matches(rule.tool, tool.lower()) for rule in self._allow)

    def _decide_command(
        self, text: str, allow: list[str], deny: list[tuple[str, Rule]]
    ) -> PermissionDecision:
        if len(text) > MAX_LINE:
            return PermissionDecision("deny", text[:_MAX_QUOTED], _TOO_LONG)
        line = ShellLine(text)
        for pattern, rule in deny:
            if line.is_denied_by(pattern):
                return PermissionDecision("deny", text, _denied_by(rule))
        for pattern, rule in deny:
            if line.may_be_denied_by(pattern):
                reason = f"{_UNCLEAR} what the rule {rule} denies{_explanation(rule)}. Write it out plainly."
                return PermissionDecision("deny", text, reason)
        if "*" in allow or any(map(line.equals, allow)):
            return PermissionDecision("allow", text)
        refusal = self._built_in_refusal(line, allow)
        if refusal:
            return PermissionDecision("deny", text, refusal)
        return PermissionDecision("allow" if line.is_allowed_by(allow) else "no_match", text)

    def _built_in_refusal(self, line: ShellLine, allow: list[str]) -> str | None:
        if not builtin.may_be_dangerous(line.text):
            return None
        for command in line.commands:
            if any(map(command.matches, allow)):
                continue
            # The simplest spelling comes last, and gives the best rule to suggest.
            for argv in reversed(command.spellings):
                danger = builtin.danger_of(argv, self._root)
                if danger:
                    return _refused_by_default(danger)
            if command.git_verb_unknown:
                return f"{_UNCLEAR} a git command that publishes or destroys. Write the subcommand out."
        candidates = list(line.candidates)
        for arguments in sorted(line.arguments_of_computed_programs):
            candidates += [(program, *arguments) for program in builtin.PROGRAMS]
        for argv in candidates:
            danger = builtin.danger_of(argv, self._root)
            if danger and not any(matches_words(pattern, argv) for pattern in allow):
                return f"{_UNCLEAR} `{danger.name[:_MAX_QUOTED]}`, which {danger.harm}. Write it out plainly."
        return None


def subject_of(tool: str, arguments: Mapping[str, object]) -> str:
    """Return the command, path or URL of a call. It is empty for a call that has none."""
    if tool not in _SUBJECT_ARGUMENTS:
        return ""
    subject = str(arguments.get(_SUBJECT_ARGUMENTS[tool]) or "")
    if tool in PATH_TOOLS:
        return subject or "."
    return subject.strip()


def _applicable(rules: list[Rule], tool: str, related: Mapping[str, tuple[str, ...]]) -> list[Rule]:
    """Return the rules that name `tool`, and the rules with a pattern that name a related tool.

    A bare `run_command` applies to `run_tests` too, which could otherwise run any command in its place.
    """
    applicable = []
    for rule in rules:
        is_related = rule.tool in related.get(tool, ()) and (rule.pattern or tool == "run_tests")
        if is_related or matches(rule.tool, tool.lower()):
            applicable.append(rule)
    return applicable


def _whole_tool_denial(rules: list[Rule]) -> str | None:
    for rule in rules:
        if rule.pattern is None:
            return _denied_by(rule)
    return None


def _explanation(rule: Rule) -> str:
    return f" ({rule.reason.rstrip('.')})" if rule.reason else ""


def _denied_by(rule: Rule) -> str:
    return f"the rule {rule} denies this{_explanation(rule)}. Do not work around it."


def _refused_by_default(danger: builtin.Danger) -> str:
    name = danger.name[:_MAX_QUOTED]
    rule = shlex.quote(f"run_command({escape(name)}*)")
    return f"`{name}` {danger.harm}. Do not work around it; the user can pass --allow {rule}."
