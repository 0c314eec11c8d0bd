"""The commands that a shell line would run, read without running it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from latchwork.workspace.shell_words import Word, words_of

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_NESTING = 16  # wrappers, and scripts inside scripts
MAX_LINE = 200_000
_READ_BYTES = 256
_SPARE_READS = 5000

SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}
# Programs that run the rest of their arguments, each with its options that take a value.
_WRAPPERS = {
    "builtin": "",
    "command": "",
    "coproc": "",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "exec": "-a",
    "ionice": "-c -n --class --classdata",
    "nice": "-n --adjustment",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e --input --output --error",
    "sudo": "-u -g -h -p -r -t -C -D -R -T -U --user --group --host --prompt --chdir",
    "time": "-f -o --format --output",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -n -s -E -I -L -P --arg-file --delimiter --max-args --max-chars --max-procs",
}
_RESERVED = {"{", "}", "!", "if", "then", "fi", "for", "while", "until", "do", "done", "case", "esac"}
_SEQUENCES = {"program", "subshell", "compound_statement"}
_ASSIGNMENT = re.compile(r"\w+=")
_BACKTICKS = re.compile(rb"(?<!\\)`((?:[^`\\]|\\.)*)`", re.DOTALL)


@dataclass(frozen=True)
class SimpleCommand:
    argv: tuple[str, ...]  # unquoted; an expansion stays as it was written
    literal: tuple[bool, ...]  # for each word: whether the shell passes on just that text
    parsed: bool = True  # False: source that could not be read, whole in argv[0]; it may run anything
    decides: bool = True  # its failure would show in the line's exit status
    shown: bool = True  # its output is neither piped nor sent to a file
    position: int | None = None  # byte offset in the line at which a prefix command could go, if any
    wraps: bool = False  # it only starts the commands that are listed after it

    @property
    def program(self) -> str:
        return self.argv[0].rpartition("/")[2]


@dataclass(frozen=True)
class _Place:
    """What a command's surroundings do to it."""

    decides: bool = True
    shown: bool = True
    depth: int = 0


def simple_commands(line: str) -> list[SimpleCommand]:
    """Every command in `line`. A wrapper (`sudo`, `sh -c`) is listed, and then what it runs."""
    return list(_script(line, _Place()))


def skip_options(words: tuple[str, ...], valued: str = "") -> tuple[str, ...]:
    """`words` from the first that is no option; `valued` lists the options that take a value."""
    takes_value = valued.split()
    index = 0
    while index < len(words) and words[index].startswith("-"):
        word = words[index]
        if word == "--":
            return words[index + 1 :]
        ends_cluster = word[1:].isalpha() and f"-{word[-1]}" in takes_value and word[:2] not in takes_value
        index += 2 if word in takes_value or ends_cluster else 1
    return words[index:]


@cache
def _parser() -> Parser:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def _parse(source: bytes) -> Node | None:
    """None if it takes too long: on some broken lines the grammar reads the same text over and over."""
    reads_left = _SPARE_READS + len(source) // 4

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + _READ_BYTES] if reads_left > 0 else b""

    root = _parser().parse(read).root_node
    return root if reads_left > 0 else None


def unreadable(source: str) -> SimpleCommand:
    return SimpleCommand((source,), (False,), parsed=False, decides=False)


def _script(line: str, place: _Place) -> Iterator[SimpleCommand]:
    if place.depth > MAX_NESTING or len(line) > MAX_LINE:
        yield unreadable(line)
        return
    source = line.encode(errors="replace")
    root = _parse(source)
    if root is None or root.has_error:
        yield unreadable(line)
    if root is None:
        return
    # A stack, because a long && chain is as deep as it is long. A node comes with its redirections.
    stack: list[tuple[Node, _Place, list[Node]]] = [(root, place, [])]
    while stack:
        node, here, redirects = stack.pop()
        if node.type == "command":
            yield from _command(node, source, here, redirects + node.children_by_field_name("redirect"))
        elif node.type in ("declaration_command", "unset_command"):
            yield from _unwrap(words_of(node.children, source), here, None)
        for script in _missed_scripts(node, source):
            yield from _script(script, _Place(False, False, here.depth + 1))
        if not _is_escaped_backticks(node, source):
            stack.extend(reversed(list(_children(node, here, redirects))))


def _is_escaped_backticks(node: Node, source: bytes) -> bool:
    if node.type != "command_substitution" or not source.startswith(b"`", node.start_byte):
        return False
    return source.find(b"\\`", node.start_byte, node.end_byte) >= 0


def _missed_scripts(node: Node, source: bytes) -> Iterator[str]:
    """Backticks that the grammar takes for text: nested, in `${x:-...}` or in a here-document."""
    if node.type == "heredoc_redirect":
        parts = {child.type: source[child.start_byte : child.end_byte] for child in node.children}
        quoted = re.search(rb"['\"\\]", parts.get("heredoc_start", b""))
        text = b"" if quoted else parts.get("heredoc_body", b"")
    elif node.type in ("word", "regex") or _is_escaped_backticks(node, source):
        text = source[node.start_byte : node.end_byte]
    else:
        return
    for script in _BACKTICKS.findall(text):
        yield re.sub(rb"\\([`$\\])", rb"\1", script).decode(errors="replace")


