"""Rules on paths, addresses and whole tools."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latchwork.permissions.policy import Permissions


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("rules").resolve() / "repo"
    for folder in ("secrets", "src", "../vault"):
        (root / folder).mkdir(parents=True)
    links = {"link": "secrets", "src/key": "../secrets/key", "vault": "../vault", "cafe\u0301": "secrets"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    return root


def kind(root, tool, path, allow=(), deny=()):
    return Permissions(allow, deny, root).decide(tool, {"path": path}).kind


@pytest.mark.parametrize(
    "pattern", ["secrets/**", "secrets", "secrets/", "./secrets/*", "/secrets", "**/key"]
)
def test_a_path_is_denied_however_it_is_reached(root, pattern):
    deny = [f"read_file({pattern})"]
    for path in ("./secrets//key", "src/../secrets/key", f"{root}/secrets/key", "../repo/secrets/key"):
        assert kind(root, "read_file", path, ["read_file"], deny) == "deny"
    for path in ("link/key", "src/key", "SECRETS/Key", "caf\xe9/key"):
        assert kind(root, "read_file", path, ["read_file"], deny) == "deny"
    assert kind(root, "read_file", "secrets.py", deny=deny) == "no_match"


@pytest.mark.parametrize(
    ("pattern", "path", "denied"),
    [
        (".env", "a/b/.env", True),
        (".env", "/elsewhere/.env", True),
        ("*.{pem,key}", "a/b.pem", True),
        ("vault/**", "../vault/x", True),
        ("~/notes/**", "~/notes/a", True),
        ("/etc/**", "/etc/passwd", True),
        ("app/[id]/*", "app/[id]/page", True),
        ("repo", "src/a", False),
        ("./a", "src/a", False),
        ("src/*.py", "src/a/b.py", False),
    ],
)
def test_what_a_path_pattern_fits(root, pattern, path, denied):
    assert (kind(root, "read_file", path, deny=[f"read_file({pattern})"]) == "deny") is denied


@pytest.mark.parametrize(
    ("named", "refused"),
    [
        ("read_file", {"read_file", "edit_file", "search"}),
        ("write_file", {"write_file", "edit_file"}),
        ("edit_file", {"write_file", "edit_file"}),
        ("search", {"search"}),
    ],
)
def test_a_denied_path_is_closed_to_the_tools_that_do_the_same(root, named, refused):
    deny = [f"{named}(secrets/**)"]
    tools = ("read_file", "write_file", "edit_file", "search")
    assert {tool for tool in tools if kind(root, tool, "secrets/key", deny=deny) == "deny"} == refused
    assert {tool for tool in tools if kind(root, tool, "secrets/key", deny=[named]) == "deny"} == {named}
    assert Permissions([], deny, root).hides(root / "secrets/key") is ("search" in refused)
    assert not Permissions([], deny, root).hides(root / "src/a")


def test_an_allow_rule_counts_only_where_the_path_really_leads(root):
    allow = ["write_file(src/**)", "write_file(*.md)"]
    assert kind(root, "write_file", "src/a", allow) == kind(root, "edit_file", "a/b.md", allow) == "allow"
    for path in ("src/key", "src/../a", "/tmp/a.md"):
        assert kind(root, "write_file", path, allow) == "no_match"


@settings(deadline=None)
@given(st.text("ab*?[]{},\\!) \xe9", min_size=1, max_size=7))
def test_always_allows_that_file_and_no_other(root, name):
    permissions = Permissions([], [], root)
    permissions.allow_from_now("write_file", {"path": name})
    assert permissions.decide("edit_file", {"path": f"./{name}"}).kind == "allow"
    for other in {"a", "b", "ab", f"src/{name}"} - {name}:
        assert permissions.decide("write_file", {"path": other}).kind == "no_match"


@settings(deadline=None)
@given(st.text("a/.*?[]^-{},\\~", min_size=1, max_size=4), st.text("a/.~\0\ud800", max_size=6))
def test_deny_beats_the_same_allow_rule_for_any_pattern_and_path(root, pattern, path):
    rules = [f"read_file({pattern})"]
    assert kind(root, "read_file", path, rules, rules) != "allow"


@pytest.mark.parametrize(
    ("pattern", "url", "allowed", "denied"),
    [
        ("https://a.test/*", "https://a.test/x?y", True, True),
        ("https://a.test/*", "HTTPS://me@A.test.:443", True, True),
        ("https://a.test/*", "http://a.test:81/", False, True),
        ("a.test", "https://a.test/x", True, True),
        ("a.test", "https://a.test@b.test/", False, False),
        ("https://*.a.test/*", "https://b.test/x.a.test/", False, True),
        ("a.test/docs/*", "https://a.test/x/../%64ocs/y", True, True),
        ("a.test/docs/*", "https://a.test/docs/../y", False, False),
        ("a.test", "https://[broken", False, True),
    ],
)
def test_what_an_address_pattern_fits(root, pattern, url, allowed, denied):
    rules = [f"web_fetch({pattern})"]
    assert (Permissions(rules, [], root).decide("web_fetch", {"url": url}).kind == "allow") is allowed
    assert (Permissions([], rules, root).decide("web_fetch", {"url": url}).kind == "deny") is denied


def test_mcp_tools_are_matched_by_name_in_any_case(root):
    permissions = Permissions(["mcp__github__*"], ["MCP__*__delete*"], root)
    assert permissions.decide("mcp__GitHub__list", {}).kind == "allow"
    assert permissions.decide("mcp__GitHub__deleteRepo", {}).kind == "deny"
    assert permissions.rule_allows("mcp__GitHub__list") and not permissions.rule_allows("mcp__db__list")
    assert permissions.allow_from_now("mcp__db__list", {"path": "x"}) == "mcp__db__list"
    assert permissions.decide("mcp__db__list", {}).kind == "allow"
