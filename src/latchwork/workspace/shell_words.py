"""Shell words as the program receives them: quotes and escapes removed."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\(?:([$`"\\])|\n)')
_C_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|[0-7]{1,3}|[abefnrtv\\'\"?])")
_C_LETTERS = dict(zip("abefnrtv", "\a\b\x1b\f\n\r\t\v", strict=True))
_EXPANDS = re.compile(r"^~|[*?\[`$]")
_BRACES = re.compile(r"\{[^{},]*(,|\.\.)")
_PLAIN = {"word", "number", "variable_name"}
_JOINED = {"command_name", "concatenation", "variable_assignment"}


class Word(NamedTuple):
    text: str
    literal: bool
    start: int


def words_of(nodes: list[Node], source: bytes) -> list[Word]:
    """The words that `nodes` spell. The grammar splits a word at a line continuation; the shell does not."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and not source[groups[-1][-1].end_byte : node.start_byte].replace(b"\\\n", b""):
            groups[-1].append(node)
        else:
            groups.append([node])
    return [Word(*_join(group, source), group[0].start_byte) for group in groups]


def _raw(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")


def _join(nodes: list[Node], source: bytes) -> tuple[str, bool]:
    parts = [_unquote(node, source) for node in nodes]
    bare = "".join(_ESCAPE.sub("", _raw(node, source)) for node in nodes if node.type == "word")
    literal = all(is_literal for _, is_literal in parts) and not _BRACES.search(bare)
    return "".join(text for text, _ in parts), literal


def _unquote(node: Node, source: bytes) -> tuple[str, bool]:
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
