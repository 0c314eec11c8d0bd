import sys

from tests.support.projects import write
from tests.support.server import call, calls, finish, http_error, say

SPY = """
import sys, latchwork.__main__, latchwork.runtime.turn
from latchwork.tools.base import Tool

def descendants(kind):
    return [each for child in kind.__subclasses__() for each in (child, *descendants(child))]

def announcing(hook):
    return lambda self: (print("hook", self.name, file=sys.stderr, flush=True), hook(self))

for kind, hook in [(each, each.on_turn_start) for each in descendants(Tool)]:
    kind.on_turn_start = announcing(hook)
latchwork.__main__.main()
"""


def test_each_tools_hook_fires_once_a_turn_before_the_model_runs(project):
    spied = {"program": (sys.executable, "-c", SPY)}
    eventful = [http_error(500), say(""), finish(), write("ok"), finish()]
    first = project.run(eventful, "--verify", "test -e ok", **spied).ended()
    second = project.resume("last", [write("more"), finish()], **spied).ended()

    for ran, first_sign_of_a_request in ((first, "retry in"), (second, "→ write_file")):
        hooks = [line.split()[1] for line in ran.stderr.splitlines() if line.startswith("hook ")]
        assert sorted(hooks) == sorted([*ran.requests[0].tool_names, "apply_patch"])
        assert ran.stderr.rindex("hook ") < ran.stderr.index(first_sign_of_a_request)


WITHOUT_HOOK = """
import latchwork.__main__
from latchwork.tools.commands import RunTests
del RunTests.on_turn_start
latchwork.__main__.main()
"""


def test_the_latch_outlives_its_turn_and_only_the_hook_lifts_it(project):
    tries = [calls(call("run_tests")), finish(), finish()]
    project.run(tries, "--verify", "test -e ok", "--max-test-failures", "1").ended("TEST_ITERATION_LIMIT")
    project.write({"ok": ""})

    unhooked = project.resume("last", tries, program=(sys.executable, "-c", WITHOUT_HOOK))
    assert unhooked.results[-1].startswith("AGENT_E_TEST_ITERATION_LIMIT")

    hooked = project.resume("last", tries, "--jsonl").ended()
    assert not hooked.results[-1].startswith("AGENT_E_TEST_ITERATION_LIMIT")
    assert [event["latched"] for event in hooked.events if event["type"] == "breaker"] == [False]
