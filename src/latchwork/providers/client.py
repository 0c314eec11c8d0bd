"""One streamed HTTP request to a model, on any wire."""

import asyncio
import contextlib
import json
from dataclasses import replace
from urllib.parse import urlencode, urlsplit

import httpx

from latchwork import __version__
from latchwork.config.settings import ModelSettings
from latchwork.errors import Ending
from latchwork.messages import Reply, Request, ToolResult
from latchwork.providers import network, unseen
from latchwork.providers.base import ImageError, Listener, ProviderError, StaleThinkingError
from latchwork.providers.call_ids import with_unique_ids
from latchwork.providers.choose import Choice
from latchwork.providers.failures import TRY_LATER, classify
from latchwork.providers.sse import EventParser
from latchwork.providers.text_calls import recover_calls
from latchwork.providers.window import ask_window
from latchwork.providers.wire import anthropic, chat, responses
from latchwork.providers.wire.reading import Reader, StreamFailure, join
from latchwork.providers.wire.writing import encode

ERROR_BODY_BYTES = 64 << 10
USAGE_WAIT = 10.0  # for the counts that follow a finished reply
CLOSE_WAIT = 0.25  # for the end of the body, which lets the connection be used again

_WIRES = {
    "anthropic": (anthropic.PATH, anthropic.write_body, anthropic.ReplyReader),
    "responses": (responses.PATH, responses.write_body, responses.ReplyReader),
    "chat": (chat.PATH, chat.write_body, chat.ReplyReader),
}


class HttpModel:
    def __init__(self, choice: Choice, settings: ModelSettings) -> None:
        self.name = choice.name
        self._choice = choice
        self._idle_timeout = settings.idle_timeout
        path, self._write_body, self._new_reader = _WIRES[choice.preset.wire]
        self._url = endpoint_url(choice, path)
        self._headers = request_headers(choice)
        self._client = network.build_client(choice)
        self._unseen: set[ToolResult] = set()  # those whose images this model has refused

    async def send(self, request: Request, listener: Listener) -> Reply:
        request = unseen.without_images(request, self._unseen)
        try:
            return await self._send_once(request, listener)
        except ProviderError as error:
            # Servers word this refusal in many ways, so any outright refusal may be about a tool's image.
            suspects = unseen.results_with_images(request)
            if not (suspects and _may_be_about_images(error)):
                raise self._explained(error, request) from None
            self._unseen |= suspects
            if error.lost:  # it may have been billed, so the next attempt needs its own reservation
                error.retryable, error.retry_after = True, 0
                raise
        return await self.send(request, listener)

    def _explained(self, error: ProviderError, request: Request) -> ProviderError:
        if isinstance(error, ImageError) and unseen.has_attached_images(request):
            return unseen.attachment_refused(self.name, error.cause, error.meta, error.lost)
        return error

    async def _send_once(self, request: Request, listener: Listener) -> Reply:
        limits = (request.max_output_tokens, self._choice.default_output_tokens)
        limit = next((each for each in limits if each is not None), None)
        body = self._body(request, limit)
        reader = self._new_reader(self.name)
        try:
            await self._exchange(body, reader, listener)
        except ProviderError as error:
            error.usage = reader.usage
            raise
        reply = reader.reply()
        return recover_calls(replace(reply, calls=with_unique_ids(reply.calls, request)), request)

    def _body(self, request: Request, limit: int | None) -> bytes:
        try:
            return encode(self._write_body(request, self._choice, limit))
        except Reader.MALFORMED as error:
            # A wire form comes from a server or a journal, and may have any shape.
            if not any(isinstance(each, Reply) and each.wire_form for each in request.messages):
                raise
            raise StaleThinkingError(Ending.SESSION, "a recorded reply cannot be sent back") from error

    async def context_window(self) -> int | None:
        return await ask_window(self._client, self._choice, self._headers)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _exchange(self, body: bytes, reader: Reader, listener: Listener) -> None:
        """Returns only if the reader has seen the protocol's own ending."""
        try:
            async with (
                asyncio.timeout(self._idle_timeout) as idle,
                self._client.stream("POST", self._url, content=body, headers=self._headers) as response,
            ):
                if not response.is_success:
                    text = await _error_body(response, idle)
                    raise classify(response.status_code, response.headers, text, self._choice)
                await self._read_stream(response, reader, listener, idle)
            failure = self._lost("ended the stream before the reply was whole")
        except TimeoutError:
            failure = self._lost(f"sent nothing for {self._idle_timeout:g} s")
            failure.next_steps.append("if the model is only slow, raise model.idle_timeout")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            failure = network.connection_error(error, self._choice)
        if reader.stop is None:
            raise failure

    async def _read_stream(
        self, response: httpx.Response, reader: Reader, listener: Listener, idle: asyncio.Timeout
    ) -> None:
        parser = EventParser()
        # It promises keep-alive but hangs up after each stream, so a quick next request would be lost.
        hangs_up = response.headers.get("server") == "llama.cpp"
        opening: bytearray | None = bytearray()  # kept until the body proves to be an event stream
        async for chunk in response.aiter_bytes():
            if opening is not None:
                opening += chunk[: ERROR_BODY_BYTES - len(opening)]
            for data in parser.feed(chunk):
                opening = None
                if not reader.exhausted and self._take(data, reader) and not idle.expired():
                    idle.reschedule(asyncio.get_running_loop().time() + self._patience(reader))
            _tell(listener, reader)
            if hangs_up and reader.exhausted:
                return  # with the body unfinished, the connection is closed and not kept
        if opening and "event-stream" not in response.headers.get("content-type", ""):
            raise self._not_a_stream(opening.decode(errors="replace"))

    def _take(self, data: str, reader: Reader) -> bool:
        """Whether the event moved the reply on, as a keep-alive does not."""
        before = reader.size, reader.stop, reader.exhausted
        try:
            reader.feed(data)
        except StreamFailure as failure:
            raise classify(None, {}, json.dumps(failure.body), self._choice) from None
        except reader.MALFORMED:
            raise self._lost("sent an event that its protocol does not allow") from None
        return before != (reader.size, reader.stop, reader.exhausted)

    def _patience(self, reader: Reader) -> float:
        if reader.exhausted:
            return CLOSE_WAIT
        return min(USAGE_WAIT, self._idle_timeout) if reader.stop else self._idle_timeout

    def _lost(self, what: str) -> ProviderError:
        cause = f"{self._choice.host} {what}"
        meta = {"model": self.name}
        return ProviderError(Ending.PROVIDER, cause, [TRY_LATER], meta, retryable=True, lost=True)

    def _not_a_stream(self, body: str) -> ProviderError:
        with contextlib.suppress(*Reader.MALFORMED):
            if json.loads(body)["error"]:
                return classify(None, {}, body, self._choice)
        cause = f"{self._choice.host} answered with something other than an event stream"
        steps = ["check that --base-url is the API's root, which usually ends in /v1, and that it can stream"]
        return ProviderError(Ending.REQUEST_REJECTED, cause, steps, {"model": self.name}, lost=True)


