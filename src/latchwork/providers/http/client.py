"""Send one streamed HTTP request to a model, in any of the API formats."""

import asyncio
import contextlib
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import httpx

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.core.messages import Reply, Request, ToolResult
from latchwork.providers.base import (
    MALFORMED_ERRORS,
    ImageError,
    KeyListener,
    Listener,
    MalformedCallError,
    ProviderError,
    StaleThinkingError,
)
from latchwork.providers.formats import anthropic, chat, responses, writing
from latchwork.providers.formats.reading import (
    EventParser,
    Expected,
    Json,
    ReplyReader,
    StreamFailure,
    join_fragments,
)
from latchwork.providers.formats.text_calls import recover_calls, with_unique_ids
from latchwork.providers.formats.writing import encode
from latchwork.providers.http import network
from latchwork.providers.http.body import lower_limit, refused_fields, with_additions, without_fields
from latchwork.providers.http.discovery import ask_window
from latchwork.providers.http.errors import TRY_LATER, classify
from latchwork.providers.http.network import MAX_ERROR_BODY_BYTES, endpoint_url, request_headers
from latchwork.providers.models import Need
from latchwork.providers.resolve import ModelConfig
from latchwork.utils.format import join_limited
from latchwork.utils.text import parse_json

_USAGE_TIMEOUT = 10.0  # The token counts may come after the reply has finished.
_CLOSE_TIMEOUT = 0.25  # The connection can be reused only if the body is read to its end.
_THINKING_TIMEOUTS = 6  # A model that is thinking may send only keep-alives for this many idle timeouts.

_ANSWERED_IN_CHAT = "answered in the form of Chat Completions"
_NO_RESPONSES = re.compile(rf"{_ANSWERED_IN_CHAT}|responses api|api.version", re.IGNORECASE)


class _ApiFormat(NamedTuple):
    path: str
    write_body: Callable[[Request, ModelConfig, int | None], Json]
    reader: Callable[[str, Expected], ReplyReader]


_API_FORMATS = {
    "anthropic": _ApiFormat(anthropic.PATH, anthropic.write_body, anthropic.MessagesReader),
    "responses": _ApiFormat(responses.PATH, responses.write_body, responses.ResponsesReader),
    "chat": _ApiFormat(chat.PATH, chat.write_body, chat.ChatReader),
}


class _EndlessThinking(Exception):
    """Nothing but keep-alives has come for as long as a model may think."""


class HttpModel:
    """A model behind an HTTP API."""

    def __init__(
        self, config: ModelConfig, settings: ModelSettings, on_key: KeyListener | None = None
    ) -> None:
        self.name = config.name
        self._config = config  # It changes with a new key, and with what is learnt about the server.
        self._on_key = on_key
        self._key_lock = asyncio.Lock()
        self._idle_timeout = settings.idle_timeout
        self._client = network.build_client(config)
        self._has_chosen_limit = settings.max_output_tokens is not None
        self._highest_limit: int | None = None  # The server has refused a higher output limit.
        self._refused_fields: set[str] = set()
        self._refused_images: set[ToolResult] = set()  # The model has refused these results' images.

    async def send(self, request: Request, listener: Listener) -> Reply:
        """Send the request. If the server refuses it for something that can be put right, send it again."""
        await self._renew_key(refused=None)
        has_renewed_key = False
        self._learn(chat.needs_shown_by(request.messages, self.name))
        while True:
            request = writing.without_images(request, self._refused_images)
            request = replace(request, max_output_tokens=self._output_limit(request))
            config = self._config
            body, content = self._write(request)
            try:
                return await self._send_once(request, content, listener)
            except MalformedCallError as error:
                # This is the model's mistake, so it is answered like any other bad call.
                return recover_calls(Reply(error.generation, usage=error.usage, call_missing=True), request)
            except ProviderError as error:
                if error.meta.get("status") == 401 and config.key_command and not has_renewed_key:
                    has_renewed_key = True
                    await self._renew_key(refused=config.key)
                elif not self._adapt(error, config, request, body, listener):
                    raise self._explain_image_error(error, request) from None
                if error.lost:
                    # The request may have been billed, so the next attempt needs its own reservation.
                    error.retryable = True
                    raise

    async def _renew_key(self, refused: str | None) -> None:
        """Run the key command, unless another request has already replaced this key."""
        if not self._config.key_command:
            return
        from latchwork.providers.http.key_command import run_key_command

        async with self._key_lock:
            if self._config.key == refused:
                key = await run_key_command(self._config.key_command)
                self._config = replace(self._config, key=key)
                if self._on_key:
                    self._on_key(key)

    def _adapt(
        self, error: ProviderError, config: ModelConfig, request: Request, body: Json, listener: Listener
    ) -> bool:
        """Leave out of later requests what the server has refused. Return whether there is such a thing."""
        is_rejected = error.reason is ExitReason.REQUEST_REJECTED
        if config.may_lack_responses and is_rejected and _lacks_responses(error):
            self._config = replace(self._config, api_format="chat", may_lack_responses=False)
            listener.notice(f"{config.host} has no Responses API for this model, so Chat Completions is used")
            return True
        if needs := chat.needs_named_in(error.cause) - config.dialect:
            self._learn(needs)
            return True
        # The other kinds of refusal have a meaning of their own.
        is_plain_refusal = is_rejected and type(error) is ProviderError
        if is_plain_refusal and (fields := refused_fields(error.cause, body, config.extra_body)):
            self._refused_fields.update(fields)
            listener.notice(f"{config.host} refuses {join_limited(fields)}, which requests now go without")
            return True
        if limit := self._lower_limit(error, request.max_output_tokens):
            self._highest_limit = min(limit, self._highest_limit or limit)
            listener.notice(f"{config.host} refuses the output limit, which is now {limit:,} tokens")
            return True
        # Servers word this refusal in many ways, so any outright refusal may be about a tool's image.
        results = writing.results_with_images(request) if _may_be_about_images(error) else set()
        self._refused_images |= results
        return bool(results)

    def _learn(self, needs: set[Need]) -> None:
        """Keep these needs for later requests, since compaction drops the replies that showed them."""
        if not needs <= self._config.learned_dialect:
            self._config = replace(self._config, learned_dialect=self._config.learned_dialect | needs)

    def _output_limit(self, request: Request) -> int | None:
        limit = request.max_output_tokens or self._config.default_output_tokens
        return limit and min(limit, self._highest_limit or limit)

    def _lower_limit(self, error: ProviderError, limit: int | None) -> int | None:
        """Return a lower output limit, if the server has refused one that the user did not choose."""
        # Unless the model's limit is known, an overflow may be due to the limit and not to the prompt.
        may_be_overflow = error.reason is ExitReason.CONTEXT_OVERFLOW and not self._config.facts.max_output
        is_refusal = error.reason is ExitReason.REQUEST_REJECTED or may_be_overflow
        if limit is None or self._has_chosen_limit or not is_refusal:
            return None
        return lower_limit(error.cause, limit)

    def _explain_image_error(self, error: ProviderError, request: Request) -> ProviderError:
        if isinstance(error, ImageError) and writing.has_attached_images(request):
            return writing.attachment_refused(self.name, error.cause, error.meta, error.lost)
        return error

    async def _send_once(self, request: Request, content: bytes, listener: Listener) -> Reply:
        expected = Expected(self._config.thinks, request.max_output_tokens)
        reader = _API_FORMATS[self._config.preset.api_format].reader(self.name, expected)
        try:
            await self._post(content, reader, listener)
        except ProviderError as error:
            error.usage = reader.usage
            # A server that is busy before it has written anything has refused the request outright.
            error.lost = error.lost and not (error.is_busy and not reader.size)
            raise
        reply = reader.reply()
        self._learn(chat.needs_shown_by([reply], self.name))
        return recover_calls(replace(reply, calls=with_unique_ids(reply.calls, request)), request)

    def _write(self, request: Request) -> tuple[Json, bytes]:
        """Return the request's body, and its encoded form."""
        config = self._config
        limit = request.max_output_tokens
        try:
            body = _API_FORMATS[config.preset.api_format].write_body(request, config, limit)
            if config.path:  # On Vertex the path names the model, and the body the version.
                del body["model"]
                body["anthropic_version"] = config.api_version or anthropic.API_VERSION
            body = with_additions(without_fields(body, self._refused_fields), config.extra_body)
            return body, encode(body)
        except MALFORMED_ERRORS as error:
            # A provider payload comes from a server or a journal, and may have any shape.
            if not any(isinstance(message, Reply) and message.wire_form for message in request.messages):
                raise
            raise StaleThinkingError(ExitReason.SESSION, "a recorded reply cannot be sent back") from error

    async def context_window(self) -> int | None:
        await self._renew_key(refused=None)
        return await ask_window(self._client, self._config)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _post(self, body: bytes, reader: ReplyReader, listener: Listener) -> None:
        """Post the body and feed the response to the reader. Raise unless the server ended the reply."""
        config = self._config
        url = endpoint_url(config, config.path or _API_FORMATS[config.preset.api_format].path)
        try:
            async with (
                asyncio.timeout(self._idle_timeout) as idle,
                self._client.stream("POST", url, content=body, headers=request_headers(config)) as response,
            ):
                if not response.is_success:
                    text = await _read_error_body(response, idle)
                    raise classify(response.status_code, response.headers, text, config)
                await self._read_stream(response, reader, listener, idle)
            failure = self._lost_reply("ended the stream before the reply was whole")
        except TimeoutError:
            failure = self._lost_reply(f"sent nothing for {self._idle_timeout:g} s")
            failure.next_steps.append("if the model is only slow, raise model.idle_timeout")
        except _EndlessThinking:
            seconds = self._idle_timeout * _THINKING_TIMEOUTS
            failure = self._lost_reply(f"sent nothing but keep-alives for {seconds:g} s of thinking")
            failure.next_steps.append("if the model is only slow, raise model.idle_timeout or lower --effort")
            failure.retryable = False  # The same request would probably take as long, and be billed again.
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            failure = network.connection_error(error, self._config)
        if reader.stop is None:
            raise failure

    async def _read_stream(
        self, response: httpx.Response, reader: ReplyReader, listener: Listener, idle: asyncio.Timeout
    ) -> None:
        """Feed the events to the reader, and move the idle deadline whenever the reply makes progress.

        While the model is thinking, keep-alives move the deadline too, but only for a limited time.
        """
        parser = EventParser()
        clock = asyncio.get_running_loop().time
        last_progress = clock()
        # llama-server promises keep-alive but hangs up after each stream, which would lose the next request.
        hangs_up = response.headers.get("server") == "llama.cpp"
        body_start: bytearray | None = bytearray()  # This is kept until the first event arrives.
        async for chunk in response.aiter_bytes():
            if body_start is not None:
                body_start += chunk[: MAX_ERROR_BODY_BYTES - len(body_start)]
            for data in parser.feed(chunk):
                body_start = None
                if reader.exhausted:
                    continue
                made_progress = self._feed_event(data, reader)
                if made_progress and not idle.expired():
                    last_progress = clock()
                    idle.reschedule(last_progress + self._next_event_timeout(reader))
            _show_fragments(listener, reader)
            if reader.is_thinking and not (reader.stop or reader.exhausted or idle.expired()):
                if clock() - last_progress > self._idle_timeout * _THINKING_TIMEOUTS:
                    raise _EndlessThinking
                idle.reschedule(clock() + self._idle_timeout)
            if hangs_up and reader.exhausted:
                return  # Leaving the body unfinished makes httpx close the connection.
        if body_start and "event-stream" not in response.headers.get("content-type", ""):
            raise self._not_a_stream(body_start.decode(errors="replace"))
        # Some servers leave out the blank line after their last event.
        for data in parser.feed(b"\n\n") if not reader.exhausted else ():
            with contextlib.suppress(*MALFORMED_ERRORS):  # It may as well have been cut short.
                self._feed(data, reader)

    def _feed_event(self, data: str, reader: ReplyReader) -> bool:
        """Feed one event to the reader, and return whether it made progress. A keep-alive makes none."""
        before = reader.size, reader.stop, reader.exhausted
        try:
            self._feed(data, reader)
        except MALFORMED_ERRORS:
            raise self._lost_reply("sent an event that its protocol does not allow") from None
        return before != (reader.size, reader.stop, reader.exhausted)

    def _feed(self, data: str, reader: ReplyReader) -> None:
        if self._config.may_lack_responses and not reader.size and "choices" in parse_json(data):
            cause = f"{self._config.host} {_ANSWERED_IN_CHAT}"
            raise ProviderError(ExitReason.REQUEST_REJECTED, cause, lost=True)
        was_whole = reader.stop is not None
        try:
            reader.feed(data)
        except StreamFailure as failure:
            if not was_whole:
                raise classify(None, {}, json.dumps(failure.body), self._config) from None
            reader.exhausted = True  # The reply is whole and paid for, whatever went wrong after it.

    def _next_event_timeout(self, reader: ReplyReader) -> float:
        if reader.exhausted:
            return _CLOSE_TIMEOUT
        if reader.stop:
            return min(_USAGE_TIMEOUT, self._idle_timeout)
        return self._idle_timeout

    def _lost_reply(self, problem: str) -> ProviderError:
        cause = f"{self._config.host} {problem}"
        meta = {"model": self.name}
        return ProviderError(ExitReason.PROVIDER, cause, [TRY_LATER], meta, retryable=True, lost=True)

    def _not_a_stream(self, body: str) -> ProviderError:
        """Return the error for a successful response whose body is not an event stream."""
        with contextlib.suppress(*MALFORMED_ERRORS):
            if parse_json(body)["error"]:
                return classify(None, {}, body, self._config)
        cause = f"{self._config.host} answered with something other than an event stream"
        steps = ["check that --base-url is the API's root, which usually ends in /v1, and that it can stream"]
        return ProviderError(ExitReason.REQUEST_REJECTED, cause, steps, {"model": self.name}, lost=True)


def _lacks_responses(error: ProviderError) -> bool:
    return error.meta.get("status") in (404, 405) or bool(_NO_RESPONSES.search(error.cause))


def _may_be_about_images(error: ProviderError) -> bool:
    if isinstance(error, ImageError):
        return True
    if isinstance(error, StaleThinkingError):
        return False
    return error.reason is ExitReason.REQUEST_REJECTED and not error.lost


def _show_fragments(listener: Listener, reader: ReplyReader) -> None:
    for fragment in reader.pending_fragments:
        text = join_fragments([fragment.text])
        if fragment.is_reasoning:
            listener.reasoning(text)
        else:
            listener.text(text)
    reader.pending_fragments.clear()


async def _read_error_body(response: httpx.Response, idle: asyncio.Timeout) -> str:
    """Return as much of the body as arrives. The status applies even if the body is cut off or stalls."""
    body = bytearray()
    deadline = idle.when()
    idle.reschedule(None)
    with contextlib.suppress(httpx.HTTPError, TimeoutError):
        async with asyncio.timeout_at(deadline):
            await network.read_into(body, response, MAX_ERROR_BODY_BYTES)
    return body.decode(errors="replace")
