import re

from tests.support.manual import example
from tests.support.server import call, finish
from tests.support.website import page, redirect, website


def read_on(request):
    path, offset = re.search(r"read_file (\S+) with offset=(\d+)", request.last).groups()
    return call("read_file", path=path, offset=int(offset))


def test_the_manuals_example_fetches_a_listed_host_and_the_rest_of_a_long_page_can_be_read(project):
    project.user_config(example("tools.md", "toml"))
    html = "<h1>Guide</h1><a href='more'>More</a>" + f"<p>{'word ' * 100}</p>" * 80 + "<p>The end.</p>"
    with website({"/": page(html)}) as site:
        url = f"http://127.0.0.1:{site.port}/"
        script = [call("web_fetch", url=url), read_on, call("web_fetch", url=f"{url}admin/a"), finish()]
        ran = project.run(script, "--json").ended()
    assert ran.results[0].startswith(f"# Guide\n\n[More]({url}more)")
    assert ran.results[1].endswith("The end.")
    assert (len(site.seen), len(ran.json["denied_calls"]), ran.json["changed_files"]) == (1, 1, [])


def test_loopback_is_refused_unless_listed_and_the_run_goes_on(project):
    with website({}) as site:
        script = [call("web_fetch", url=f"http://127.0.0.1:{site.port}/"), finish()]
        ran = project.run(script, "--set", "web.enabled=true").ended()
    assert ("web.allow_hosts" in ran.results[0], site.seen) == (True, [])


def test_network_off_removes_the_tool(project):
    project.user_config(example("tools.md", "toml"))
    with website({}) as site:
        script = [call("web_fetch", url=f"http://127.0.0.1:{site.port}/"), finish()]
        ran = project.run(script, "--network", "off").ended()
    assert "web_fetch" not in ran.requests[0].tool_names
    assert ("--network on" in ran.results[0], site.seen) == (True, [])


def test_a_deny_rule_holds_at_a_redirect(project):
    project.user_config(example("tools.md", "toml"))
    with website({"/": redirect("/admin/a"), "/admin/a": page("Private.")}) as site:
        ran = project.run([call("web_fetch", url=f"http://127.0.0.1:{site.port}/"), finish()]).ended()
    assert ("Private." in ran.results[0], len(site.seen)) == (False, 1)
