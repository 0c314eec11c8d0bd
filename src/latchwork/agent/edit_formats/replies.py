"""Read the files out of a reply, in the ways that small models write them."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from latchwork.agent.edit_formats import intent
from latchwork.agent.edit_formats.merge import MergeError, defined_names, merge
from latchwork.agent.edit_formats.references import mentioned_paths
from latchwork.agent.edit_formats.selection import Selection
from latchwork.workspace.files.outline import is_code, languages_of, outline

_FENCE = re.compile(r"( {0,8})(`{3,}|~{3,})([^`]*)")
# A line that is only a file's name, perhaps dressed as a heading, a label or a comment.
_LABEL = re.compile(
    r"""
    (?: [\s\#*`>/<!;_-]*\s | [\#*`]* | \d+\.\s[*`]* )
    (?: (?:(?:new|updated|fixed|modified)\s)? (?:file\s?name|file|path) [*`]* :? [\s*`]+ )?
    ["']? (?P<path> [\w.@~/\[] [^\s:*`"']* )
    (?: \s\([^()]*\) )? [\s:*`"'>/-]*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FILES_WITHOUT_SUFFIX = {"Makefile", "Dockerfile", "Gemfile", "Rakefile", "Justfile", "LICENSE", "README"}
_DIFF = re.compile(r"^(?:@@ -\d|\*\*\* Begin Patch|<<<<<<< SEARCH)", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^(?:#|//).*", re.MULTILINE)
_MAX_LABEL = 300


class UnusableReplyError(Exception):
    """Nothing of the reply can be written. The message tells the model why."""


@dataclass(frozen=True)
class Block:
    heading: str  # The last line of text before the block.
    info: str  # What follows the opening fence.
    text: str
    fence: str = "```"

    @property
    def language(self) -> str:
        word = re.split(r"[\s:]", self.info, maxsplit=1)[0].lower()
        return "" if "." in word else word


@dataclass
class ReplyEdits:
    """What a reply asks for."""

    files: dict[str, str] = field(default_factory=dict)  # The new text of each file, by path.
    skipped_tests: list[str] = field(default_factory=list)
    prose: str = ""


def split_blocks(text: str) -> tuple[list[Block], str]:
    """Return the fenced blocks of a reply, and the text around them."""
    blocks: list[Block] = []
    prose: list[str] = []
    heading = ""
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        opening = _FENCE.fullmatch(line.rstrip())
        if not opening:
            prose.append(line)
            heading = line if line.strip() else heading
            continue
        indent, fence, info = opening.groups()
        body: list[str] = []
        depth = 1
        for inner in lines:
            marker = _FENCE.fullmatch(inner.rstrip())
            if marker and marker[2].startswith(fence) and len(marker[1]) <= len(indent) + 3:
                if marker[3].strip() and len(body) == 1 and _label_of(body[0]):
                    # The model opened a fence too early, before the file's name.
                    heading, info = body.pop(), marker[3]
                    prose.append(heading)
                    continue
                # A fence that names a language opens a block inside this one, as in a README.
                depth += 1 if marker[3].strip() else -1
            if not depth:
                break
            body.append(inner.removeprefix(indent))
        if depth:
            raise UnusableReplyError("a code block was not closed, so it may have been cut off")
        if _label_of(heading):
            prose = prose[: len(prose) - prose[::-1].index(heading) - 1]
        _drop_lead_in(prose)
        blocks.append(Block(heading, info.strip(), "".join(f"{line}\n" for line in body), fence))
        heading = ""
    return blocks, re.sub(r"\n{3,}", "\n\n", "\n".join(prose)).strip()


def _drop_lead_in(prose: list[str]) -> None:
    """Remove a last sentence such as "Here is the fix:", since the answer is shown without the blocks."""
    last = next((index for index in reversed(range(len(prose))) if prose[index].strip()), None)
    if last is not None and prose[last].rstrip().endswith(":"):
        before, full_stop, _ = prose[last].rpartition(". ")
        prose[last] = before + full_stop.strip()


class EditParser:
    """Decides which file each block is for, and what that file's new text is."""

    def __init__(self, request: str, selection: Selection, is_test: Callable[[str], bool]) -> None:
        self._request = request
        self._selection = selection
        self._originals = selection.originals
        self._is_test = is_test

    def read(self, reply: str) -> ReplyEdits:
        blocks, prose = split_blocks(reply)
        edits = ReplyEdits(prose=prose)
        by_path: dict[str, list[str]] = {}
        blocks = [part for block in _with_labels_joined(blocks) for part in self._one_for_each_file(block)]
        for block, following in zip_longest(blocks, blocks[1:]):
            if block.language in ("diff", "patch") or _DIFF.search(block.text):
                raise UnusableReplyError("it holds a diff, and not the new code itself")
            path, text = self._place(block, taken=list(by_path))
            if path is None or not text.strip() or self._copies_another_file(path, text):
                continue
            if _may_contain(path, "markdown") and following and _may_be_the_rest(block, following):
                raise UnusableReplyError(f"it is not clear where {path} ends; fence it with four backticks")
            if self._is_test(path) and not intent.asks_to_edit_test(self._request, path):
                edits.skipped_tests.append(path)
            else:
                by_path.setdefault(path, []).append(text)
        for path, texts in by_path.items():
            edits.files[path] = self._new_text(path, texts)
        if all(text == self._originals.get(path) for path, text in edits.files.items()):
            # Otherwise a change that merging left out would pass for a finished task.
            for path, texts in by_path.items():
                if not all(_is_quoted(text, self._originals[path]) for text in texts):
                    raise UnusableReplyError(f"it changes no function of {path}")
        return edits

    def _copies_another_file(self, path: str, text: str) -> bool:
        """Return whether the model has copied out one shown file under the name of another."""
        if path not in self._originals or posixpath.basename(path) in self._request:
            return False
        names = defined_names(path, text)
        if not names or self._shared_names(path, text):
            return False
        return any(
            names == defined_names(other, original) and _is_quoted(original, text)
            for other, original in self._originals.items()
        )

    def _one_for_each_file(self, block: Block) -> list[Block]:
        """Split a block that holds several files, each under a comment with its name."""
        known = {*self._originals, *self._selection.new_files}
        starts = [
            found.start()
            for found in _COMMENT_LINE.finditer(block.text)
            if found.start() and (name := _label_of(found[0])) in known and is_code(name or "")
            if not any(f"\n{found[0]}\n" in text for text in self._originals.values())
        ]
        if (
            not starts
            or block.language in ("markdown", "md")
            or (_label_of(block.heading) or "").endswith(".md")
        ):
            return [block]
        parts = [
            block.text[start:end].rstrip("\n") + "\n"
            for start, end in zip([0, *starts], [*starts, len(block.text)], strict=True)
        ]
        return [replace(block, text=parts[0]), *(Block("", block.language, part) for part in parts[1:])]

    def _place(self, block: Block, taken: Sequence[str]) -> tuple[str | None, str]:
        """Return the block's file, if it has one, and its text without a line that only names that file."""
        first_line, _, rest = block.text.partition("\n")
        inner = _label_of(first_line)
        text = block.text
        if inner:
            inner = self._known_path(inner)
            if not self._originals.get(inner, "").startswith(f"{first_line}\n"):
                text = rest.lstrip("\n")
        outer = next(iter(mentioned_paths(block.info)), None) or _label_of(block.heading)
        if outer and _is_a_command(block, outer):
            outer = None
        if outer and inner and self._known_path(outer) != inner and inner not in self._originals:
            return self._known_path(outer), block.text
        named = inner or outer
        if named:
            return self._known_path(named), text
        return self._guess(block, taken), text

    def _known_path(self, name: str) -> str:
        """Return the shown file that a name means, for models shorten paths and invent folders."""
        path = posixpath.normpath(name)
        candidates = [*self._originals, *self._selection.new_files]
        if path in candidates or path in self._selection.project_files:
            return path
        matches = [
            candidate
            for candidate in candidates
            if f"/{candidate}".lower().endswith(f"/{path}".lower()) or path.endswith(f"/{candidate}")
        ]
        if len(matches) > 1:
            raise UnusableReplyError(f"{name} could be {' or '.join(matches)}")
        return matches[0] if matches else path

    def _guess(self, block: Block, taken: Sequence[str]) -> str | None:
        """Find the file of a block that has no label. An example of use, or of output, has none."""
        candidates = [*self._selection.new_files, *self._originals]
        candidates = [path for path in candidates if not block.language or _may_contain(path, block.language)]
        scores = {path: self._shared_names(path, block.text) for path in candidates}
        best = max(scores.values(), default=0)
        if best:
            # A model may copy the tests in beside the code that they test.
            sharing = [path for path in candidates if scores[path] and not self._is_test(path)]
            best = max((scores[path] for path in sharing), default=best)
            candidates = [path for path in sharing or candidates if scores[path] == best]
        elif named := self._named_in_heading(block):
            return named
        else:
            candidates = [
                path
                for path in candidates
                if path not in taken and not self._is_test(path) and self._could_be_content(path, block.text)
                if self._is_tied_to(path, block)
            ]
            candidates = [path for path in candidates if path in self._selection.new_files] or candidates
        mentioned = [path for path in candidates if posixpath.basename(path) in block.heading]
        requested = [path for path in candidates if posixpath.basename(path) in self._request]
        candidates = mentioned or requested or candidates
        if len(candidates) > 1:
            raise UnusableReplyError(f"a block names no file, and could be {' or '.join(candidates[:3])}")
        return candidates[0] if candidates else None

    def _named_in_heading(self, block: Block) -> str | None:
        """Return the file that a sentence such as "Create `util.py`:" gives the block's definitions to."""
        paths = [path for path in mentioned_paths(block.heading) if f"`{path}`" in block.heading]
        if len(paths) == 1 and is_code(paths[0]) and defined_names(paths[0], block.text):
            return self._known_path(paths[0]) if self._could_be_content(paths[0], block.text) else None
        return None

    def _is_tied_to(self, path: str, block: Block) -> bool:
        """Return whether anything ties the block to the file, which it would otherwise replace by chance."""
        original = self._originals.get(path)
        if original is None or defined_names(path, block.text):
            return True
        old, new = (set(re.findall(r"\w+", text)) for text in (original, block.text))
        is_alike = bool(old) and len(old & new) * 2 >= len(old)
        name = posixpath.basename(path)
        return is_alike or name in block.heading or (name in self._request and bool(block.language))

    def _shared_names(self, path: str, text: str) -> int:
        """Count the definitions that the text has in common with a file, or that the request asks of it."""
        if path in self._originals:
            return len(_all_names(path, text) & _all_names(path, self._originals[path]))
        return sum(name in self._request for name in defined_names(path, text))

    def _could_be_content(self, path: str, text: str) -> bool:
        if not is_code(path):
            return True
        if posixpath.basename(path) in text.partition("\n")[0]:
            return False  # It shows how to run the file.
        names = {name for name in defined_names(path, text) if not name.lower().startswith("test")}
        is_script = "sh" in languages_of(path) or not defined_names(path, self._originals.get(path, ""))
        stem = re.escape(posixpath.splitext(posixpath.basename(path))[0])
        imports_it = re.search(rf"^(?:from|import|>>>) .*\b{stem}\b", text, re.MULTILINE)
        return not imports_it and (bool(names) or is_script)

    def _new_text(self, path: str, texts: Sequence[str]) -> str:
        original = self._originals.get(path)
        # A model often quotes the old code before it gives the new.
        changed = [text for text in dict.fromkeys(texts) if not _is_quoted(text, original or "")]
        changed = changed or [texts[-1]]
        with_functions = [text for text in changed if defined_names(path, text)]
        changed = with_functions or changed
        names = [name for text in changed for name in defined_names(path, text)]
        can_combine = original is not None and with_functions and len(names) == len(set(names))
        if len(changed) > 1 and not can_combine:
            raise UnusableReplyError(f"it gives several versions of {path}")
        if original is None:
            return changed[0]
        try:
            for text in changed:
                original = merge(
                    path,
                    original,
                    text,
                    shown_whole=self._selection.is_whole(path),
                    may_remove=lambda name: len(changed) == 1 and intent.asks_to_remove(self._request, name),
                    may_add_closing=intent.asks_for_script(self._request),
                )
        except MergeError as error:
            raise UnusableReplyError(str(error)) from None
        return original


def _label_of(line: str) -> str | None:
    label = _LABEL.fullmatch(line.strip()) if len(line) <= _MAX_LABEL else None
    if not label:
        return None
    path = label["path"]
    name = posixpath.basename(path)
    is_dotfile = re.fullmatch(r"\.[a-z][\w.-]+", name)
    has_folder_and_suffix = re.fullmatch(r"[\w.-]+(?:/[\w.-]+)*/[\w-]+\.[a-z]\w*", path)
    if languages_of(path) or name in _FILES_WITHOUT_SUFFIX or is_dotfile or has_folder_and_suffix:
        return path
    return None


def _with_labels_joined(blocks: Sequence[Block]) -> list[Block]:
    """Treat a block that holds only a file's name as the label of the next block."""
    joined: list[Block] = []
    label = ""
    for block in blocks:
        if _label_of(block.heading):
            joined.append(block)
        elif _label_of(block.text):
            label = block.text.strip()
            continue
        else:
            joined.append(replace(block, heading=label or block.heading))
        label = ""
    return joined


def _may_be_the_rest(block: Block, following: Block) -> bool:
    """Return whether a bare fence inside a document may have been taken for its end."""
    has_label = _label_of(following.heading) or _label_of(following.text.partition("\n")[0])
    return block.fence == following.fence and not following.info and not has_label


def _is_a_command(block: Block, path: str) -> bool:
    return (
        block.language in ("sh", "bash", "shell", "console")
        and is_code(path)
        and not _may_contain(path, "sh")
    )


def _may_contain(path: str, language: str) -> bool:
    return language in languages_of(path) or language == posixpath.basename(path).lower()


def _all_names(path: str, text: str) -> set[str]:
    values = {definition.name for definition in outline(path, text.split("\n")) if definition.name.isupper()}
    return defined_names(path, text) | values


def _is_quoted(text: str, original: str) -> bool:
    return " ".join(text.split()) in " ".join(original.split())
