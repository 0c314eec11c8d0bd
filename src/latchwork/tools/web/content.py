"""From a page's bytes to the text that the model reads."""

import asyncio
import codecs
import contextlib
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE

from latchwork.text import NotTextError, clean, decode, sniff
from latchwork.tools.base import ToolError

CONVERSION_SECONDS = 30.0

_HTML = ("text/html", "application/xhtml+xml")
_TEXTUAL = re.compile(r"|text/.+|application/(.+\+|x-|x-nd)?(json|xml|yaml|toml|javascript|sh)")
_DECLARED = re.compile(
    rb"""(?:<meta[^<>]{0,200}?charset|<\?xml[^<>]{0,99}?encoding)\s*=[\s"']*([\w.:-]+)""", re.IGNORECASE
)
# As browsers read them: pages that name the narrow set use the wide one.
_WIDER = {"iso8859-1": "cp1252", "gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932"}
_NO_GUIDE = ("ascii", "punycode", "unicode-escape", "raw-unicode-escape")


def is_textual(media_type: str) -> bool:
    """A page that names no type is judged later, by its bytes."""
    return bool(_TEXTUAL.fullmatch(media_type))


async def readable(data: bytes, media_type: str, charset: str | None, url: str) -> str:
    is_html = media_type in _HTML or (not media_type and b"<html" in data[:1024].lower())
    if not charset and (is_html or "xml" in media_type) and (found := _DECLARED.search(data[:4096])):
        charset = re.sub("(?i)utf-?16.*", "utf-8", found[1].decode())  # or it could not have been read
    try:
        text = decoded(data, charset)
    except NotTextError:
        raise ToolError("The page is binary, not text.") from None
    return await _as_markdown(text, url) if is_html else text


def decoded(data: bytes, charset: str | None) -> str:
    """A byte order mark outranks the charset; with neither, the bytes are judged as a file's are."""
    with contextlib.suppress(LookupError, ValueError):
        name = codecs.lookup(charset or "ascii").name
        if name not in _NO_GUIDE and (name.startswith("utf-16-") or not sniff(data).bom):
            data = clean(data.decode(_WIDER.get(name, name), "replace")).encode()
    return decode(data)


async def _as_markdown(html: str, url: str) -> str:
    """In a process of its own: unlike a thread it can be stopped, and it gives its memory back."""
    # -P keeps the workspace's own modules from being imported.
    command = sys.executable, "-P", "-m", "latchwork.tools.web.to_markdown"
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
    try:
        async with asyncio.timeout(CONVERSION_SECONDS):
            markdown, _ = await process.communicate(f"{url}\n{html}".encode())
    except TimeoutError:
        raise ToolError(f"The page could not be converted within {CONVERSION_SECONDS:g} s.") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode:
        raise ToolError("The page's HTML could not be converted.")
    return markdown.decode()
