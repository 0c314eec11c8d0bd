"""Fit a block of code from a reply into the file that it is meant for.

A block that holds only some of a file's definitions replaces just those. The rest of the file stays.
"""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from latchwork.workspace.files.outline import Definition, imports, indentation, is_code, outline, walk

_WORD = re.compile(r"[A-Za-z_$][\w$]*")
_EMPTY_LINE = re.compile(r"\s*(?:(?:pass|\.\.\.|\u2026|[{}]|end);?\s*)?(?:(?:#|//|/\*).*)?")
_ONE_LINE_STUB = re.compile(
    r"(?::\s*pass|[:=]\s*[\[({]?\s*\.\.\.\s*[\])}]?|\{\s*(?:\.\.\.|/\*.*\*/)\s*\});?\s*(?:(?:#|//).*)?$"
)
_NO_CODE = re.compile(r"\s*(?:$|#(?!include|define)|//|/?\*|\.\.\.|\u2026)")
# These imports do not say which names they provide.
_OPAQUE_IMPORT = re.compile(r"#include|using |require|use |from __future__|.*\*;?$")
_GO_PACKAGE = re.compile(r'(?:(?!import\b)([\w.]+) )?"([^"]+)"')
_EXPORTS = re.compile(r"^(?:module\.exports =|export) \{[\w$\s,:]*\};?$", re.MULTILINE)
_TAKES_SELF = re.compile(r"\(\s*(?:&(?:mut )?)?(?:self|cls)\b")


class MergeError(Exception):
    """The block cannot be placed. The message tells the model why."""


class _Edit(NamedTuple):
    start: int
    end: int
    lines: list[str]


@dataclass(frozen=True)
class _Source:
    lines: list[str]
    definitions: tuple[Definition, ...]

    @classmethod
    def read(cls, path: str, text: str) -> "_Source":
        lines = text.removesuffix("\n").split("\n")
        return cls(lines, outline(path, lines))

    @property
    def has_functions(self) -> bool:
        return any(definition.kind != "value" for definition in self.definitions)

    @property
    def opening(self) -> list[str]:
        """What comes before the first definition, such as imports or a licence."""
        return self.lines[: self.definitions[0].comment_start]

    @property
    def between(self) -> list[str]:
        """What comes between the definitions, such as a call that registers one."""
        pairs = zip(self.definitions, self.definitions[1:], strict=False)
        return [line for above, below in pairs for line in self.lines[above.end : below.comment_start]]

    @property
    def closing(self) -> list[str]:
        """What follows the last definition, such as an export or a main block."""
        return self.lines[self.definitions[-1].end :]

    def words_outside(self, definitions: Sequence[Definition] = ()) -> set[str]:
        """Return the words of all but the imports and these definitions."""
        spans = [
            *imports(self.lines),
            *(range(definition.start, definition.end) for definition in definitions),
        ]
        skipped = {number for span in spans for number in span}
        return _words("\n".join(line for number, line in enumerate(self.lines) if number not in skipped))

    def text_of(self, definition: Definition) -> str:
        return "\n".join(self.lines[definition.start : definition.end])

    def is_stub(self, definition: Definition) -> bool:
        """Return whether a function has no code, as when the model wrote `...` for one that stays."""
        body = self.lines[max(definition.body_start, definition.docstring_end) : definition.end]
        if definition.end - definition.start == 1 or definition.body_start >= definition.end:
            return bool(_ONE_LINE_STUB.search(self.lines[definition.end - 1][-200:]))
        return definition.kind != "value" and all(_EMPTY_LINE.fullmatch(line) for line in body)


def defined_names(path: str, text: str) -> set[str]:
    """Return the names of the functions, classes and methods that the text defines."""
    definitions = _Source.read(path, textwrap.dedent(text)).definitions
    return {definition.name for definition in walk(definitions) if definition.kind != "value"}


