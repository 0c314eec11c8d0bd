import sys

from tests.support.projects import write
from tests.support.server import finish, http_error, say

SPY = """
import sys, latchwork.__main__, latchwork.run.turn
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
        assert hooks == ran.requests[0].tool_names
        assert ran.stderr.rindex("hook ") < ran.stderr.index(first_sign_of_a_request)
