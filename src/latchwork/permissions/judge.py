"""Decides a tool call by the rules. A deny rule beats everything."""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from latchwork.config.rules import COMMAND_TOOLS, PATH_TOOLS, Explained, Rule, parse_rule
from latchwork.permissions import builtin, commands, urls
from latchwork.permissions.builtin import Danger
from latchwork.permissions.commands import Command, Line
from latchwork.permissions.file_paths import PathRules
from latchwork.permissions.wildcards import escape, fits
from latchwork.workspace.shell_syntax import MAX_LINE

_SUBJECTS = {
    **dict.fromkeys(COMMAND_TOOLS, "command"),
    **dict.fromkeys(PATH_TOOLS, "path"),
    "web_fetch": "url",
}
# The other tools whose patterns hold for a tool, because it can do the same.
_ALLOWED_WITH = {"run_tests": ("run_command",), "write_file": ("edit_file",), "edit_file": ("write_file",)}
_DENIED_WITH = {**_ALLOWED_WITH, "edit_file": ("write_file", "read_file"), "search": ("read_file",)}
_UNCLEAR = "what this line runs is not plain to see, and it may be"
_TOO_LONG = f"a command of over {MAX_LINE:,} characters cannot be checked. Use write_file for long text."
_SHOWN = 200  # characters of the model's own command in a reason


@dataclass(frozen=True)
class Decision:
    kind: Literal["deny", "allow", "unruled"]
    subject: str  # the command, path or URL
    reason: str = ""  # of a refusal, for the model


class Permissions:
    def __init__(self, allow: Iterable[str], deny: Iterable[str | Explained], root: Path) -> None:
        self._allow = [parse_rule(rule) for rule in allow]
        self._deny = [parse_rule(rule) for rule in deny]
        self._root = root.resolve()
        self._paths = PathRules(root)

    def decide(self, tool: str, arguments: Mapping[str, object]) -> Decision:
        subject = _subject(tool, arguments)
        deny = _holding(self._deny, tool, _DENIED_WITH, subject)
        allow = _holding(self._allow, tool, _ALLOWED_WITH, subject)
        patterns = ["*" if rule.pattern is None else rule.pattern for rule in allow]
        allowed = any(rule.pattern is None for rule in allow)
        if whole := _denied_whole(deny):
            return Decision("deny", subject, whole)
        if tool in COMMAND_TOOLS and len(subject) > MAX_LINE:
            return Decision("deny", subject[:_SHOWN], _TOO_LONG)
        reason = None
        if tool in COMMAND_TOOLS:
            line = Line(subject)
            allowed = "*" in patterns or any(map(line.is_spelt_by, patterns))
            reason = _denied_line(line, deny) or (None if allowed else self._dangerous(line, patterns))
            allowed = allowed or _covered(line, patterns)
        elif tool in PATH_TOOLS and (deny or allow):
            names = self._paths.spellings(subject)
            reason = next((_by_rule(rule) for rule in deny if self._denies_path(rule, names)), None)
            allowed = allowed or any(self._paths.allows(pattern, names) for pattern in patterns)
        elif tool == "web_fetch":
            reason = next((_by_rule(rule) for rule in deny if urls.denies(rule.pattern or "", subject)), None)
            allowed = allowed or any(urls.allows(pattern, subject) for pattern in patterns)
        if reason:
            return Decision("deny", subject, reason)
        return Decision("allow" if allowed else "unruled", subject)

    def rules_out(self, tool: str) -> str:
        """The reason, if every call of the tool is denied."""
        return _denied_whole(_holding(self._deny, tool, _DENIED_WITH, subject=""))

    def allow_from_now(self, tool: str, arguments: Mapping[str, object]) -> str:
        """Allow this command line, file or address again; for a tool without patterns, the tool."""
        subject = _subject(tool, arguments)
        if tool in PATH_TOOLS:
            rule = Rule(tool, self._paths.exactly(subject))
        elif tool in _SUBJECTS:
            rule = Rule(tool, escape(subject))
        else:
            rule = Rule(tool.lower())
        self._allow.append(rule)
        return str(rule) if rule.pattern != "" else f"{tool} (the check)"

    def hides(self, path: Path) -> bool:
        """Whether search must leave this file out."""
        rules = [rule for rule in self._deny if rule.pattern and rule.tool in ("read_file", "search")]
        names = self._paths.spellings(str(path)) if rules else []
        return any(self._denies_path(rule, names) for rule in rules)

    def rule_allows(self, tool: str) -> bool:
        return any(fits(rule.tool, tool.lower()) for rule in self._allow)

    def _denies_path(self, rule: Rule, spellings: list[str]) -> bool:
        return self._paths.denies(rule.pattern or "", spellings)

    def _dangerous(self, line: Line, patterns: list[str]) -> str | None:
        if not builtin.may_be_dangerous(line.text):
            return None
        for command in line.commands:
            if any(map(command.fits, patterns)):
                continue
            if danger := next(self._dangers(reversed(command.forms)), None):
                return _by_default(danger)
            if command.git_verb_unknown:
                return f"{_UNCLEAR} a git command that publishes or destroys. Write the subcommand out."
        for argv in (*line.guesses, *_with_any_program(line.commands)):
            danger = builtin.danger_of(argv, self._root)
            if danger and not any(commands.spelt_like(pattern, argv) for pattern in patterns):
                return f"{_UNCLEAR} `{danger.name[:_SHOWN]}`, which {danger.harm}. Write it out plainly."
        return None

    def _dangers(self, forms: Iterable[commands.Argv]) -> Iterator[Danger]:
        return filter(None, (builtin.danger_of(argv, self._root) for argv in forms))