def merge(
    path: str,
    original: str,
    block: str,
    *,
    shown_whole: bool,
    may_remove: Callable[[str], bool],
    may_add_closing: bool = False,
) -> str:
    """Return the file's new text. `may_remove` says whether a definition that the block lacks is to go."""
    old, new = _Source.read(path, original), _Source.read(path, textwrap.dedent(block))
    if shown_whole and not old.definitions:
        return block
    if shown_whole and _is_whole_file(old, new, may_remove, may_add_closing):
        return textwrap.dedent(block) if block.lstrip("\n")[0].isspace() else block
    if not is_code(path):
        raise MergeError(f"only a part of {path} was shown, so it cannot be replaced")
    if not new.definitions and not imports(new.lines):
        raise MergeError(f"the block for {path} holds no whole function, so it has no clear place")
    merger = _Merger(old, new, may_remove if shown_whole else lambda _name: False)
    if path.endswith(".go"):
        merger.merge_go_imports()
    else:
        merger.merge_imports()
    merger.merge_scope(old.definitions, new.definitions, None)
    return _with_exports(merger.result(), block) + ("\n" if original.endswith("\n") else "")


def _is_whole_file(
    old: _Source, new: _Source, may_remove: Callable[[str], bool], may_add_closing: bool
) -> bool:
    if not new.definitions:
        return False
    kept = {names for names, definition in _qualified(new.definitions) if not new.is_stub(definition)}
    for names, definition in _qualified(old.definitions):
        if not (names in kept or old.is_stub(definition) or any(map(may_remove, names))):
            return False
    if "".join(old.opening).strip() and not "".join(new.opening).strip():
        return False
    if any(
        _has_code(was) and not _has_code(now)
        for was, now in [(old.opening, new.opening), (old.between, new.between)]
    ):
        return False
    if (
        _all_imported_names(old) - _all_imported_names(new) - {names[0] for names in kept}
    ) & new.words_outside():
        return False
    if may_add_closing and _has_code(new.closing):
        return True
    # A closing part that only the block has is an example of use, which merging leaves out.
    return _has_code(old.closing) == _has_code(new.closing)


def _qualified(
    definitions: Sequence[Definition], owners: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Definition]]:
    """Yield each definition with the names that lead to it, since two classes may have the same methods."""
    for definition in definitions:
        names = (*owners, definition.name)
        yield names, definition
        yield from _qualified(definition.members, names)


def _has_code(lines: Sequence[str]) -> bool:
    """A comment does not count, because it may only stand in for the code that was there."""
    return not all(map(_NO_CODE.match, lines))


def _with_exports(text: str, block: str) -> str:
    """Take the block's list of exports if it extends the file's own."""
    old, new = _EXPORTS.search(text), _EXPORTS.search(block)
    if old and new and _words(old[0]) < _words(new[0]) <= _words(text):
        return text[: old.start()] + new[0] + text[old.end() :]
    return text


