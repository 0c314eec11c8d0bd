"""What a script tells the scripted server to do with one request."""

import json
import threading
from dataclasses import dataclass
from typing import Any

ESTIMATED = "estimated"  # a token for every four bytes of the request and of the reply


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str | None = None  # None: the server makes a fresh one


@dataclass(frozen=True)
class Answer:
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str | None = None
    stop: str = "end"  # or "length", "refusal", and on Anthropic's wire "pause"
    usage: Any = ESTIMATED  # or (input, output), (input, output, cache read, cache write), None


@dataclass(frozen=True)
class Whole:
    """A response that is sent exactly as given."""

    status: int
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class Cut:
    answer: Answer
    cleanly: bool


@dataclass(frozen=True)
class Silent:
    after_first_chunk: bool
    pings: bool


@dataclass(frozen=True)
class Held:
    step: Any
    until: threading.Event


@dataclass(frozen=True)
class Forever:
    step: Any


def say(text, *, usage=ESTIMATED, stop="end", thinking=None):
    return Answer(text, (), thinking, stop, usage)


def call(name, /, **arguments):
    return raw_call(name, json.dumps(arguments))


def raw_call(name, arguments_text, id=None):
    return Answer(calls=(Call(name, arguments_text, id),))


def calls(*steps, text="", usage=ESTIMATED, stop="end", thinking=None):
    return Answer(text, tuple(each for step in steps for each in step.calls), thinking, stop, usage)


def finish(summary="done", status="complete", **more):
    return call("finish", status=status, summary=summary, **more)


def http_error(status, body=None, headers=None):
    """`body` is JSON data, text or bytes. Without `headers`, it asks for a wait of a millisecond."""
    if body is None:
        body = {"error": {"message": f"scripted HTTP {status}"}}
    if not isinstance(body, str | bytes):
        body = json.dumps(body)
    headers = {"retry-after-ms": "1"} if headers is None else headers
    data = body.encode() if isinstance(body, str) else body
    return Whole(status, data, {"content-type": "application/json", **headers})


def raw(data, content_type="text/event-stream"):
    return Whole(200, data, {"content-type": content_type})


def cut(step, *, cleanly=False):
    """Stop inside the last fragment. `cleanly` ends the HTTP body properly all the same."""
    return Cut(step, cleanly)


def silent(after_first_chunk=False, *, pings=False):
    """Hold the socket until shutdown. `pings` sends keep-alives meanwhile."""
    return Silent(after_first_chunk, pings)


def held(step, until):
    return Held(step, until)


def forever(step):
    return Forever(step)
