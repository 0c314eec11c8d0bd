"""Make a script of several lines fail if any of its lines does."""

import re
from itertools import pairwise
from typing import TYPE_CHECKING

from latchwork.workspace.shell.parser import MAX_LINE, syntax_tree

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_MISREAD_LINES = 50  # The rest of the script is parsed again after each.
_REFUSAL = "echo 'the lines of this command cannot be told apart; put them in a script file' >&2; exit 127"
_ONE_LINE = {"command", "declaration_command", "unset_command", "redirected_statement", "file_redirect"}
_LINE_END = re.compile(rb"(?<!\\)\n")


def require_every_line(script: str) -> str:
    """Return a script that stops at the first of these lines that fails. A shell minds only the last.

    A command that spans several lines, such as a loop or a here-document, counts as one line.
    """
    if "\n" not in script.strip():
        return script
    if len(script) > MAX_LINE:
        return _REFUSAL
    source = script.encode(errors="replace")
    starts = [0]
    for _ in range(MAX_MISREAD_LINES + 1):
        offset = starts[-1]
        root = syntax_tree(source[offset:])
        if root is None:
            return _REFUSAL
        if root.has_error:
            return f"set -e\n{script}"  # The lines cannot be told apart, and this is the nearest thing.
        missed = _missed_line_start(root, source[offset:])
        statements = [node for node in root.named_children if node.type != "comment"]
        for previous, node in pairwise(statements):
            if node.start_point.row > previous.end_point.row and (missed is None or node.start_byte < missed):
                starts.append(offset + node.start_byte)
        if missed is None:
            break
        starts.append(offset + missed)  # The tree is wrong from here on, so the rest is parsed again.
    else:
        return _REFUSAL
    if len(starts) == 1:
        return script
    lines = [source[start:end].decode() for start, end in pairwise([*starts, len(source)])]
    return " && ".join(f"{{ {line}\n}}" for line in lines)


def _missed_line_start(root: "Node", source: bytes) -> int | None:
    """Return the offset of the first line that the grammar took for more words of the command above it.

    It does that to the second line of `a | b | c` and `d && e`, and to a line that starts with a backslash.
    """
    missed = []
    stack = [root]
    while stack:
        node = stack.pop()
        if node.type in _ONE_LINE:
            for left, right in pairwise(node.children):
                # The newline may also be the first byte of the word on the right.
                if newline := _LINE_END.search(source[left.end_byte : right.start_byte + 1]):
                    missed.append(left.end_byte + newline.end())
        if node.type in _ONE_LINE or node.type in ("program", "list", "pipeline", "negated_command"):
            stack += node.children
    return min(missed, default=None)
