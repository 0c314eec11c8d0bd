"""Find the files that a Markdown text imports with `@path`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from latchwork.utils import paths

if TYPE_CHECKING:
    from markdown_it.token import Token

# An @ after a letter or a slash is part of an e-mail address, a URL or a package's version.
_MENTION = re.compile(
    r"""(?<![^\s(\[*"'>:\uff08\uff1a])@((?:\\ |[^\s\0@`<>#,;|\u3001\u3002\uff0c]){1,1024})"""
)
_CLOSING_PUNCTUATION = ".:!?)]*_\"'\uff09"


def mentioned_files(text: str, folders: Sequence[Path]) -> list[Path]:
    """Return the existing files that the text's prose names. A name is tried in each folder in turn."""
    # Most texts name no file, and are spared the import of the Markdown parser.
    if not any(_find(name, folders) for name in set(_MENTION.findall(text))):
        return []
    found = [_find(name, folders) for name in dict.fromkeys(mentions(text))]
    return [path for path in found if path]


def mentions(text: str) -> list[str]:
    """Return what follows each `@` that starts a word, outside code and comments."""
    from markdown_it import MarkdownIt

    # Emphasis would take the underscores out of a name such as __init__.py.
    parser = MarkdownIt("commonmark").disable(["emphasis", "link", "text_join"])
    names = []
    for block in parser.parse(text):
        if block.type == "html_block" and not block.content.lstrip().startswith(("<!--", "<pre")):
            [block] = parser.parseInline(block.content)
        names += _MENTION.findall("".join(_prose(block.children or [])))
    return names


def _prose(tokens: Sequence["Token"]) -> Iterator[str]:
    for token in tokens:
        is_escaped_sign = token.type == "text_special" and token.content == "@"
        yield token.content if token.type.startswith("text") and not is_escaped_sign else " "


def _find(mention: str, folders: Sequence[Path]) -> Path | None:
    """Return the file that a mention names, with or without the punctuation at its end."""
    name = re.sub(r"\\([ _])", r"\1", mention).replace("\\", "/")
    for spelling in dict.fromkeys([name, name.partition("](")[0].rstrip(_CLOSING_PUNCTUATION)]):
        for folder in dict.fromkeys(folders):
            path = paths.absolute_path(spelling, folder)
            # Only a name with a suffix may differ in case, or else the tag @license would import LICENSE.
            if "." in spelling and not os.path.lexists(path):
                path = paths.in_any_case(folder, spelling)
            if os.path.isfile(path):  # noqa: PTH113
                return path
    return None
