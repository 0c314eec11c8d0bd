"""Choose the code that a model without tools is shown.

Relevance starts at what the request names, at the failing tests and at their tracebacks. From there it
spreads to the definitions that they use, and weakens with each step. The most relevant code is shown until
the room is used up: short files whole, and of long files only the relevant definitions.
"""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from latchwork.agent.edit_formats.references import ProjectIndex, mentioned_paths
from latchwork.workspace.files.outline import Definition, imports, is_code, languages_of, outline

SHORT_FILE = 2500  # Characters. A longer file takes a small model minutes to write out again.
_SHORT_TEST_FILE = 1200
_MAX_FILES = 60
_MAX_IMPORT_DEPTH = 4
_MAX_TESTS = 3
_MAX_TERMS = 12
_MAX_REQUEST = 4000  # Characters. Words to search for are taken only from this much of the request.
_MAX_SCANNED = 50_000_000  # Characters.
_MAX_FILES_PER_TERM = 20
_MAX_IMPORT_LINES = 15
_TINY_PROJECT = 6  # Files. The source of such a project is offered whether or not a clue leads to it.

# How relevant each kind of clue makes a file or a definition.
_NAMED = 1.5
_IN_TRACEBACK = 1.2
_FAILING_TEST = 1.0
_SEARCH_HIT = 0.6
_IMPORTED = 0.3
_THRESHOLD = 0.2
# The share of its relevance that a definition passes on.
_TO_WHAT_A_TEST_USES = 0.9
_TO_WHAT_CODE_USES = 0.5
_TO_MEMBERS = 0.5
_TO_SPECIAL_METHODS = 0.7  # Code uses `__getitem__` and its like without naming them.

_WORD = re.compile(r"[A-Za-z_]\w*")
_CODE_TERM = re.compile(r"`[^`\n]*`|\b\w+(?=\()|\b[A-Za-z]*_\w+|\b\w*[a-z][A-Z]\w*")


@dataclass(frozen=True)
class Clues:
    request: str
    failing_tests: Sequence[str] = ()
    failure_output: str = ""  # With the check's command.
    wanted_files: Sequence[str] = ()  # Those that the model tried to write without having seen them.
    expected_files: Sequence[str] = ()  # Those that must exist at the end.


@dataclass(frozen=True)
class Excerpt:
    path: str
    text: str
    file_text: str
    is_test: bool

    @property
    def is_whole(self) -> bool:
        return self.text == self.file_text


@dataclass(frozen=True)
class Selection:
    excerpts: Sequence[Excerpt] = ()  # The most relevant comes first.
    new_files: Sequence[str] = ()  # The request names these, and they do not exist.
    project_files: Collection[str] = ()

    @cached_property
    def originals(self) -> dict[str, str]:
        """The whole text of each file that is shown."""
        return {excerpt.path: excerpt.file_text for excerpt in self.excerpts}

    def is_whole(self, path: str) -> bool:
        return any(excerpt.path == path and excerpt.is_whole for excerpt in self.excerpts)


@dataclass(eq=False)
class _File:
    path: str
    text: str
    is_test: bool
    relevance: float = 0.0

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def parts(self) -> list["_Part"]:
        parts = []
        for definition in outline(self.path, self.lines):
            part = _Part(self, definition)
            part.members = [_Part(self, member, part) for member in definition.members]
            parts += [part, *part.members]
        return parts

    @property
    def is_short(self) -> bool:
        return len(self.text) <= (_SHORT_TEST_FILE if self.is_test else SHORT_FILE)

    @property
    def only_re_exports(self) -> bool:
        """Whether it imports, and defines nothing of its own, as a package's entry point often does."""
        return bool(imports(self.lines)) and all(part.name.startswith("__") for part in self.parts)

    def part_at(self, line: int) -> "_Part | None":
        covering = [part for part in self.parts if part.definition.start <= line < part.definition.end]
        return covering[-1] if covering else None