class _Merger:
    def __init__(self, old: _Source, new: _Source, may_remove: Callable[[str], bool]) -> None:
        self._old = old
        self._new = new
        self._may_remove = may_remove
        self._edits: list[_Edit] = []
        self._words_in_use = self._words_of_real_code()

    def _words_of_real_code(self) -> set[str]:
        """Return the words of the block's functions and of the values that matter, but of no example."""
        known = {definition.name for definition in self._old.definitions}
        words: set[str] = set()
        for definition in self._new.definitions:
            if definition.kind != "value" and not self._is_unwanted_test(definition):
                words |= _words(self._new.text_of(definition))
        # A value uses only those above it, so one pass upwards finds them all.
        for definition in reversed(self._new.definitions):
            if definition.kind == "value" and (definition.name in words or definition.name in known):
                words |= _words(self._new.text_of(definition))
        return words

    def result(self) -> str:
        lines: list[str] = []
        done = 0
        for edit in sorted(self._edits, key=lambda edit: (edit.start, edit.end)):
            if edit.start < done:
                raise MergeError("it defines the same thing twice")
            lines += [*self._old.lines[done : edit.start], *edit.lines]
            done = edit.end
        return "\n".join([*lines, *self._old.lines[done:]])

    def merge_imports(self) -> None:
        """Add the block's new imports, except those that only an example of use needs."""
        old, new = self._old, self._new
        present = {_joined(old.lines, span): span for span in imports(old.lines)}
        own_names = {definition.name for definition in old.definitions}
        added: list[str] = []
        for span in imports(new.lines):
            statement = _joined(new.lines, span)
            names = _imported_names(statement)
            is_needed = not new.has_functions or not names.isdisjoint(self._words_in_use)
            is_needed = is_needed or bool(_OPAQUE_IMPORT.match(statement))
            is_known = statement in present or statement.startswith("package ")
            if is_known or not is_needed or not names.isdisjoint(own_names):
                continue
            outdated = next((known for known in present if self._supersedes(statement, known)), None)
            if outdated:
                lines = present.pop(outdated)
                self._edits.append(_Edit(lines.start, lines.stop, new.lines[span.start : span.stop]))
            else:
                added += _without_names(new.lines[span.start : span.stop], _all_imported_names(old))
        if added:
            self._insert_imports(added)

    def merge_go_imports(self) -> None:
        """Add packages one by one, because Go refuses one that is imported twice or is not used."""
        present = {package for _alias, package in _go_packages(self._old)}
        added = [
            f'import {alias}{" " if alias else ""}"{package}"'
            for alias, package in _go_packages(self._new)
            if package not in present
            and (not self._new.has_functions or self._words_in_use & _words(alias or package))
        ]
        if added:
            self._insert_imports(added)

    def merge_scope(
        self, old: Sequence[Definition], new: Sequence[Definition], parent: Definition | None
    ) -> None:
        """Merge the definitions of the file's top level, or of one class."""
        names = {definition.name for definition in new}
        for definition in old:
            if definition.name not in names and self._may_remove(definition.name):
                self._remove(definition)
        previous: Definition | None = None
        added: set[str] = set()
        for index, definition in enumerate(new):
            if match := self._find(definition, old, is_top_level=parent is None):
                self._replace(match, definition)
                previous = match if match in old else previous
            elif parent is None and (owner := self._class_for_new_method(definition)):
                self._add(definition, owner.members, owner.members[-1], None)
            elif parent or not self._is_example(definition):
                header = self._new.lines[definition.body_start - 1].strip()
                if definition.kind != "value" and f"{definition.name} {header}" in added:
                    raise MergeError(f"it defines `{definition.name}` twice")
                added.add(f"{definition.name} {header}")
                later = {other.name for other in new[index + 1 :]}
                following = next((other for other in old if other.name in later), None)
                self._add(definition, old, previous, following)

    def _find(
        self, wanted: Definition, scope: Sequence[Definition], *, is_top_level: bool
    ) -> Definition | None:
        matches = [other for other in scope if other.name == wanted.name]
        if not matches and is_top_level and wanted.kind == "function":
            # Models often give a method without the class around it.
            matches = [member for other in scope for member in other.members if member.name == wanted.name]
        if len(matches) > 1:
            header = self._new.lines[wanted.start].strip()
            matches = [
                other for other in matches if self._old.lines[other.start].strip() == header
            ] or matches
        if len(matches) > 1:
            raise MergeError(f"the file defines `{wanted.name}` several times; give it inside its class")
        return matches[0] if matches else None

    def _replace(self, old: Definition, new: Definition) -> None:
        if self._new.is_stub(new) and not self._old.is_stub(old):
            return
        indent = indentation(self._old.lines[old.start])
        if old.members and new.members:
            header = self._moved(new.start, _header_end(new), indent)
            self._edits.append(_Edit(old.start, _header_end(old), header))
            self.merge_scope(old.members, new.members, old)
            return
        has_comment = new.comment_start < new.start
        lines = self._moved(new.comment_start, new.end, indent)
        if old.docstring_end and not new.docstring_end and new.body_start < new.end:
            body = new.body_start - new.comment_start
            if indentation(lines[body]) == indentation(self._old.lines[old.body_start]):
                lines[body:body] = self._old.lines[old.body_start : old.docstring_end]
        self._edits.append(_Edit(old.comment_start if has_comment else old.start, old.end, lines))

    def _add(
        self,
        new: Definition,
        scope: Sequence[Definition],
        previous: Definition | None,
        following: Definition | None,
    ) -> None:
        """Insert a new definition beside the neighbour that it has in the block, or else at the end."""
        if not scope:
            end = len(self._old.lines)
            self._edits.append(_Edit(end, end, ["", *self._moved(new.comment_start, new.end, "")]))
            return
        lines = self._moved(new.comment_start, new.end, indentation(self._old.lines[scope[0].start]))
        gap = [""] * self._blank_lines_between(scope)
        if following and not previous:
            self._edits.append(_Edit(following.comment_start, following.comment_start, [*lines, *gap]))
        else:
            end = (previous or scope[-1]).end
            self._edits.append(_Edit(end, end, [*gap, *lines]))

    def _remove(self, definition: Definition) -> None:
        end = definition.end
        while end < len(self._old.lines) and not self._old.lines[end].strip():
            end += 1
        self._edits.append(_Edit(definition.comment_start, end, []))

    def _insert_imports(self, lines: list[str]) -> None:
        old = self._old
        first_definition = old.definitions[0].comment_start if old.definitions else len(old.lines)
        above = [span for span in imports(old.lines) if span.stop <= first_definition]
        if above:
            self._edits.append(_Edit(above[-1].stop, above[-1].stop, lines))
        else:
            self._edits.append(_Edit(first_definition, first_definition, [*lines, "", ""]))

    def _supersedes(self, statement: str, known: str) -> bool:
        """Return whether an import from the same module provides all that is still used of a known one."""
        names = _imported_names(known)
        if _module_of(statement) != _module_of(known):
            return names == _imported_names(statement)
        new_names = {
            definition.name for definition in self._new.definitions if not self._new.is_stub(definition)
        }
        replaced = [
            definition
            for definition in self._old.definitions
            if definition.name in new_names and not definition.members
        ]
        lost = names - _imported_names(statement)
        # A name that the file never used is there for other files to import.
        in_use = self._words_in_use | self._old.words_outside(replaced)
        return lost <= self._old.words_outside() - in_use

    def _class_for_new_method(self, definition: Definition) -> Definition | None:
        if not _TAKES_SELF.search("".join(self._new.lines[definition.start : definition.body_start])):
            return None
        classes = [definition for definition in self._old.definitions if definition.members]
        if len(classes) != 1:
            raise MergeError(f"it is not clear which class `{definition.name}` belongs to")
        return classes[0]

    def _is_example(self, definition: Definition) -> bool:
        """Return whether a new definition only tries out the code, as `result = add(1, 2)` does."""
        if definition.kind == "value":
            return self._new.has_functions and definition.name not in self._words_in_use
        return self._is_unwanted_test(definition)

    def _is_unwanted_test(self, definition: Definition) -> bool:
        has_tests = any(definition.name.lower().startswith("test") for definition in self._old.definitions)
        return definition.name.lower().startswith("test") and not has_tests

    def _blank_lines_between(self, scope: Sequence[Definition]) -> int:
        if len(scope) < 2:
            return 1 if indentation(self._old.lines[scope[0].start]) else 2
        return min(max(scope[-1].comment_start - scope[-2].end, 0), 2)

    def _moved(self, start: int, end: int, indent: str) -> list[str]:
        """Return lines of the block, shifted so that the first one has this indentation."""
        old_indent = indentation(self._new.lines[start])
        return [
            indent + line.removeprefix(old_indent) if line.strip() and line.startswith(old_indent) else line
            for line in self._new.lines[start:end]
        ]


