"""Replay streams that real services sent, and compare our reading of each with the vendor's SDK's.

    python benchmarks/recorded_streams.py FOLDER...

The folders hold other projects' cassettes, in the YAML of vcrpy, Ruby's VCR or go-vcr. They are no part of
this project. Each stream is served on loopback, and the address that it was recorded from is never contacted.
The exit status is 1 if the text, the calls, the stop reason or the usage of any stream differs.

Some services add to an API what its SDK does not know. Such a stream is counted apart, under the name of
the addition, and is compared with the SDK's reading after that one correction.
"""

import argparse
import asyncio
import base64
import gzip
import json
import re
import sys
import threading
import warnings
from collections import Counter
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field, fields
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import openai
import yaml
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import CompletionUsage

from latchwork.config.settings import ModelSettings
from latchwork.core.messages import Request, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.http.client import HttpModel
from latchwork.providers.resolve import resolve_model

APIS = {
    "/messages": "messages",
    ":streamRawPredict": "messages",
    "/responses": "responses",
    "/chat/completions": "chat",
}
PROVIDERS = {"messages": "anthropic", "responses": "openai", "chat": "openai-compatible"}
STOPS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence", "stop", "tool_calls", "completed"), "end"),
    **dict.fromkeys(("max_tokens", "max_output_tokens", "length"), "length"),
    "content_filter": "refusal",
    "pause_turn": "pause",
}
QUESTION = [{"role": "user", "content": "Hello."}]


@dataclass(frozen=True)
class Recording:
    name: str
    host: str
    api: str
    body: bytes


@dataclass(frozen=True)
class Reading:
    """A reply. `usage` has the whole prompt, the output, and the prompt's cached and newly cached parts."""

    text: str
    calls: list
    stop: str | None
    usage: tuple | None
    additions: list = field(default_factory=list, compare=False)


@dataclass(frozen=True)
class Failure:
    """The stream gave no reply. `is_reported` means that the service itself sent an error in it."""

    cause: str
    is_reported: bool
    additions: tuple = ()


class CassetteLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
    """Reads Ruby's tag for bytes, and skips the Python objects that some cassettes have."""


CassetteLoader.add_constructor("!binary", lambda _, node: base64.b64decode(node.value))
CassetteLoader.add_constructor(None, lambda *_: None)


def recordings(folder):
    """Yield each successful stream of our three APIs in the cassettes below the folder."""
    for path in sorted(folder.rglob("*.y*ml")):
        data = path.read_bytes()
        cassette = yaml.load(data, CassetteLoader) if b"text/event-stream" in data else None
        if not isinstance(cassette, dict):
            continue
        interactions = cassette.get("interactions") or cassette.get("http_interactions") or []
        for number, interaction in enumerate(interactions, 1):
            request, response = interaction["request"], interaction["response"]
            url = urlsplit(request.get("uri") or request["url"])
            api = next((api for ending, api in APIS.items() if url.path.endswith(ending)), None)
            status = response.get("code") or response["status"]["code"]
            if api and status == 200 and "text/event-stream" in str(response.get("headers")):
                yield Recording(f"{path}#{number}", url.netloc, api, body_of(response))


def body_of(response):
    body = response.get("body") or response.get("content") or ""
    if isinstance(body, dict):
        body = base64.b64decode(body["base64_string"]) if "base64_string" in body else body["string"]
    data = body.encode() if isinstance(body, str) else body
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