@dataclass(eq=False)
class _Part:
    """A definition of a file. The members of a class are parts of their own."""

    file: _File
    definition: Definition
    parent: "_Part | None" = None
    members: list["_Part"] = field(default_factory=list)
    relevance: float = 0.0

    @property
    def name(self) -> str:
        return self.definition.name.rpartition(".")[2]

    @property
    def own_lines(self) -> range:
        definition = self.definition
        return range(definition.comment_start, definition.body_start if self.members else definition.end)

    @cached_property
    def words(self) -> set[str]:
        """The identifiers that its code uses. A docstring mentions many that it does not."""
        definition = self.definition
        docstring = range(definition.body_start, definition.docstring_end)
        numbers = (
            number for number in range(definition.start, self.own_lines.stop) if number not in docstring
        )
        return set(_WORD.findall("\n".join(self.file.lines[number] for number in numbers)))

    def lines_to_show(self) -> set[int]:
        """Return its own lines, and those of the class around it that make it readable."""
        shown = set(self.own_lines)
        if self.parent:
            shown.update(self.parent.own_lines)
            shown.update(range(self.parent.definition.members[-1].end, self.parent.definition.end))
        return shown


def select(index: ProjectIndex, clues: Clues, room: int) -> Selection:
    """Choose at most `room` bytes of the project."""
    ranking = _Ranking(index, clues)
    ranking.rank()
    # A missing file that only an attachment names is not asked for.
    asked_for = " ".join([clues.request.partition("<attachment ")[0], *clues.expected_files])
    named = filter(languages_of, mentioned_paths(asked_for))
    new_files = [path for path in named if not index.find(path) and not path.startswith(("/", ".."))]
    return Selection(_fill(ranking.files.values(), room), new_files, index.paths)


