"""Every look-up is answered from a table, and every connection goes to our own loopback server."""

import asyncio
import gzip
import re
import socket
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from latchwork.tools.base import ToolError
from latchwork.tools.web import download
from latchwork.tools.web.to_markdown import convert
from latchwork.tools.web.tool import WebFetch
from latchwork.utils.text import NotTextError
from tests.support.website import page, redirect, website

pytestmark = pytest.mark.anyio

PUBLIC, PUBLIC_6 = "93.184.216.34", "2606:2800:220:1::1"
HELLO = page("hello", "text/plain")


class Web:
    def __init__(self, scratch, stack):
        self.scratch, self._stack = scratch, stack
        self.names = {"site.test": [PUBLIC], "wiki.test": ["10.0.0.7"]}
        self.dialled, self.down = [], set()
        self.pages = {"/": HELLO}
        self.serve()

    def serve(self, tls=None):
        self.server = self._stack.enter_context(website(self.pages, tls))

    def resolve(self, host, port, *_, **__):
        if host == "nowhere.test":
            raise socket.gaierror
        return [(0, 0, 0, "", (each, port)) for each in self.names.get(host.rstrip("."), [host])]

    async def fetch(self, url="http://site.test/", allow=(), denied=None):
        return (await WebFetch(allow, 1000, self.scratch, denied).run(WebFetch.params(url=url))).text


@pytest.fixture
async def web(tmp_path, monkeypatch):
    real_connect = socket.socket.connect

    def connect(self, address):
        web.dialled.append(address[:2])
        if address[0] in web.down or self.family != socket.AF_INET:
            raise ConnectionRefusedError
        real_connect(self, ("127.0.0.1", web.server.port))

    with ExitStack() as stack:
        web = Web(tmp_path, stack)
        monkeypatch.setattr(socket, "getaddrinfo", web.resolve)
        monkeypatch.setattr(socket.socket, "connect", connect)
        yield web