def _header_end(definition: Definition) -> int:
    """The comment above a class's first member belongs to that member."""
    return max(min(definition.body_start, definition.members[0].comment_start), definition.start + 1)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def _go_packages(source: _Source) -> list[tuple[str, str]]:
    return [
        found for span in imports(source.lines) for found in _GO_PACKAGE.findall(_joined(source.lines, span))
    ]


def _all_imported_names(source: _Source) -> set[str]:
    return {name for span in imports(source.lines) for name in _imported_names(_joined(source.lines, span))}


def _without_names(lines: list[str], names: set[str]) -> list[str]:
    """Take names out of an import's braces, because JavaScript refuses one that is imported twice."""
    found = re.fullmatch(r"([^{]*)\{([^{}]*)\}(.*)", "\n".join(lines), re.DOTALL)
    if not found:
        return lines
    parts = [part.strip() for part in found[2].split(",") if part.strip()]
    wanted = [part for part in parts if part.split()[-1] not in names]
    if wanted == parts:
        return lines
    return f"{found[1]}{{ {', '.join(wanted)} }}{found[3]}".split("\n") if wanted else []


def _joined(lines: Sequence[str], span: range) -> str:
    return " ".join(" ".join(lines[span.start : span.stop]).split())


def _module_of(statement: str) -> str:
    found = re.search(r"""\bfrom\s+(\S+)|require\((\S+?)\)""", statement)
    return (found[1] or found[2]).strip("\"';") if found else statement


def _imported_names(statement: str) -> set[str]:
    without_module = re.sub(r"\bfrom\s+\S+|require\(\S+?\)|\s(?:#|//).*", "", statement)
    return set(_WORD.findall(without_module)) - {"import", "as", "const", "let", "var", "use", "type"}