class _Ranking:
    def __init__(self, index: ProjectIndex, clues: Clues) -> None:
        self.files: dict[str, _File] = {}
        self._index = index
        self._is_test = index.is_test
        self._clues = clues
        self._terms = _unique(_WORD.findall(" ".join(_CODE_TERM.findall(clues.request[:_MAX_REQUEST]))))

    def rank(self) -> None:
        index, clues = self._index, self._clues
        for path in (*index.named_in(clues.request), *clues.wanted_files):
            self._add(path, _NAMED)
        self._add_failing_tests()
        self._add_frames(f"{clues.request}\n{clues.failure_output}")
        self._add_imports()
        self._add_search_hits(self._terms)
        if not self._has_source():
            used = [word for part in self._parts() if part.relevance for word in sorted(part.words)]
            self._add_search_hits(_unique([*_WORD.findall(clues.request[:_MAX_REQUEST]), *used]))
        self._mark_requested_definitions()
        self._spread()
        if not self._has_source() or len(index.paths) <= _TINY_PROJECT:
            self._add_whole_project()

    def _add(self, path: str, relevance: float) -> _File | None:
        if path not in self.files:
            if len(self.files) >= _MAX_FILES or not self._index.may_show(path):
                return None
            text = self._index.read(path)
            if text is None:
                return None
            self.files[path] = _File(path, text, self._is_test(path))
        file = self.files[path]
        file.relevance = max(file.relevance, relevance)
        return file

    def _add_failing_tests(self) -> None:
        index = self._index
        names = _unique(re.sub(r"\[.*\]$", "", name) for name in self._clues.failing_tests)[:_MAX_TESTS]
        in_output = [path for path in index.named_in(self._clues.failure_output) if self._is_test(path)]
        for name in names:
            words = _WORD.findall(name)
            # unittest names a module, where other runners name a file.
            modules = (
                "/".join(words[first:last]) for last in range(len(words), 0, -1) for first in (0, last - 1)
            )
            in_modules = (path for module in modules for path in index.module(module) if self._is_test(path))
            paths = (
                index.named_in(name) or [*filter(None, [next(in_modules, None)])] or in_output[:_MAX_TESTS]
            )
            title = name.rpartition(" > ")[2]
            for file in filter(None, (self._add(path, _FAILING_TEST) for path in paths)):
                matches = [
                    part for part in file.parts if part.name in (title, *words[-2:]) and not part.members
                ]
                in_class = [part for part in matches if part.parent and part.parent.name in words]
                for part in in_class or matches:
                    part.relevance = _FAILING_TEST
        if not names:
            for path in index.named_in(self._clues.failure_output)[:_MAX_TESTS]:
                self._add(path, _FAILING_TEST)

    def _add_frames(self, text: str) -> None:
        test_frames = 0
        for path, line in self._index.frames_in(text)[: _MAX_FILES // 2]:
            is_test = self._is_test(path)
            test_frames += is_test
            if is_test and test_frames > _MAX_TESTS:
                continue
            relevance = _FAILING_TEST if is_test else _IN_TRACEBACK
            file = self._add(path, relevance)
            if file and (part := file.part_at(line)):
                part.relevance = max(part.relevance, relevance)

    def _add_imports(self) -> None:
        """Bring in what the files so far import. Most of it is shown only if the code uses it."""
        level = list(self.files.values())
        for depth in range(_MAX_IMPORT_DEPTH):
            following = []
            for file in level:
                tested = self._index.tested_by(file.path) if file.is_test else []
                for path in _unique([*tested, *self._index.imported_by(file.path, file.text)]):
                    is_new = path not in self.files
                    imported = self._add(path, 0)
                    if imported is None:
                        continue
                    is_direct = file.is_test and not depth and not imported.is_test
                    if is_direct and (path in self._clues.failure_output or not imported.only_re_exports):
                        imported.relevance = max(imported.relevance, _IMPORTED)
                    if is_new:
                        following.append(imported)
            level = following

    def _add_search_hits(self, terms: Sequence[str]) -> None:
        """Bring in the files that contain these words. A word that is in many files says little."""
        long_terms = [term for term in terms if len(term) > 2]
        hits: dict[str, list[str]] = {term: [] for term in long_terms[:_MAX_TERMS]}
        scanned = 0
        for path in sorted(filter(is_code, self._index.paths)) if hits else ():
            text = self._index.read(path) or ""
            scanned += len(text)
            if scanned > _MAX_SCANNED:
                break
            for term, paths in hits.items():
                if term in text and len(paths) <= _MAX_FILES_PER_TERM and re.search(rf"{term}\b", text):
                    paths.append(path)
        for term, paths in sorted(hits.items(), key=lambda hit: len(hit[1])):
            if len(paths) > _MAX_FILES_PER_TERM:
                continue
            relevance = _SEARCH_HIT / math.sqrt(len(paths) or 1)
            for file in filter(None, (self._add(path, 0) for path in paths if not self._is_test(path))):
                for part in file.parts:
                    if term in part.words:
                        part.relevance = max(part.relevance, relevance)
                if not file.parts:
                    file.relevance = max(file.relevance, relevance)

    def _add_whole_project(self) -> None:
        """With nothing else to go by, show the source files nearest to the top, and the README."""
        paths = [path for path in self._index.paths if is_code(path) or path.lower() == "readme.md"]
        paths = [path for path in paths if not self._is_test(path)]
        for path in sorted(paths, key=lambda path: (path.count("/"), path))[: _MAX_FILES // 3]:
            self._add(path, _THRESHOLD)

    def _mark_requested_definitions(self) -> None:
        words = set(_WORD.findall(self._clues.request[:_MAX_REQUEST]))
        for part in self._parts():
            if part.file.is_test:
                continue
            if part.name in self._terms:
                part.relevance = max(part.relevance, _NAMED)
            elif part.name in words:
                part.relevance = max(part.relevance, _SEARCH_HIT)

    def _spread(self) -> None:
        """Pass relevance on from each definition to those that it uses, the most relevant first."""
        by_name: defaultdict[str, list[_Part]] = defaultdict(list)
        for part in self._parts():
            by_name[part.name].append(part)
        queue = [(-part.relevance, order, part) for order, part in enumerate(self._parts()) if part.relevance]
        heapq.heapify(queue)
        order = len(self._parts())
        while queue:
            negated, _, part = heapq.heappop(queue)
            if -negated < part.relevance:
                continue  # It has been passed on since, with more.
            for other, relevance in self._passed_on(part, by_name):
                if relevance > max(other.relevance, _THRESHOLD / 2):
                    other.relevance = relevance
                    order += 1
                    heapq.heappush(queue, (-relevance, order, other))

    def _passed_on(self, part: _Part, by_name: dict[str, list[_Part]]) -> Iterable[tuple[_Part, float]]:
        is_test = part.file.is_test
        passed = part.relevance * (_TO_WHAT_A_TEST_USES if is_test else _TO_WHAT_CODE_USES)
        for word in sorted(part.words - {part.name}):
            others = [other for other in by_name.get(word, ()) if is_test or not other.file.is_test]
            # Of several methods with one name, the one in a class that is known to matter is meant.
            likely = [other for other in others if not other.parent or other.parent.relevance >= _THRESHOLD]
            for other in others:
                yield (
                    other,
                    passed / math.sqrt(len(likely)) if other in likely else passed / (1 + len(others)),
                )
        if part.parent:
            yield part.parent, passed
        for member in part.members:
            if is_test and member.name.lower().startswith("test"):
                continue
            is_special = member.name.startswith("__") or member.name in ("setUp", "constructor")
            is_used = any(member.name in other.words for other in self._failing_parts)
            if is_used:
                share = _TO_WHAT_A_TEST_USES
            elif is_special:
                share = _TO_SPECIAL_METHODS
            else:
                share = _TO_MEMBERS
            yield member, part.relevance * share

    @cached_property
    def _failing_parts(self) -> list[_Part]:
        return [part for part in self._parts() if part.file.is_test and part.relevance >= _FAILING_TEST]

    def _parts(self) -> list[_Part]:
        return [part for file in self.files.values() for part in file.parts]

    def _has_source(self) -> bool:
        return any(not file.is_test for file in self.files.values())


def _fill(files: Collection[_File], room: int) -> list[Excerpt]:
    """Take the most relevant code that fits. The tests get at most a third of the room."""
    candidates: list[tuple[float, _File, set[int]]] = []
    for file in files:
        relevant = [part for part in file.parts if part.relevance >= _THRESHOLD and not part.members]
        every_line = set(range(len(file.lines)))
        relevance = max([file.relevance, *(part.relevance for part in relevant)])
        if file.is_test and relevance < _TO_WHAT_A_TEST_USES * _TO_SPECIAL_METHODS / 2:
            continue
        if file.is_short or not file.parts:
            candidates.append((relevance, file, every_line))
        elif relevant:
            candidates += [(part.relevance, file, part.lines_to_show()) for part in relevant]
        elif len(file.text) <= room // 2:
            candidates.append((file.relevance, file, every_line))
        else:
            # Nothing says which part of this long file matters, so show as many as fit, from the top.
            candidates += [(file.relevance / 2, file, part.lines_to_show()) for part in file.parts]
    shown: dict[_File, set[int]] = {}
    room_for_tests = room // 3
    for relevance, file, lines in sorted(candidates, key=lambda candidate: -candidate[0]):
        if relevance < _THRESHOLD / 2:
            break
        if file not in shown:
            lines = lines | _import_lines(file)
        limit = min(room, room_for_tests) if file.is_test else room
        size = _size(file, lines - shown.get(file, set()))
        if size > limit and not file.parts and relevance >= _NAMED:
            lines = _first_lines(file, limit // 2)
            size = _size(file, lines)
        if size <= limit:
            shown.setdefault(file, set()).update(lines)
            room -= size
            room_for_tests -= size if file.is_test else 0
    return [_excerpt(file, lines) for file, lines in shown.items()]


def _size(file: _File, lines: Collection[int]) -> int:
    return sum(len(file.lines[number].encode()) + 1 for number in lines) + len(file.path)


def _first_lines(file: _File, room: int) -> set[int]:
    return set(range(file.text.count("\n", 0, room)))


def _import_lines(file: _File) -> set[int]:
    return set([number for span in imports(file.lines) for number in span][:_MAX_IMPORT_LINES])


def _excerpt(file: _File, numbers: set[int]) -> Excerpt:
    if all(number in numbers or not line.strip() for number, line in enumerate(file.lines)):
        return Excerpt(file.path, file.text, file.text, file.is_test)
    lines: list[str] = []
    for number in sorted(numbers):
        # A gap gets a blank line and no marker, which a small model would copy into its reply.
        if lines and number - 1 not in numbers:
            lines.append("")
        lines.append(file.lines[number])
    return Excerpt(file.path, "\n".join(lines), file.text, file.is_test)


def _unique(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))
