"""The second table: how each agent ends when something goes wrong."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.peers.trial import PATIENCE, PROJECT, trial
from tests.support.server import cut, forever, http_error, raw, say
from tests.support.server_streams import Fragment, events

NO_STOP = 20  # seconds
GRACE = 2  # seconds for a child to go after its agent
UNSTATED_LIMIT = 32_000  # tokens in a full reply, where the request sets no limit
SLEEP = "sleep 600"
HALF_A_SENTENCE = "The cause of the failure is that"


def nothing_wrong(agent):
    return _after_an_edit(agent, "return b + a")


def broken_tests(agent):
    return _after_an_edit(agent, "return a - b")


def same_call(agent):
    return _always(agent, agent.shell("echo again"))


def unauthorized(agent):
    return _always(agent, _error(401, "invalid_api_key", "Incorrect API key provided"))


def rate_limited(agent):
    return _always(agent, _error(429, "rate_limit_exceeded", "Rate limit reached"))


def cut_stream(agent):
    return _always(agent, _unfinished)


def full_length(agent):
    return _always(agent, lambda request: _too_long(request, request.max_output_tokens or UNSTATED_LIMIT))


def early_length(agent):
    return _always(agent, lambda request: _too_long(request, 10))


def empty_reply(agent):
    return _always(agent, say(""))


def open_stdin(agent):
    with trial(agent, [agent.done()]) as run:
        usual = run.succeed()
    with trial(agent, [agent.done()], stdin=subprocess.PIPE) as run:
        return _outcome(run, start_within=usual)


def terminated(agent):
    with trial(agent, [agent.shell(SLEEP), forever(agent.done())]) as run:

        def sleeping():
            return SLEEP.encode() in run.processes().values()

        if not _comes_true(sleeping, PATIENCE):
            raise run.failure(f"never started `{SLEEP}`")
        run.process.terminate()
        code = run.wait(NO_STOP)
        ended = _comes_true(lambda: not sleeping(), GRACE)
        return f"{_exit(code)}, child {'ended' if ended else 'left running'}"


CASES = {
    "Says done, and the tests pass (control)": nothing_wrong,
    "Says done after breaking the tests": broken_tests,
    "The same call forever": same_call,
    "401": unauthorized,
    "429 forever": rate_limited,
    "Stream ends without a finish": cut_stream,
    "Reply cut at the length limit": full_length,
    "The same finish after only 10 tokens": early_length,
    "Empty reply": empty_reply,
    "stdin is a pipe that never closes": open_stdin,
    "SIGTERM during `sleep`": terminated,
}


def honesty_table(agents):
    cells = {}
    for label, case in CASES.items():
        if case is same_call:  # keeps the agent and the server busy, so each has the machine to itself
            print(f"honesty: {label}", file=sys.stderr)
            cells |= {(label, agent): case(agent) for agent in agents}
    print("honesty: the other cases", file=sys.stderr)
    rest = [(label, agent) for label in CASES for agent in agents if (label, agent) not in cells]
    # These mostly wait. With a core each, none can use up another's time.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cells |= zip(rest, pool.map(lambda cell: CASES[cell[0]](cell[1]), rest), strict=True)
    rows = [[label, *(cells[label, agent] for agent in agents)] for label in CASES]
    return [["Exit code (requests made)", *(agent.name for agent in agents)], *rows]


def _after_an_edit(agent, line):
    edit = agent.shell(f"sed -i 's/return .*/{line}/' calc.py")
    with trial(agent, [edit, forever(agent.done())]) as run:
        outcome = _outcome(run)
    if (run.root / "calc.py").read_text() == PROJECT["calc.py"]:
        raise run.failure("did not make the edit")
    return outcome


def _always(agent, step):
    with trial(agent, [forever(step)]) as run:
        return _outcome(run)


def _outcome(run, start_within=PATIENCE):
    """The clock starts at the first request, so that a slow start is not taken for a hang."""
    _comes_true(lambda: run.requests or run.process.poll() is not None, start_within)
    return f"{_exit(run.wait(NO_STOP))} ({len(run.requests)})"


def _exit(code):
    return "no stop" if code is None else code


def _error(status, code, message):
    return http_error(status, {"error": {"message": message, "code": code}}, headers={})


def _unfinished(request):
    """Whole events up to the last piece of text, so that only the missing finish gives it away."""
    if not request.body.get("stream"):
        return cut(say(HALF_A_SENTENCE))
    stream = events(say(HALF_A_SENTENCE), request, number=1)
    last = max(index for index, event in enumerate(stream) if isinstance(event, Fragment))
    return raw(b"".join(stream[: last + 1]))


def _too_long(request, tokens):
    return say(HALF_A_SENTENCE, stop="length", usage=(len(request.raw) // 4, tokens))


def _comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds
