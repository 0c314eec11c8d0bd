"""Turn a provider's error response into a `ProviderError`, by its body first and its status second."""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from latchwork.core.errors import ExitReason, NextStep, resume_step
from latchwork.providers.base import (
    MAX_NESTING,
    ImageError,
    MalformedCallError,
    ProviderError,
    StaleThinkingError,
)
from latchwork.providers.credentials import header_secrets
from latchwork.providers.http import wordings
from latchwork.providers.resolve import ModelConfig
from latchwork.utils.masking import Masker
from latchwork.utils.text import parse_json

TRY_LATER = resume_step()
_MAX_RATE_LIMIT_WAIT = 3600  # A rate limit that lasts longer than this counts as a spent quota.
_MAX_MESSAGE_LENGTH = 500
_NO_FLEX_CAPACITY = 498  # This status is Groq's own.
_UNIX_TIME = 1e9  # A number of seconds above this is a date.

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,12})?"
_UNIT = r"ms|milliseconds?|d(?:ays?)?|h(?:ours?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
_UNIT_SECONDS = {"ms": 0.001, "mil": 0.001, "d": 86400, "h": 3600, "m": 60, "s": 1}
_TIME = rf"(?:{_NUMBER} ?(?:{_UNIT})(?![a-z]) ?){{1,4}}"
_WAIT_IN_BODY = re.compile(rf'(?:"retryDelay": ?"|(?:try again|retry) (?:in|after) |wait )({_TIME})', re.I)
_ECHO_FIELDS = ("input", "failed_generation")
_ECHO_IN_TEXT = re.compile(r"""(['"](input|failed_generation)['"]: |input_value=).*""", re.DOTALL)


def classify(status: int | None, headers: Mapping[str, str], body: str, config: ModelConfig) -> ProviderError:
    """Return the error for a failed response. `status` is None for an error inside a 200 response."""
    error = _error_object(body)
    error_json = _own_words(error)
    effective_status = status or _status_in(error)
    wait = _retry_after(headers, error_json)
    reason = _exit_reason(effective_status, error_json, wait)

    cause = f"{config.host} answered HTTP {status}" if status else f"{config.host} failed during the reply"
    message = _message(error, config)
    if message:
        cause += f": {message}"
    meta: dict[str, object] = {"model": config.name}
    if status:
        meta["status"] = status
    request_id = headers.get("request-id") or headers.get("x-request-id")
    if request_id:
        meta["request_id"] = redact(request_id, config.key)[:100]
    if wait is not None and wait >= 1:
        cause += f"; it asks for a wait of {wait:,.0f} s"
        meta["retry_after_s"] = wait
    if reason is ExitReason.CONTEXT_OVERFLOW:
        window = _window_size(error_json)
        if window is not None:
            meta["window"] = window

    steps = _next_steps(reason, effective_status, error_json, config)
    retryable = _is_retryable(reason, headers)
    error_class = _error_class(reason, error_json, config)
    is_overload = effective_status in (_NO_FLEX_CAPACITY, 503, 529) or bool(
        wordings.OVERLOAD.search(error_json)
    )
    is_busy = reason is ExitReason.RATE_LIMITED or (reason is ExitReason.PROVIDER and is_overload)
    failure = error_class(
        reason,
        cause,
        steps,
        meta,
        retryable=retryable,
        retry_after=wait,
        is_busy=is_busy,
        lost=status is None,
    )
    if isinstance(failure, MalformedCallError):
        failure.generation = str(error.get("failed_generation") or "")
    return failure


def redact(text: str, key: str | None) -> str:
    """Return the text with the key masked."""
    if not key:
        return text
    # A dummy key such as "x" is masked only as a word, or nothing would be legible.
    pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
    return re.sub(pattern, "***", text)


def _exit_reason(status: int | None, error_json: str, wait: float | None) -> ExitReason:
    if limit := _limit_reached(status, error_json, wait):
        return limit
    if wordings.REFUSAL.search(error_json):
        return ExitReason.REFUSED
    if status in (401, 403) or wordings.AUTH.search(error_json):
        return ExitReason.AUTH
    if wordings.NO_TOOLS.search(error_json) or wordings.BAD_IMAGE.search(error_json):
        return ExitReason.REQUEST_REJECTED
    if status is None and wordings.REJECTED.search(error_json) and not wordings.OVERLOAD.search(error_json):
        return ExitReason.REQUEST_REJECTED
    if status in (None, 500, 501) and wordings.NO_IMAGES.search(error_json):
        return ExitReason.REQUEST_REJECTED
    if status is None or status in (408, 409, _NO_FLEX_CAPACITY) or status >= 500:
        return ExitReason.PROVIDER
    return ExitReason.REQUEST_REJECTED