PRIVATE = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 192.0.0.192
255.255.255.255 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::ffff:100.64.0.1 ::10.0.0.1
64:ff9b::7f00:1 64:ff9b:1::1 2002:a00:1:: 2002:: 2001::1"""


async def test_no_form_of_a_private_address_is_dialled(web):
    for address in PRIVATE.split():
        web.names["site.test"] = [PUBLIC, address]
        for host in ("site.test", f"[{address}]" if ":" in address else address):
            with pytest.raises(ToolError, match=r"not a public address.*web\.allow_hosts"):
                await web.fetch(f"http://{host}/")
    assert web.dialled == []


async def test_each_public_address_is_tried_in_turn(web):
    addresses = web.names["site.test"] = [PUBLIC_6, "64:ff9b::5db8:d822", "93.184.216.35", PUBLIC]
    web.down = {"93.184.216.35"}
    assert await web.fetch() == "hello"
    assert web.dialled[-2:] == [(each, 80) for each in addresses[-2:]]
    web.down.add(PUBLIC)
    with pytest.raises(ToolError, match=r"No connection to site\.test"):
        await web.fetch()


async def test_a_name_that_changes_its_answer_gains_nothing(web, monkeypatch):
    answers = iter([PUBLIC])
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda _, port, *a, **k: web.resolve(next(answers, "10.0.0.7"), port)
    )
    web.pages["/a"] = redirect("/")
    with pytest.raises(ToolError, match="not a public"):
        await web.fetch("http://site.test:81/a")
    assert web.dialled == [(PUBLIC, 81)]
    assert [headers["host"] for _, headers in web.server.seen] == ["site.test:81"]


async def test_a_listed_host_opens_only_itself(web):
    for entry in ("wiki.test", "WIKI.test.", "wiki.test:80", "http://wiki.test/"):
        assert await web.fetch("http://wiki.test/", ["[", entry]) == "hello"
    web.pages["/out"] = redirect("http://10.0.0.7/")
    for path, entry in [("", "wiki.test:81"), ("", "test"), ("", "10.0.0.7"), ("out", "wiki.test")]:
        with pytest.raises(ToolError, match="not a public"):
            await web.fetch(f"http://wiki.test/{path}", [entry])
    assert len(web.dialled) == 5


async def test_a_redirect_is_named_and_judged_by_the_deny_rules(web):
    web.pages |= {"/a": redirect("b"), "/b": HELLO}
    assert await web.fetch("http://site.test/a") == "[redirected to http://site.test/b]\nhello"
    with pytest.raises(ToolError, match="deny rule"):
        await web.fetch("http://site.test/a", denied=lambda url: url == "http://site.test/b")
    assert [path for path, _ in web.server.seen] == ["/a", "/b", "/a"]


async def test_no_cookie_key_or_proxy_is_used(web, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://me:secret@127.0.0.1:1")
    web.pages["/a"] = redirect("/")
    await web.fetch("http://site.test/a")
    assert set(web.server.seen[1][1]) == {"host", "accept", "accept-encoding", "user-agent"}
    assert web.dialled == [(PUBLIC, 80)] * 2


async def test_tls_is_checked_against_the_name_and_ssl_cert_file(web, monkeypatch):
    authority, context, names = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("site.test").configure_cert(context)
    context.sni_callback = lambda _, name, __: names.append(name)
    web.serve(context)
    web.names["other.test"] = [PUBLIC]
    monkeypatch.setenv("SSL_CERT_FILE", str(web.scratch / "ca.pem"))
    with pytest.raises(ToolError, match="SSL_CERT_FILE"):
        await web.fetch("https://site.test/")
    authority.cert_pem.write_to_path(web.scratch / "ca.pem")
    assert await web.fetch("https://site.test/") == "hello"
    with pytest.raises(ToolError, match="certificate"):
        await web.fetch("https://other.test/")
    assert names == ["site.test", "other.test"]


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("file:///notes.txt", "Not a whole"),
        ("site.test/a", "Not a whole"),
        ("http://site.test:99999/", "Not a"),
        ("http://a\nb/", "Not a usable URL"),
        ("http://me:secret@site.test/", "password"),
        ("http://nowhere.test/", "cannot be found"),
    ],
)
async def test_a_bad_url_is_refused_unsent(web, url, reason):
    with pytest.raises(ToolError, match=reason):
        await web.fetch(url)
    assert web.dialled == []


REFUSED = {
    "after 5 redirects": redirect("/"),
    "Not a whole": redirect("ftp://site.test/"),
    "HTTP 503": (503, {}, b"busy"),
    "application/pdf": page(None, "application/pdf"),
    "binary": page(b"\1\0\0\0\2", ""),
    "over the limit": page(None, content_length="5000001"),
    "the limit of": page(bytes(5_000_001)),
    "5,000,000 bytes": page(gzip.compress(bytes(5_000_001)), content_encoding="gzip"),
    "damaged": page(gzip.compress(b"hello")[:-9], content_encoding="gzip"),
    "unknown": page("hello", content_encoding="br"),
    "connection broke": page("hel", content_length="5"),
}


@pytest.mark.parametrize("reason", REFUSED)
async def test_an_unusable_answer_is_a_clear_result(web, reason):
    web.pages["/"] = REFUSED[reason]
    with pytest.raises(ToolError, match=reason):
        await web.fetch()


async def test_a_page_that_never_ends_is_given_up(web, monkeypatch):
    monkeypatch.setattr(download, "SECONDS", 0.05)
    web.pages["/"] = page(None)
    with pytest.raises(ToolError, match="did not arrive"):
        await web.fetch()


async def test_a_slow_conversion_is_killed(web, monkeypatch):
    started, start = [], asyncio.create_subprocess_exec

    async def watched(*command, **how):
        started.append(await start(*command, **how))
        return started[0]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", watched)
    monkeypatch.setattr(download, "CONVERSION_SECONDS", 0.01)
    web.pages["/"] = page("<div>x" * 500_000)
    with pytest.raises(ToolError, match="could not be converted within"):
        await web.fetch()
    assert started[0].returncode == -9


async def test_text_comes_as_it_is_in_any_charset(web):
    text = '{"a_b": "<b>café €</b>"}'
    for each in [
        page(gzip.compress(text.encode()), "application/ld+json", content_encoding="gzip"),
        page(text.encode("cp1252"), "text/plain; charset=ISO-8859-1"),
        page(text.encode("iso8859-15"), 'text/plain; charset="iso-8859-15"'),
        page(text.encode("utf-8-sig"), "text/plain; charset=koi8-r"),
        page(text.encode("utf-16"), "text/plain; charset=utf-16"),
        page(text.encode("utf-16-be"), "text/plain; charset=utf-16be"),
        page(text, "text/plain; charset=nonsense"),
        page(text, ""),
    ]:
        web.pages["/"] = each
        assert await web.fetch() == text


async def test_html_is_read_in_its_meta_charset_without_importing_from_the_workspace(web, monkeypatch):
    (web.scratch / "bs4.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(web.scratch)
    web.pages["/"] = page("<meta charset='koi8-r'><h1>Привет</h1>".encode("koi8-r"))
    assert await web.fetch() == "# Привет"


async def test_a_long_page_continues_in_a_file_that_is_never_written_through_a_link(web):
    lines = [f"line {number}" for number in range(1000)]
    web.pages["/"] = page("\n".join(lines), "text/plain")
    result = await web.fetch()
    *shown, note = result.split("\n")
    name, offset = re.search(r"read_file (\S+) with offset=(\d+)", note).groups()
    assert len("\n".join(shown)) <= 1000
    assert shown + Path(name).read_text().split("\n")[int(offset) - 1 :] == lines
    Path(name).unlink()
    Path(name).symlink_to(web.scratch / "other")
    assert await web.fetch() == result
    assert not (web.scratch / "other").exists()


def test_markdown_keeps_what_a_reader_sees_with_absolute_links():
    html = """<title>T</title><base href="/docs/"><style>p{}</style><script>x()</script><nav>Menu</nav>
    <!-- note --><p>snake_case <a href="a b">next</a> <a href="javascript:x()">run</a> <a href="//[">bad</a>
    <pre>if a &lt; b:\n    pass</pre>"""
    assert convert(html, "https://site.test/x") == (
        "T\n\nsnake_case [next](https://site.test/docs/a%20b) run bad\n\n```\nif a < b:\n    pass\n```"
    )


def test_omitted_end_tags_and_stray_declarations_are_read_as_a_browser_reads_them():
    html = "<![odd[ x ]]><ul><li>a<li>b</ul><table><tr><th>c<th>d<tr><td>e<td>f</table>"
    assert convert(html, "http://site.test/") == "* a\n* b\n\n| c | d |\n| --- | --- |\n| e | f |"


def test_a_deeply_nested_page_still_gives_its_words():
    assert convert("<div>" * 2000 + "deep<script>x</script>", "http://site.test/") == "deep"


@given(st.binary(), st.sampled_from([None, "utf-7", "utf-16", "idna", "zlib", "a\0", "sjis", "punycode"]))
def test_any_bytes_in_any_charset_are_sendable_text_or_binary(data, charset):
    try:
        text = download.decoded(data, charset)
    except NotTextError:
        return
    assert b"\0" not in text.encode()
