"""Find the tests inside a Rust source file, and put one version's tests into another version's code."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?P<comment> //[^\n]*+ | /\* )
    | [bc]?r(?P<hashes>\#{0,255}+)" .*? (?:"(?P=hashes)|\Z)
    | " (?:[^"\\]|\\.)*+ "?
    | ' (?:[^'\\\n]|\\.[^'\n]{0,9}+) '
    | \w++
    | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
# This is matched against an attribute without its white space.
_TEST_ATTRIBUTE = re.compile(
    r"#\[(?:cfg\((?:test|all\((?:[^()]*,)?test(?:,.*)?\))\)"
    r"|(?:\w+::)*(?:test|rstest|test_case|quickcheck|wasm_bindgen_test)(?:\(.*\))?)\]",
    re.DOTALL,
)
_OPENERS = ("{", "(", "[")
_CLOSERS = ("}", ")", "]")
_MAX_NESTING = 32

Scope = tuple[str, ...]  # The names of the modules around an item.


class _Token(NamedTuple):
    text: str
    start: int
    end: int
    is_comment: bool


class _Item(NamedTuple):
    """A module or a test. It includes its attributes and its doc comments."""

    scope: Scope
    module: str | None  # Its name, if it is a module.
    is_test: bool
    start: int
    end: int
    words: tuple[str, ...]


def inline_tests(source: str) -> list[tuple[Scope, tuple[str, ...]]]:
    """Return the items that exist only for tests, in a form that comments and layout do not change."""
    return [(item.scope, item.words) for item in _items(source) if item.is_test]


def with_tests_of(original: str, source: str) -> str:
    """Return `source`, with the inline tests of `original` in place of its own."""
    wanted = [item for item in _items(original) if item.is_test]
    test_modules = {(item.scope, item.module) for item in wanted if item.module}
    missing = Counter((item.scope, item.words) for item in wanted)
    # Each replacement is a start, an end and the new text.
    replacements: list[tuple[int, int, str]] = []
    module_ends: dict[Scope, int] = {}
    removed_until = 0
    for item in _items(source):
        if item.start < removed_until:
            continue
        if missing[item.scope, item.words]:
            # What is unchanged stays in its place, as the code below it may use its macros.
            missing[item.scope, item.words] -= 1
        elif item.is_test or (item.scope, item.module) in test_modules:
            # A module of tests must also go if it has lost its attribute, or its name would be taken.
            replacements.append((item.start, item.end, ""))
            removed_until = item.end
        elif item.module and item.words[-1] == "}":
            module_ends[(*item.scope, item.module)] = item.end - 1
    for item in wanted:
        if missing[item.scope, item.words]:
            missing[item.scope, item.words] -= 1
            position = module_ends.get(item.scope, len(source))
            replacements.append((position, position, f"\n{original[item.start : item.end]}\n"))
    pieces = []
    copied = 0
    for start, end, text in sorted(replacements, key=lambda replacement: replacement[0]):
        pieces += [source[copied:start], text]
        copied = end
    return "".join(pieces) + source[copied:]


def _items(source: str) -> Iterator[_Item]:
    """Yield the tests and the modules in order, each module before what is in it."""
    return _items_in(list(_tokens(source)), ())


def _items_in(tokens: list[_Token], scope: Scope) -> Iterator[_Item]:
    for item in _split_items(tokens):
        code = [token for token in item if not token.is_comment]
        words = tuple(token.text for token in code)
        attributes, rest = _split_attributes(words)
        is_test = any(_TEST_ATTRIBUTE.fullmatch(attribute) for attribute in attributes)
        header = rest[: rest.index("{")] if "{" in rest else rest[:-1]
        module = header[-1] if header[-2:-1] == ("mod",) else None
        if is_test or module:
            yield _Item(scope, module, is_test, item[0].start, item[-1].end, words)
        if module and not is_test and "{" in rest and len(scope) < _MAX_NESTING:
            brace = code[len(words) - len(rest) + len(header)]
            yield from _items_in(item[item.index(brace) + 1 : -1], (*scope, module))


def _split_items(tokens: list[_Token]) -> Iterator[list[_Token]]:
    """Yield the tokens of each item. One ends with a semicolon or a brace that is outside all brackets."""
    start = depth = 0
    for index, token in enumerate(tokens):
        if token.text in _OPENERS:
            depth += 1
        elif token.text in _CLOSERS:
            depth = max(0, depth - 1)
        if depth or token.text not in (";", "}", "]"):
            continue
        # An inner attribute, such as `#![no_std]`, belongs to no item.
        is_inner_attribute = [first.text for first in tokens[start : start + 2]] == ["#", "!"]
        goes_on = index + 1 < len(tokens) and tokens[index + 1].text in (";", "else", ".", ">", ",")
        if token.text == ";" or (token.text == "}" and not goes_on) or is_inner_attribute:
            yield tokens[start : index + 1]
            start = index + 1


def _split_attributes(words: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
    """Return an item's attributes, each as one text, and the words that follow them."""
    attributes = []
    start = depth = 0
    for index, word in enumerate(words):
        if index == start and word != "#":
            break
        depth += (word == "[") - (word == "]")
        if word == "]" and not depth:
            attributes.append("".join(words[start : index + 1]))
            start = index + 1
    return attributes, words[start:]


def _tokens(source: str) -> Iterator[_Token]:
    """Yield the tokens. Of the comments only those that document an item are kept, as they need it."""
    position = 0
    while match := _TOKEN.search(source, position):
        position = _end_of_block_comment(source, match.start()) if match[0] == "/*" else match.end()
        if not match["comment"] or source.startswith(("///", "/**"), match.start()):
            yield _Token(match[0], match.start(), position, is_comment=bool(match["comment"]))


def _end_of_block_comment(source: str, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(source, start):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return len(source)