def _children(node: Node, place: _Place, redirects: list[Node]) -> Iterator[tuple[Node, _Place, list[Node]]]:
    children = [child for child in node.named_children if child.type != "comment"]
    operators = {child.type for child in node.children if not child.is_named}
    if node.type == "redirected_statement":
        redirects = redirects + node.children_by_field_name("redirect")
        goes_on = any(_continues_line(redirect) for redirect in redirects)
        for index, child in enumerate(children):
            is_body = index == 0 and not goes_on
            yield child, replace(place, decides=place.decides and is_body), [] if index else redirects
        return
    for child in children:
        last = child is children[-1]
        if node.type in _SEQUENCES:
            after = child.next_sibling if last else None
            decides = last and not (after and after.type == "&")
        else:
            decides = node.type in ("list", "pipeline") and (last or "&&" in operators)
        captured = node.type.endswith("_substitution") or (node.type == "pipeline" and not last)
        # The grammar hangs a redirection on the whole list, though it belongs to the last command.
        passes_on = node.type in ("list", "pipeline", "negated_command")
        diverted = not passes_on and any(map(_diverts_output, redirects))
        inner = _Place(place.decides and decides, place.shown and not (captured or diverted), place.depth)
        yield child, inner, redirects if passes_on and last else []


def _continues_line(redirect: Node) -> bool:
    """The grammar puts what follows `<<END` on its line inside the redirection."""
    return any(child.type in ("pipeline", "||") for child in redirect.children)


def _diverts_output(redirect: Node) -> bool:
    diverts = any(child.type in (">", ">>", "&>", "&>>", ">|") for child in redirect.children)
    return diverts or _continues_line(redirect)


def _command(node: Node, source: bytes, place: _Place, redirects: list[Node]) -> Iterator[SimpleCommand]:
    nodes = node.children_by_field_name("name") + node.children_by_field_name("argument")
    for redirect in redirects:  # arguments may follow a redirection: `git >log push`
        nodes += redirect.children_by_field_name("destination")[1:]
        nodes += redirect.children_by_field_name("argument")
    words = words_of(nodes, source)
    if not words:
        return
    place = replace(place, shown=place.shown and not any(map(_diverts_output, redirects)))
    is_plain = not place.depth and words[0].text not in ("time", "exec", "coproc")
    commands = list(_unwrap(words, place, words[0].start if is_plain else None))
    yield from commands
    if commands[-1].program in SHELLS:
        for script in _fed_scripts(redirects, source):
            yield from _script(script, replace(place, depth=place.depth + 1))


def _fed_scripts(redirects: list[Node], source: bytes) -> Iterator[str]:
    for redirect in redirects:
        if redirect.type == "herestring_redirect":
            yield " ".join(word.text for word in words_of(redirect.named_children, source))
        for child in redirect.children:
            if child.type == "heredoc_body":
                yield source[child.start_byte : child.end_byte].decode(errors="replace")


def _unwrap(words: list[Word], place: _Place, position: int | None) -> Iterator[SimpleCommand]:
    argv = tuple(word.text for word in words)
    if place.depth > MAX_NESTING or argv[0] in _RESERVED:  # the grammar misreads `time { ...; }`
        yield unreadable(" ".join(argv))
        return
    literal = tuple(word.literal for word in words)
    command = SimpleCommand(argv, literal, decides=place.decides, shown=place.shown, position=position)
    script = _inner_script(command.program, words[1:])
    yield replace(command, wraps=bool(script or _wrapped(command)))
    deeper = replace(place, depth=place.depth + 1)
    if script:
        text = " ".join(word.text for word in script)
        if not all(word.literal for word in script):
            yield unreadable(text)
        yield from _script(text, deeper)
    elif command.program == "find":
        for action in _find_actions(words):
            yield from _unwrap(action, replace(deeper, decides=False), None)
    elif count := len(_wrapped(command)):
        yield from _unwrap(words[-count:], deeper, position)


def _inner_script(program: str, arguments: list[Word]) -> list[Word]:
    """The words that `program` reads as shell source."""
    texts = tuple(word.text for word in arguments)
    if program == "eval":
        return arguments[1:] if texts[:1] == ("--",) else arguments
    if program == "trap":
        return arguments[:1] if len(texts) > 1 and not texts[0].startswith("-") else []
    if program == "env" and texts[:1] in (("-S",), ("--split-string",)):
        return arguments[1:]
    if program in SHELLS:
        dashed = tuple(re.sub(r"^\+", "-", text) for text in texts)
        first = len(texts) - len(skip_options(dashed, "-o -O --rcfile --init-file"))
        if any(text[1:].isalpha() and "c" in text for text in texts[:first] if text.startswith("-")):
            return arguments[first : first + 1]
    return []


def _wrapped(command: SimpleCommand) -> tuple[str, ...]:
    program, arguments = command.program, command.argv[1:]
    if program not in _WRAPPERS or (program == "command" and arguments[:1] in (("-v",), ("-V",))):
        return ()
    rest = skip_options(arguments, _WRAPPERS[program])
    if program == "timeout":
        return rest[1:]
    return next((rest[index:] for index, word in enumerate(rest) if not _ASSIGNMENT.match(word)), ())


def _find_actions(words: list[Word]) -> list[list[Word]]:
    actions: list[list[Word]] = []
    inside = False
    for word in words:
        if inside and word.text in (";", "+"):
            inside = False
        elif inside:
            actions[-1].append(word)
        elif word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            inside = True
            actions.append([])
    return [action for action in actions if action]
