"""A program that reads a URL, a newline and HTML, and writes Markdown."""

import re
import sys
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_HIDDEN_TAGS = {
    "script",
    "style",
    "noscript",
    "template",
    "svg",
    "canvas",
    "iframe",
    "object",
    "select",
    "nav",
}
_LINKS = {"a": "href", "img": "src", "video": "src", "source": "src"}
_MAX_URL_LENGTH = 2000
# HTML lets some end tags be left out. This maps each tag to the open ones that it closes.
_CLOSES = {
    **dict.fromkeys(("p", "div", "pre", "ul", "ol", "dl", "table", "h1", "h2", "h3", "h4"), ("p",)),
    **dict.fromkeys(("dt", "dd"), ("p", "dt", "dd")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "li": ("p", "li"),
    "tr": ("p", "td", "th", "tr"),
    "tbody": ("p", "td", "th", "tr", "thead", "tbody"),
}


class _Soup(BeautifulSoup):
    """Closes tags as a browser does. Python's parser would nest the items of a minified list or table."""

    def handle_starttag(self, name: str, *args: Any, **kwargs: Any) -> Tag | None:
        self.endData()
        while self.currentTag and self.currentTag.name in _CLOSES.get(name, ()):
            self.popTag()
        return super().handle_starttag(name, *args, **kwargs)


def convert(html: str, url: str) -> str:
    """Return the page at `url` as Markdown, with absolute links."""
    soup = _Soup(html.replace("<![", "<!-["), "html.parser")  # A stray "<![" can stop the parser.
    if base := soup.find("base", href=True):
        url = _absolute(url, str(base["href"])) or url
    for tag in soup.find_all(True):
        if tag.name in _HIDDEN_TAGS:
            tag.extract()
        elif tag.name == "title":
            tag.name = "p"  # Otherwise it would run into the first words of the page.
        elif (name := _LINKS.get(tag.name)) and tag.has_attr(name):
            tag[name] = _absolute(url, str(tag[name]))
    # Escapes would spoil the names that the model copies from a page.
    converter = MarkdownConverter(
        heading_style="atx", escape_underscores=False, escape_asterisks=False, table_infer_header=True
    )
    try:
        text = converter.convert_soup(soup)
    except (RecursionError, ValueError):
        # The page is nested too deeply or malformed, but its words can still be read.
        text = soup.get_text(" ")
    return re.sub(r"\n{4,}", "\n\n", text).strip()  # Code may have two blank lines in a row.


def _absolute(base: str, link: str) -> str:
    """Return the link's absolute URL, or an empty one for a script, inline data and the like."""
    try:
        url = urljoin(base, link.strip())
    except ValueError:
        return ""
    followable = url.lower().startswith(("http:", "https:", "mailto:")) and len(url) <= _MAX_URL_LENGTH
    return url.replace(" ", "%20") if followable else ""


if __name__ == "__main__":
    address, _, page = sys.stdin.buffer.read().decode().partition("\n")
    sys.stdout.buffer.write(convert(page, address).encode(errors="replace"))
