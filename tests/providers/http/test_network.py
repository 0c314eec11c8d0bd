"""Proxies and certificates. Every name resolves to loopback, so nothing leaves this machine."""

import os
import socket
import ssl
import sys

import pytest
import trustme

from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.http.network import find_proxy
from latchwork.providers.resolve import ModelConfig
from tests.support.server import ScriptedServer, say
from tests.support.server_clients import connect

pytestmark = pytest.mark.anyio
REMOTE = "http://models.test:{port}/v1"


@pytest.fixture(autouse=True)
def closed_world(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))


@pytest.mark.parametrize(
    ("url", "no_proxy", "answer"),
    [
        (REMOTE, "other.test", "proxied"),
        (REMOTE, "[::1],fd00::/8,models.test", "direct"),
        ("http://127.0.0.1:{port}/v1", "", "direct"),
    ],
)
async def test_a_proxy_is_used_except_for_no_proxy_and_loopback(monkeypatch, url, no_proxy, answer):
    with ScriptedServer([say("proxied")]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        async with connect("openai", say("direct"), base_url=url) as client:
            assert (await client.send()).text == answer
        assert proxy.connections == (answer == "proxied")


@pytest.mark.parametrize(
    ("host", "entry", "exempt"),
    [
        ("api.models.test", "*", True),
        ("api.models.test", "a, .MODELS.test", True),
        ("api.models.test", "*.models.test:443", True),
        ("api.models.test", "models.test:80", False),
        ("api.models.test", "dels.test", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("[2001:db8::1]", "[2001:db8::1]:443", True),
    ],
)
def test_no_proxy_takes_suffixes_ports_and_networks(host, entry, exempt):
    environ = {"https_proxy": "http://proxy.test", "no_proxy": entry}
    assert (find_proxy(ModelConfig("openai", "m", f"https://{host}/v1"), environ) is None) == exempt


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("ALL_PROXY", "socks5://me:secret@proxy.test:1080"),
        ("HTTPS_PROXY", "ftp://me:secret@proxy.test"),
        ("HTTPS_PROXY", "http://me:secret@proxy.test:port"),
        ("SSL_CERT_FILE", "missing.pem"),
        ("SSL_CERT_FILE", __file__),
    ],
)
async def test_an_unusable_variable_is_named_without_its_password(monkeypatch, variable, value):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv(variable, value)
    with pytest.raises(AgentError) as caught:
        async with connect("openai", base_url="https://models.test/v1"):
            pass
    assert caught.value.reason is ExitReason.CONFIG
    assert variable in caught.value.cause and "secret" not in caught.value.cause


async def test_plain_http_loads_no_certificates(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    async with connect("openai", say("ok")) as client:
        assert (await client.send()).text == "ok"


async def test_a_private_ca_works_once_it_is_configured(monkeypatch, tmp_path):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with connect("openai", say("ok"), tls=context) as client:
        error = await client.failure()
    assert (error.reason, error.retryable) == (ExitReason.UNREACHABLE, False)
    assert "certificate" in error.cause and "SSL_CERT_FILE" in error.next_steps[0]

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with connect("openai", say("ok"), tls=context) as client:
        assert (await client.send()).text == "ok"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a bound, deaf port does not refuse")
async def test_a_refused_connection_is_unreachable_and_costs_nothing():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        async with connect("ollama", base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}") as client:
            error = await client.failure()
    assert (error.reason, error.retryable, error.lost) == (ExitReason.UNREACHABLE, True, False)
    assert "refused" in error.cause


async def test_a_bundle_meant_for_other_programs_adds_to_the_usual_certificates(monkeypatch, tmp_path):
    usual, company = trustme.CA(), trustme.CA()
    usual.cert_pem.write_to_path(tmp_path / "usual.pem")
    company.cert_pem.write_to_path(tmp_path / "company.pem")
    monkeypatch.setattr("certifi.where", lambda: str(tmp_path / "usual.pem"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "company.pem"))
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path))
    for authority in (usual, company):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        async with connect("openai", say("ok"), tls=context) as client:
            assert (await client.send()).text == "ok"