def _may_be_about_images(error: ProviderError) -> bool:
    outright = error.ending is Ending.REQUEST_REJECTED and not error.lost
    return isinstance(error, ImageError) or (outright and not isinstance(error, StaleThinkingError))


def _tell(listener: Listener, reader: Reader) -> None:
    for is_reasoning, fragment in reader.unheard:
        (listener.reasoning if is_reasoning else listener.text)(join([fragment]))
    reader.unheard.clear()


async def _error_body(response: httpx.Response, idle: asyncio.Timeout) -> str:
    """As much as comes: the status stands even if the body is cut, endless or silent."""
    body = bytearray()
    deadline = idle.when()
    idle.reschedule(None)
    with contextlib.suppress(httpx.HTTPError, TimeoutError):
        async with asyncio.timeout_at(deadline):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) >= ERROR_BODY_BYTES:
                    break
    return body[:ERROR_BODY_BYTES].decode(errors="replace")


def endpoint_url(choice: Choice, path: str) -> str:
    url = urlsplit(choice.base_url)
    query = url.query
    if choice.provider == "azure" and choice.api_version:
        query = "&".join(filter(None, [query, urlencode({"api-version": choice.api_version})]))
    return url._replace(path=url.path + path, query=query).geturl()


def request_headers(choice: Choice) -> dict[bytes, bytes]:
    headers = {
        "content-type": "application/json",
        "accept": "text/event-stream",
        "accept-encoding": "identity",  # compression holds events back, and defeats the size limits
        "user-agent": f"latchwork/{__version__}",
    }
    if choice.preset.wire == "anthropic":
        headers["anthropic-version"] = choice.api_version or anthropic.API_VERSION
    if choice.key:
        name = "authorization" if choice.key_variable == "ANTHROPIC_AUTH_TOKEN" else choice.preset.key_header
        headers[name] = f"Bearer {choice.key}" if name == "authorization" else choice.key
    return {name.encode(): value.encode(errors="replace") for name, value in headers.items()}