def _subject(tool: str, arguments: Mapping[str, object]) -> str:
    subject = str(arguments.get(_SUBJECTS[tool]) or "") if tool in _SUBJECTS else ""
    return (subject or ".") if tool in PATH_TOOLS else subject.strip()


def _holding(rules: list[Rule], tool: str, shared: Mapping[str, tuple[str, ...]], subject: str) -> list[Rule]:
    """A bare TOOL is about that tool alone, except that run_tests would run any command in its stead."""
    others = shared.get(tool, ()) if subject else ()
    return [
        rule
        for rule in rules
        if fits(rule.tool, tool.lower()) or (rule.tool in others and (rule.pattern or tool == "run_tests"))
    ]


def _denied_whole(rules: list[Rule]) -> str:
    return next((_by_rule(rule) for rule in rules if rule.pattern is None), "")


def _denied_line(line: Line, rules: list[Rule]) -> str | None:
    patterns = [(rule.pattern or "", rule) for rule in rules]
    for pattern, rule in patterns:
        if fits(pattern, line.text) or any(command.is_denied_by(pattern) for command in line.commands):
            return _by_rule(rule)
    for pattern, rule in patterns:
        unknown = any(
            command.program_unknown or (command.git_verb_unknown and pattern.startswith("git"))
            for command in line.commands
        )
        if unknown or any(commands.denies(pattern, argv) for argv in line.guesses):
            return f"{_UNCLEAR} what the rule {rule} denies{_why(rule)}. Write it out plainly."
    return None


def _covered(line: Line, patterns: list[str]) -> bool:
    return bool(patterns and line.commands) and all(each.is_allowed_by(patterns) for each in line.commands)


def _with_any_program(found: list[Command]) -> Iterator[commands.Argv]:
    for arguments in dict.fromkeys(each.source.argv[1:] for each in found if each.program_unknown):
        yield from ((program, *arguments) for program in builtin.PROGRAMS)


def _why(rule: Rule) -> str:
    return f" ({rule.reason.rstrip('.')})" if rule.reason else ""


def _by_rule(rule: Rule) -> str:
    return f"the rule {rule} denies this{_why(rule)}. Do not work around it."


def _by_default(danger: Danger) -> str:
    name = danger.name[:_SHOWN]
    rule = shlex.quote(f"run_command({escape(name)}*)")
    return f"`{name}` {danger.harm}. Do not work around it; the user can pass --allow {rule}."
