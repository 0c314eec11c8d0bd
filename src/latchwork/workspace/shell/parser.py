"""Find the commands that a shell line would run, and their words, without running it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

from latchwork.workspace.shell import launchers
from latchwork.workspace.shell.launchers import SHELLS, Argv

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_NESTING = 16  # Wrappers count towards this, and so do scripts inside scripts.
MAX_LINE = 200_000
_READ_BYTES = 256
_SPARE_READS = 5000
_MAX_PARENTHESES = 16

_RESERVED = {"{", "}", "!", "if", "then", "fi", "for", "while", "until", "do", "done", "case", "esac"}
_SEQUENCES = {"program", "subshell", "compound_statement"}
_PLAIN = {"word", "number", "variable_name"}
_JOINED = {"command_name", "concatenation", "variable_assignment"}
_SUBSTITUTION = re.compile(r"\\.|`(?P<backticks>(?:[^`\\]|\\.)*+)`|(?P<opening>\$\()", re.DOTALL)
_SUBSCRIPT_WITH_SUBSTITUTION = re.compile(r"\w\[[^\[\]]*(?:\$\(|`)")
_DESCRIPTOR = re.compile(rb"(?:\{\w+\}|\d+)[<>]")  # The grammar may take `{fd}` in `{fd}>log` for a word.
_SKIPPED_DASH = re.compile(rb"[ \t]+-[ \t]+[\d<>]")  # The grammar drops the `-` of `python - <<END`.
_HEREDOC_THEN_REDIRECTS = re.compile(rb"""(<<-? ?['"]?\w++['"]?)((?: \d?>>?&? ?[\w./-]++)++)(?= *[|&])""")
_BACKTICK_ESCAPE = re.compile(r"\\([`$\\])")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\(?:([$`"\\])|\n)')
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|[abefnrtv\\'\"?])")
_C_LETTERS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_EXPANDS = re.compile(r"^~|[*?\[`$]")
_BRACES = re.compile(r"\{[^{},]*(,|\.\.)")


class Visibility(Enum):
    """How much the list of a line's commands shows of what one of them starts."""

    FULL = auto()
    PARTIAL = auto()  # It may run other words of the line as a command, as `watch` does.
    NONE = auto()  # It runs commands that the line does not spell out, as a pipe into a shell does.


@dataclass(frozen=True)
class SimpleCommand:
    """One command of a line, with its words."""

    argv: Argv  # The words are unquoted, and an expansion stays as it was written.
    literal: tuple[bool, ...]  # Whether the program gets each word exactly as it is in `argv`.
    parsed: bool = True  # If false, `argv[0]` is source that could not be read and may run anything.
    decides: bool = True  # Its failure would show in the line's exit status.
    shown: bool = True  # Its output is neither piped nor sent to a file.
    position: int | None = None  # The byte offset in the line at which a prefix command could go.
    wraps: bool = False  # It only starts the commands that are listed after it.
    visibility: Visibility = Visibility.FULL

    @property
    def program(self) -> str:
        return self.argv[0].rpartition("/")[2]


@dataclass(frozen=True)
class _Context:
    """What the surrounding syntax does to a command."""

    decides: bool = True
    shown: bool = True
    depth: int = 0

    def nested(self) -> _Context:
        return replace(self, depth=self.depth + 1)


class _Word(NamedTuple):
    text: str
    literal: bool
    start: int = 0


def simple_commands(line: str) -> list[SimpleCommand]:
    """Return every command in `line`. A wrapper such as `sudo` or `sh -c` comes before what it runs."""
    return list(_script(line, _Context()))


def unwrap(argv: Argv, literal: tuple[bool, ...]) -> list[SimpleCommand]:
    """Return the command that these words make up, followed by every command that it wraps."""
    return list(_unwrap(list(map(_Word, argv, literal)), _Context(), position=None))


def unreadable(source: str) -> SimpleCommand:
    """Return the stand-in for source whose commands could not be found."""
    return SimpleCommand((source,), (False,), parsed=False, decides=False)


@cache
def _parser() -> Parser:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def syntax_tree(source: bytes) -> Node | None:
    """Return the syntax tree, or None for a broken line that the grammar would read over and over."""
    reads_left = _SPARE_READS + len(source) // 4

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + _READ_BYTES] if reads_left > 0 else b""

    root = _parser().parse(read).root_node
    return root if reads_left > 0 else None


def _script(line: str, context: _Context) -> Iterator[SimpleCommand]:
    source = line.encode(errors="replace")
    root = syntax_tree(source) if context.depth <= MAX_NESTING and len(line) <= MAX_LINE else None
    if root and root.has_error and _HEREDOC_THEN_REDIRECTS.search(source):
        # The grammar fails on `<<END 2>&1 | tail`. The other order means the same, and moves no command.
        source = _HEREDOC_THEN_REDIRECTS.sub(lambda match: match[2].lstrip() + b" " + match[1], source)
        root = syntax_tree(source)
    if root is None:
        yield unreadable(line)
        return
    misread = root.has_error
    commands: list[SimpleCommand] = []
    # Recursion would overflow, because the tree of a chain of `&&` is as deep as the chain is long.
    stack: list[tuple[Node, _Context, list[Node]]] = [(root, context, [])]
    while stack:
        node, here, redirects = stack.pop()
        misread = misread or _is_misread(node, source)
        if node.type == "command":
            commands += _command(node, source, here, redirects + node.children_by_field_name("redirect"))
        elif node.type in ("declaration_command", "unset_command"):
            commands += _unwrap(_words(node.children, source), here, position=None)
        text = _text_to_scan(node, source)
        if text is not None:
            for script in _substitutions(text):
                commands += _script(script, _Context(decides=False, shown=False, depth=here.depth + 1))
        else:
            stack.extend(reversed(list(_children(node, here, redirects))))
    if misread:
        yield unreadable(line)
    yield from commands


def _children(
    node: Node, context: _Context, redirects: list[Node]
) -> Iterator[tuple[Node, _Context, list[Node]]]:
    """Yield each child of `node` with its context and the redirections that apply to it."""
    children = [child for child in node.named_children if child.type != "comment"]
    if node.type == "redirected_statement":
        redirects = redirects + node.children_by_field_name("redirect")
        decides = context.decides and not any(map(_continues_line, redirects))
        yield children[0], replace(context, decides=decides), redirects
        for child in children[1:]:
            yield child, replace(context, decides=False), []
        return
    is_and_list = any(child.type == "&&" for child in node.children)
    # The grammar attaches a redirection to the whole list, though it belongs to the last command.
    passes_on = node.type in ("list", "pipeline", "negated_command")
    diverted = not passes_on and any(map(_diverts_output, redirects))
    for child in children:
        last = child is children[-1]
        if node.type in _SEQUENCES:
            decides = last and not (child.next_sibling and child.next_sibling.type == "&")
        else:
            decides = node.type in ("list", "pipeline") and (last or is_and_list)
        captured = node.type.endswith("_substitution") or (node.type == "pipeline" and not last)
        shown = context.shown and not captured and not diverted
        inner = _Context(context.decides and decides, shown, context.depth)
        yield child, inner, redirects if passes_on and last else []


def _continues_line(redirect: Node) -> bool:
    """Return whether commands follow `<<END` on its line. The grammar puts them inside the redirection."""
    return any(child.type in ("pipeline", "||") for child in redirect.children)


def _diverts_output(redirect: Node) -> bool:
    diverts = any(child.type in (">", ">>", "&>", "&>>", ">|") for child in redirect.children)
    return diverts or _continues_line(redirect)


def _is_misread(node: Node, source: bytes) -> bool:
    """Return whether bash would read this node differently, although the grammar reports no error."""
    match node.type:
        case "heredoc_redirect":
            return not _heredoc_ends_correctly(node, source)
        case "expansion":  # This form runs the substitutions in a variable's value.
            return _raw(node, source).endswith("@P}")
        case "compound_statement":  # Without a space after it, `{` is part of a word.
            return bool(re.match(rb"\{[^\s(]", source[node.start_byte : node.start_byte + 2]))
        case "test_command":  # A newline ends the command `[`, though not the keyword `[[`.
            return node.children[0].type == "[" and "\n" in _ESCAPE.sub("", _raw(node, source))
        case "command_name":
            return _raw(node, source) in _RESERVED
        case "word":
            return bool(re.search(r"[ \t\n]", _ESCAPE.sub("", _raw(node, source))))
        case "variable_assignment" | "concatenation":
            return bool(_between_children(node, source))
        case "redirected_statement" if not node.child_by_field_name("body"):
            return any(len(child.children_by_field_name("destination")) > 1 for child in node.children)
        case "command" | "declaration_command" | "unset_command" | "redirected_statement" | "file_redirect":
            has_regex = any(child.type == "regex" for child in node.children)
            return has_regex or _between_children(node, source).strip(b" \t") not in (b"", b"-")
    return False


def _between_children(node: Node, source: bytes) -> bytes:
    """Return the source that the grammar skipped inside a node, apart from line continuations."""
    gaps = (source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
    return b"".join(gap.replace(b"\\\n", b"") for gap in gaps)


def _heredoc_ends_correctly(redirect: Node, source: bytes) -> bool:
    """Return whether the grammar ended a here-document at the first line that is only its delimiter."""
    parts = {child.type: child for child in redirect.children}
    if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys():
        return False
    delimiter = re.sub(r"""['"\\]""", "", _raw(parts["heredoc_start"], source))
    start = source.rfind(b"\n", 0, parts["heredoc_body"].start_byte) + 1
    end = parts["heredoc_end"].end_byte
    lines = source[start:end].decode(errors="replace").split("\n")
    if "<<-" in parts:
        lines = [line.lstrip("\t") for line in lines]
    ends_line = source[end : end + 1] in (b"", b"\n", b")", b"`")
    return ends_line and lines[-1] == delimiter and delimiter not in lines[:-1]


def _text_to_scan(node: Node, source: bytes) -> str | None:
    """Return the text of a node in which the grammar may miss substitutions, or None for any other node."""
    if node.type == "heredoc_body" and node.parent:
        body, expands = _heredoc(node.parent, source)
        return body if expands else ""
    if node.type in ("expansion", "word", "regex", "extglob_pattern", "string_content"):
        return _raw(node, source)
    if node.type == "command_substitution" and source[node.end_byte - 1 : node.end_byte] == b"`":
        # Bash removes escapes before it parses the text between backticks, and the grammar does not.
        raw = _raw(node, source)
        return raw if "\\" in raw else None
    if node.type == "raw_string" and _SUBSCRIPT_WITH_SUBSTITUTION.search(_raw(node, source)):
        return _raw(node, source)  # Arithmetic evaluates a subscript even if it was quoted.
    return None


def _substitutions(text: str) -> Iterator[str]:
    """Yield a script for each command substitution in `text`."""
    offset = 0
    while match := _SUBSTITUTION.search(text, offset):
        offset = match.end()
        if match["backticks"]:
            yield _BACKTICK_ESCAPE.sub(r"\1", match["backticks"])
        elif match["opening"]:
            offset = _end_of_substitution(text, match.start())
            yield f"x={text[match.start() : offset]}"


def _end_of_substitution(text: str, start: int) -> int:
    """Return the offset after the first `)` that completes a substitution, or else the text's end."""
    for closing in islice(re.compile(r"\)").finditer(text, start), _MAX_PARENTHESES):
        root = syntax_tree(f"x={text[start : closing.end()]}".encode())
        if root and not root.has_error:
            return closing.end()
    return len(text)


def _heredoc(redirect: Node, source: bytes) -> tuple[str, bool]:
    """Return the body of a here-document, and whether the shell expands it."""
    parts = {child.type: _raw(child, source) for child in redirect.children}
    quoted = re.search(r"""['"\\]""", parts.get("heredoc_start", ""))
    return parts.get("heredoc_body", ""), not quoted


def _command(node: Node, source: bytes, context: _Context, redirects: list[Node]) -> Iterator[SimpleCommand]:
    nodes = node.children_by_field_name("name") + node.children_by_field_name("argument")
    for redirect in redirects:  # Arguments may follow a redirection, as in `git >log push`.
        nodes += redirect.children_by_field_name("destination")[1:]
        nodes += redirect.children_by_field_name("argument")
    words = _words([part for part in nodes if not _DESCRIPTOR.match(source, part.start_byte)], source)
    if not words:
        return
    if _SKIPPED_DASH.match(source, node.end_byte):
        words.append(_Word("-", literal=True))
    context = replace(context, shown=context.shown and not any(map(_diverts_output, redirects)))
    takes_prefix = not context.depth and words[0].text not in ("time", "exec", "coproc")
    *wrappers, command = _unwrap(words, context, words[0].start if takes_prefix else None)
    yield from wrappers
    script = _standard_input(redirects, source) if launchers.reads_commands(command.argv) else None
    if script is None:
        yield command
    else:
        yield replace(command, visibility=Visibility.FULL)
        yield from _inline_script([script], context.nested())


def _standard_input(redirects: list[Node], source: bytes) -> _Word | None:
    """Return the text that redirections feed to a command, or None if it may read from elsewhere.

    A file counts as empty text, because what a script file does is not part of the line.
    """
    text = None
    for redirect in redirects:
        if not re.match(r"\s*0?<", _raw(redirect, source)):
            continue
        if redirect.type == "heredoc_redirect":
            body, expands = _heredoc(redirect, source)
            literal = not expands or not re.search(r"[$`]", _ESCAPE.sub("", body))
            text = _Word(_BACKTICK_ESCAPE.sub(r"\1", body) if expands else body, literal)
            continue
        operands = _words(
            [child for child in redirect.named_children if child.type != "file_descriptor"], source
        )
        if not operands:
            text = None
        elif redirect.type == "herestring_redirect":
            text = operands[0]
        elif "<&" in _raw(redirect, source) or launchers.is_stream(operands[0].text):
            text = None
        else:
            text = _Word("", literal=True)
    return text


def _unwrap(words: list[_Word], context: _Context, position: int | None) -> Iterator[SimpleCommand]:
    argv = tuple(word.text for word in words)
    if context.depth > MAX_NESTING or argv[0] in _RESERVED:  # The grammar misreads `time { ...; }`.
        yield unreadable(" ".join(argv))
        return
    script = words[launchers.script_words(argv)]
    wrapped = [] if script else words[launchers.wrapped_words(argv)]
    command = SimpleCommand(
        argv,
        tuple(word.literal for word in words),
        decides=context.decides,
        shown=context.shown,
        position=position,
        wraps=bool(script or wrapped),
        visibility=_visibility(words[: len(words) - len(wrapped)], has_script=bool(script)),
    )
    yield command
    placeholder = launchers.placeholder(argv[: len(argv) - len(wrapped)])
    if script:
        yield from _inline_script(script, context.nested())
    elif wrapped:
        yield from _unwrap(_mark_computed(wrapped, placeholder), context.nested(), position)
    elif command.program == "find":
        for action in launchers.find_actions(argv):
            inner = replace(context.nested(), decides=False)
            yield from _unwrap(_mark_computed(words[action], placeholder), inner, position=None)


def _visibility(words: list[_Word], has_script: bool) -> Visibility:
    """Judge a command by its words, not counting those of a command that it wraps."""
    argv = tuple(word.text for word in words)
    program = argv[0].rpartition("/")[2]
    if has_script:
        return Visibility.FULL
    if launchers.reads_commands(argv) or launchers.renames_commands(argv):
        return Visibility.NONE
    if program in launchers.IRREGULAR_WRAPPERS or launchers.splits_string(argv):
        return Visibility.PARTIAL
    # An expansion may turn into several words, and so move the place where the command starts.
    starts_commands = program in SHELLS or program in launchers.WRAPPERS
    if not words[0].literal or (starts_commands and not all(word.literal for word in words)):
        return Visibility.PARTIAL
    return Visibility.FULL


def _inline_script(words: list[_Word], context: _Context) -> Iterator[SimpleCommand]:
    text = " ".join(word.text for word in words)
    if not all(word.literal for word in words):
        yield unreadable(text)
    yield from _script(text, context)


def _mark_computed(words: list[_Word], placeholder: str | None) -> list[_Word]:
    if placeholder is None:
        return words
    return [word._replace(literal=word.literal and placeholder not in word.text) for word in words]


def _words(nodes: list[Node], source: bytes) -> list[_Word]:
    """Return the words that `nodes` spell, joining those that the grammar split at a line continuation."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and not source[groups[-1][-1].end_byte : node.start_byte].replace(b"\\\n", b""):
            groups[-1].append(node)
        else:
            groups.append([node])
    return [_Word(*_join(group, source), group[0].start_byte) for group in groups]


def _raw(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def _join(nodes: list[Node], source: bytes) -> tuple[str, bool]:
    parts = [_unquote(node, source) for node in nodes]
    bare = "".join(_ESCAPE.sub("", _raw(node, source)) for node in nodes if node.type == "word")
    literal = all(is_literal for _, is_literal in parts) and not _BRACES.search(bare)
    return "".join(text for text, _ in parts), literal


def _unquote(node: Node, source: bytes) -> tuple[str, bool]:
    """Return the text of a part of a word, and whether that text is literal."""
    raw = _raw(node, source)
    if node.type in _JOINED:
        return _join(node.children, source)
    if node.type in _PLAIN or not node.is_named:
        return _ESCAPE.sub(r"\1", raw.replace("\\\n", "")), not _EXPANDS.search(_ESCAPE.sub("_", raw))
    if node.type == "raw_string":
        return raw[1:-1], True
    if node.type == "string":
        literal = all(child.type == "string_content" for child in node.named_children)
        return _QUOTED_ESCAPE.sub(r"\1", raw[1:-1]), literal
    if node.type == "ansi_c_string":
        return _C_ESCAPE.sub(_c_character, raw[2:-1]), not re.search(r"\\([cUE]|x?0)", raw)
    return raw, False


def _c_character(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] in "xu":
        return chr(int(escape[1:], 16))
    return chr(int(escape, 8)) if escape.isdigit() else _C_LETTERS.get(escape, escape)