def _limit_reached(status: int | None, error_json: str, wait: float | None) -> ExitReason | None:
    """Tell spent credit, a request that is too large and a rate limit apart. They share many words."""
    if status == 402 or wordings.NO_ALLOWANCE.search(error_json):
        return ExitReason.QUOTA
    if status == 413 or wordings.OVER_WHOLE_LIMIT.search(error_json):
        return ExitReason.CONTEXT_OVERFLOW
    rate_words = wordings.RATE_LIMIT if status is None else wordings.RATE_LIMIT_REACHED
    is_limited = status == 429 or (status != 401 and bool(rate_words.search(error_json)))
    is_over_quota = bool(wordings.QUOTA_EXCEEDED.search(error_json))
    has_many_tokens = bool(wordings.TOO_MANY_TOKENS.search(error_json))
    if wordings.PER_MINUTE.search(error_json) and (
        is_limited or is_over_quota or has_many_tokens or status is None
    ):
        return ExitReason.RATE_LIMITED
    if wordings.SPENT.search(error_json):
        return ExitReason.QUOTA
    if wordings.OVERFLOW.search(error_json) and not wordings.RATE_LIMIT_REACHED.search(error_json):
        return ExitReason.CONTEXT_OVERFLOW
    is_daily = bool(wordings.PER_DAY_OR_LONGER.search(error_json))
    if is_limited:
        # A daily limit may be a moving one, and then the server says when there is room again.
        lasts = wait > _MAX_RATE_LIMIT_WAIT if wait else is_daily
        return ExitReason.QUOTA if lasts else ExitReason.RATE_LIMITED
    if is_over_quota or (has_many_tokens and is_daily):
        return ExitReason.QUOTA
    return ExitReason.CONTEXT_OVERFLOW if has_many_tokens else None


def _window_size(error_json: str) -> int | None:
    """Return the size of the context window, if the error names it."""
    match = wordings.WINDOW.search(error_json)
    if not match:
        return None
    digits = next(group for group in match.groups() if group)
    return int(digits.replace(",", "")[:12])


def _is_retryable(reason: ExitReason, headers: Mapping[str, str]) -> bool:
    """Return whether to try again. For some reasons, the server's `x-should-retry` header decides."""
    server_decides = reason in (ExitReason.RATE_LIMITED, ExitReason.PROVIDER, ExitReason.REQUEST_REJECTED)
    should_retry = headers.get("x-should-retry")
    if server_decides and should_retry in ("true", "false"):
        return should_retry == "true"
    return reason.retryable


def _error_class(reason: ExitReason, error_json: str, config: ModelConfig) -> type[ProviderError]:
    if wordings.MALFORMED_CALL.search(error_json):
        return MalformedCallError
    if reason is not ExitReason.REQUEST_REJECTED:
        return ProviderError
    if wordings.STALE_THINKING.search(error_json):
        return StaleThinkingError
    # The model's name is masked, because it may contain a word such as "vision".
    text = redact(error_json, config.model)
    if wordings.ABOUT_IMAGES.search(text) or wordings.NO_IMAGES.search(text):
        return ImageError
    return ProviderError


def _next_steps(
    reason: ExitReason, status: int | None, error_json: str, config: ModelConfig
) -> list[NextStep]:
    match reason:
        case ExitReason.AUTH if config.key_command:
            return [f"check that the key command prints a key that may use {config.model}"]
        case ExitReason.AUTH if config.key_variable:
            return [f"check the key in {config.key_variable}, and that it may use {config.model}"]
        case ExitReason.AUTH:
            return ["this server wants a key: set AGENT_API_KEY"]
        case ExitReason.QUOTA:
            return ["add credit or wait for the allowance to renew, or choose another --model", TRY_LATER]
        case ExitReason.CONTEXT_OVERFLOW:
            return ["choose a --model with a larger window, or start the server with one"]
        case ExitReason.REFUSED:
            return ["reword the task, or choose another --model"]
        case ExitReason.REQUEST_REJECTED if wordings.NO_TOOLS.search(error_json):
            return ["start the server with tool calls switched on, and with a model that can make them"]
        case ExitReason.REQUEST_REJECTED if status and 300 <= status < 400:
            return ["redirects are not followed, as they could pass the key on: give the final --base-url"]
        case ExitReason.REQUEST_REJECTED:
            return [f"check the model's name ({config.model}), --base-url and --effort"]
    return [TRY_LATER]