class Replay(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@contextmanager
def replay_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Replay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class SilentListener:
    def text(self, _):
        pass

    reasoning = notice = text


async def our_reading(api, url):
    settings = ModelSettings(name=f"{PROVIDERS[api]}/recorded", base_url=f"{url}/v1")
    async with aclosing(HttpModel(resolve_model(settings, {}), settings)) as model:
        try:
            reply = await model.send(Request("", (UserMessage("Hello."),)), SilentListener())
        except ProviderError as error:
            return Failure(error.cause, "failed during the reply" in error.cause)
    if reply.call_missing and reply.usage is None:
        return Failure("the service refused a call that the model wrote", is_reported=True)
    calls = [(call.id, call.name, parsed(call.arguments)) for call in reply.calls]
    usage = reply.usage
    counts = usage and (
        usage.prompt_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    )
    return Reading(reply.text, calls, reply.stop, counts)


def parsed(arguments):
    try:
        return json.loads(arguments or "{}")
    except ValueError:
        return arguments


class Vendors:
    """The vendors' SDKs, pointed at the replay server."""

    def __init__(self, server, url):
        self._server = server
        # A proxy from the environment must not be used for loopback.
        self._anthropic = anthropic.Anthropic(
            base_url=url, api_key="none", http_client=anthropic.DefaultHttpxClient(trust_env=False)
        )
        self._openai = openai.OpenAI(
            base_url=f"{url}/v1", api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False)
        )

    def reading(self, recording):
        if re.search(rb"^error: ", recording.body, re.MULTILINE):
            return Failure("the SDKs skip this field", True, ("an error in a field of its own",))
        read = {"messages": self._messages, "responses": self._responses, "chat": self._chat}[recording.api]
        try:
            return read()
        except Exception as error:  # An SDK may fail in any way on another service's dialect.
            is_reported = isinstance(error, anthropic.APIError | openai.APIError)
            return Failure(f"{type(error).__name__}: {error}", is_reported)

    def _messages(self):
        with self._anthropic.beta.messages.stream(model="m", max_tokens=1, messages=QUESTION) as stream:
            message = stream.get_final_message()
        # The parts of a text are joined as `agent` shows them, since no SDK joins them.
        text = "\n\n".join(block.text for block in message.content if block.type == "text" and block.text)
        calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        usage = message.usage
        read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counts = (usage.input_tokens + read + written, usage.output_tokens, read, written)
        return Reading(text, calls, STOPS.get(message.stop_reason, message.stop_reason), counts)

    def _responses(self):
        events = list(self._openai.responses.create(model="m", input=QUESTION, stream=True))
        endings = ("response.completed", "response.incomplete", "response.failed")
        [response] = [event.response for event in events if event.type in endings]
        if response.error:
            return Failure(response.error.message, is_reported=True)
        items = response.output or [each.item for each in events if each.type == "response.output_item.done"]
        parts = [part for item in items if item.type == "message" for part in item.content]
        text = "\n\n".join(part.refusal if part.type == "refusal" else part.text for part in parts)
        calls = []
        for item in items:
            if item.type == "function_call":
                calls.append((item.call_id, item.name, parsed(item.arguments)))
            elif item.type == "custom_tool_call":
                calls.append((item.call_id, item.name, {"input": item.input}))
        stop = response.incomplete_details.reason if response.status == "incomplete" else response.status
        if any(part.type == "refusal" for part in parts):
            stop = "refusal"
        usage = response.usage
        counts = usage and (usage.input_tokens, usage.output_tokens, *cached(usage.input_tokens_details))
        return Reading(text, calls, STOPS.get(stop, stop), counts)

    def _chat(self):
        state, additions, usage, stop = ChatCompletionStreamState(), [], None, None
        try:
            for chunk in self._openai.chat.completions.create(model="m", messages=QUESTION, stream=True):
                usage = usage_of(vars(chunk) | chunk.model_extra, additions) or usage
                for choice in chunk.choices or []:
                    stop = choice.finish_reason or stop
                    simplify(choice.delta, additions)
                state.handle_chunk(chunk)
        except openai.APIError:
            if not stop:
                raise
            additions.append("an error after the whole reply")
            usage = usage or usage_of(last_event(self._server.body), additions)
        [choice] = state.current_completion_snapshot.choices
        message = choice.message
        calls = [
            (call.id, call.function.name, parsed(call.function.arguments))
            for call in message.tool_calls or []
        ]
        text = message.content or message.refusal or ""
        if text.startswith("<think>"):
            additions.append("thinking between tags")
            text = text.partition("</think>")[2].lstrip()
        if usage and not stop:
            additions.append("usage in place of a finish reason")
            stop = "stop"
        stop = "refusal" if message.refusal else STOPS.get(stop, stop)
        return Reading(text, calls, stop, usage and chat_counts(usage, additions), additions)


def simplify(delta, additions):
    """Put a chunk's delta into a form that the SDK can add up."""
    delta.annotations = None  # They are not compared, and the SDK fails on OpenRouter's.
    if isinstance(delta.content, list):
        additions.append("content in parts")
        delta.content = "".join(part.get("text", "") for part in delta.content)


def last_event(body):
    return json.loads(re.findall(rb"^data: ?(\{.*)", body, re.MULTILINE)[-1])


def usage_of(event, additions):
    usage = event.get("usage")
    if not usage and (usage := (event.get("x_groq") or {}).get("usage")):
        additions.append("usage under x_groq")
    return CompletionUsage.construct(**usage) if isinstance(usage, dict) else usage


def chat_counts(usage, additions):
    prompt, output = usage.prompt_tokens, usage.completion_tokens
    read, written = cached(usage.prompt_tokens_details)
    reasoning = getattr(usage.completion_tokens_details, "reasoning_tokens", None)
    if reasoning and usage.total_tokens == prompt + output + reasoning:
        additions.append("reasoning counted apart from the output")
        output += reasoning
    if read > prompt:
        additions.append("more cached tokens than the prompt has")
        prompt = read
    return prompt, output, read, written


def cached(details):
    return tuple(getattr(details, name, None) or 0 for name in ("cached_tokens", "cache_write_tokens"))


def differences(ours, theirs):
    """Return our value and the SDK's, for each part in which two readings differ."""
    if isinstance(ours, Failure) or isinstance(theirs, Failure):
        both_report = all(isinstance(each, Failure) and each.is_reported for each in (ours, theirs))
        return {} if both_report else {"outcome": (ours, theirs)}
    parts = [part for part in fields(Reading) if part.compare]
    pairs = {part.name: (getattr(ours, part.name), getattr(theirs, part.name)) for part in parts}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def describe(found, theirs):
    if found:
        return f"different {' and '.join(found)}"
    if theirs.additions:
        return f"the same, given {' and '.join(sorted(set(theirs.additions)))}"
    return "the same error" if isinstance(theirs, Failure) else "the same"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    folders = parser.parse_args().folders
    warnings.filterwarnings("ignore", module="pydantic")  # The SDKs warn of fields that they do not know.
    tally = Counter()
    with replay_server() as server:
        url = f"http://127.0.0.1:{server.server_port}"
        vendors = Vendors(server, url)
        for recording in (each for folder in folders for each in recordings(folder)):
            server.body = recording.body
            theirs = vendors.reading(recording)
            found = differences(asyncio.run(our_reading(recording.api, url)), theirs)
            tally[recording.api, describe(found, theirs)] += 1
            for part, (our_value, their_value) in found.items():
                print(f"{recording.name} ({recording.host}): {part}")
                print(f"  ours: {our_value!r:.300}\n  SDK:  {their_value!r:.300}")
    if not tally:
        parser.error("the folders hold no recorded stream")
    for (api, outcome), count in sorted(tally.items()):
        print(f"{count:5} {api}: {outcome}")
    print(f"{tally.total():5} streams")
    return int(any(outcome.startswith("different") for _, outcome in tally))


if __name__ == "__main__":
    sys.exit(main())