def _error_object(body: str) -> dict[str, Any]:
    """Return the object that describes the error. A body that is not JSON becomes its message."""
    try:
        data = parse_json(body)
    except ValueError:
        return {"message": re.sub(r"<[^<>]*>", " ", body)}
    if isinstance(data, list) and data:
        data = data[0]  # Gemini wraps the error in a list.
    if isinstance(data, dict):
        data = data.get("error") or data
    return data if isinstance(data, dict) else {"message": str(data)}


def _own_words(error: dict[str, Any]) -> str:
    """Return the error as JSON, without what it repeats of the conversation, which may have any words."""
    # A gateway passes the provider's JSON on inside a string, where its quotes are escaped.
    return re.sub(r'\\+"?', lambda match: match[0][-1], json.dumps(_without_echo(error), ensure_ascii=False))


def _without_echo(value: object, depth: int = 0) -> object:
    if isinstance(value, str):
        return _ECHO_IN_TEXT.sub("", value)
    if depth == MAX_NESTING:
        return None
    if isinstance(value, dict):
        return {key: _without_echo(item, depth + 1) for key, item in value.items() if key not in _ECHO_FIELDS}
    if isinstance(value, list):
        return [_without_echo(item, depth + 1) for item in value]
    return value


def _status_in(error: dict[str, Any]) -> int | None:
    """Return the HTTP status that an error inside a stream names, as a number or as text."""
    codes = (str(error.get(name)) for name in ("code", "status_code", "status"))
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), None)


def _message(error: dict[str, Any], config: ModelConfig) -> str:
    """Return the provider's message as one short line, with the key and the headers masked."""
    message = str(error.get("message", error.get("detail", error)) or "")
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):
        # OpenRouter passes on the upstream provider's error here.
        message += f" ({metadata['raw']})"
    # They are masked before the line is cut, because a part of a secret would not be recognised later.
    message = Masker(header_secrets(config.headers.items())).mask(redact(message, config.key))
    message = " ".join(message.split()).encode(errors="replace").decode()
    return message if len(message) <= _MAX_MESSAGE_LENGTH else message[:_MAX_MESSAGE_LENGTH] + "..."


def _retry_after(headers: Mapping[str, str], error_json: str) -> float | None:
    """Return the seconds that the headers or the body ask to wait. A wait of zero is no hint."""
    in_body = _WAIT_IN_BODY.search(error_json)
    # Only a limit that has run out says how long to wait.
    resets = [
        _wait_in(headers.get(f"x-ratelimit-reset-{limit}", ""))
        for limit in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{limit}", "0") == "0" or f"{limit} per" in error_json
    ]
    hints = [
        _seconds(headers.get("retry-after-ms", "")) / 1000,
        _wait_in(headers.get("retry-after", "")),
        _seconds(in_body[1]) if in_body else 0,
        max(resets, default=0) if wordings.RATE_LIMIT.search(error_json) else 0,
    ]
    return next((hint for hint in hints if hint > 0), None)


def _wait_in(header: str) -> float:
    """Return the seconds that a header asks to wait. It may give a length of time, a date or a Unix time."""
    seconds = _seconds(header)
    return seconds - time.time() if seconds > _UNIX_TIME else seconds or _seconds_until(header)


def _seconds(text: str) -> float:
    """Return the seconds in a number, or in a time such as `6m0.5s` or `20 seconds`. Other text gives 0."""
    if re.fullmatch(_NUMBER, text.strip()):
        return float(text)
    parts = re.findall(rf"({_NUMBER}) ?({_UNIT})", text.lower()) if re.fullmatch(_TIME, text, re.I) else []
    return sum(float(number) * _UNIT_SECONDS.get(unit[:3], _UNIT_SECONDS[unit[0]]) for number, unit in parts)


def _seconds_until(date_text: str) -> float:
    try:
        date = email.utils.parsedate_tz(date_text)
        return email.utils.mktime_tz(date) - time.time() if date else 0
    except (ValueError, OverflowError):
        return 0
