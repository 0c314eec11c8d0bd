"""From a provider's error to one of our endings: by what the body says first, then by the status."""

import email.utils
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from latchwork.errors import SESSION, Ending
from latchwork.providers.base import ImageError, ProviderError, StaleThinkingError
from latchwork.providers.choose import Choice

TRY_LATER = f"agent resume {SESSION}"
QUOTA_WAIT = 3600  # a rate limit that lasts longer than this is a spent allowance
MESSAGE_LENGTH = 500


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_STALE = _any_of(
    r"invalid `?signature`? in `?thinking",
    r"thinking` blocks .{0,80}cannot be modified",
    r"invalid_encrypted_content|encrypted content .{0,200}could not be",
    r"thought.signature",
)
# Never the words "quota" or "billing" alone: Gemini uses them for limits by the minute.
_QUOTA = _any_of(
    r"insufficient_quota|billing_error|credit_balance_exhausted|credit balance is too low",
    r"spend_limit_(exceeded|reached)|organization_usage_limit_exceeded",
    r'"quotaId": "[^"]{0,200}PerDay',
)
_OVERFLOW = _any_of(
    r"context_length_exceeded|exceed_context_size_error|request_too_large|model_context_window_exceeded",
    r"(prompt|input) (is )?too long|exceeds the maximum number of tokens|exceeded model token limit",
    r"exceeds? (the )?(available |model's maximum )?context (window|size|length|limit)",
    r"maximum (context|prompt) length|reduce the length of the messages",
    r"(longer|greater) than the (model's )?context length",
    r"request too large.{0,300}tokens per min",  # no wait clears this; only a smaller request does
)
_WINDOW = _any_of(
    r'"n_ctx": (\d+)',
    r"tokens > (\d+) maximum",
    r"tokens allowed \(?(\d+)",
    r"maximum (?:context|prompt) length is (\d+)",
    r"with (\d+) maximum context length",
    r"context (?:length|size) (?:\(|of (?:only )?)(\d+)",
    r"model token limit: (\d+)",
)
_AUTH = _any_of(r"authentication_error|permission_error|invalid_api_key|API key not valid|incorrect API key")
_REFUSAL = _any_of(r'"(content_filter|bio_policy|misalignment_policy_violation)"|requires moderation')
_RATE_LIMIT = _any_of(r"rate_limit|ramp_limit_exceeded|slow_down|RESOURCE_EXHAUSTED")
_REJECTED = _any_of(r"invalid_request_error|invalid_prompt|not_found_error|model_not_found")
_NO_TOOLS = _any_of(r"requires --jinja|--enable-auto-tool-choice|does not support tools")
# A server error must say plainly that it is about images, or it would lose its retries.
_NO_IMAGES = _any_of(
    r"image input|mmproj|(not support|unsupported).{0,40}(image|vision|multi-?modal)",
    r"(image|vision|multi-?modal).{0,40}(not supported|unsupported|not enabled)",
    r"not an? (multi-?modal|vision)|failed to (load|decode|process) (the )?image|image: unknown format",
)
_ABOUT_IMAGES = _any_of(r"image|\bvision|multi-?modal", r"content.{0,40}(must|should) be a (valid )?string")


def classify(status: int | None, headers: Mapping[str, str], body: str, choice: Choice) -> ProviderError:
    """`status` is None for an error inside a 200 response."""
    error = _error_object(body)
    evidence = json.dumps(error, ensure_ascii=False)
    code = error.get("code")
    effective = status or (code if isinstance(code, int) and 400 <= code < 600 else None)
    wait = _retry_after(headers, evidence)
    ending = _ending(effective, evidence)
    if ending is Ending.RATE_LIMITED and (wait or 0) > QUOTA_WAIT:
        ending = Ending.QUOTA

    cause = f"{choice.host} answered HTTP {status}" if status else f"{choice.host} failed during the reply"
    if message := _message(error, choice.key):
        cause += f": {message}"
    meta: dict[str, object] = {"model": choice.name}
    if status:
        meta["status"] = status
    if request_id := headers.get("request-id") or headers.get("x-request-id"):
        meta["request_id"] = redact(request_id, choice.key)[:100]
    if wait is not None and wait >= 1:
        cause += f"; it asks for a wait of {wait:,.0f} s"
        meta["retry_after_s"] = wait
    if ending is Ending.CONTEXT_OVERFLOW and (found := _WINDOW.search(evidence)):
        meta["window"] = int(next(filter(None, found.groups()))[:12])

    retryable = ending.worth_retrying
    if ending in (Ending.RATE_LIMITED, Ending.PROVIDER, Ending.REQUEST_REJECTED):
        retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    stale = ending is Ending.REQUEST_REJECTED and _STALE.search(evidence)
    steps = _next_steps(ending, effective, evidence, choice)
    kind = (
        StaleThinkingError
        if stale
        else ImageError
        if _blames_images(ending, evidence, choice)
        else ProviderError
    )
    return kind(ending, cause, steps, meta, retryable=retryable, retry_after=wait, lost=status is None)


def redact(text: str, key: str | None) -> str:
    if not key:
        return text
    # A dummy key such as "x" is masked only as a word, or nothing would be legible.
    pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
    return re.sub(pattern, "***", text)


def _ending(status: int | None, evidence: str) -> Ending:
    if status == 402 or _QUOTA.search(evidence):
        return Ending.QUOTA
    if status == 413 or _OVERFLOW.search(evidence):
        return Ending.CONTEXT_OVERFLOW
    if _REFUSAL.search(evidence):
        return Ending.REFUSED
    if status in (401, 403) or _AUTH.search(evidence):
        return Ending.AUTH
    if status == 429 or (status is None and _RATE_LIMIT.search(evidence)):
        return Ending.RATE_LIMITED
    if _NO_TOOLS.search(evidence) or (status is None and _REJECTED.search(evidence)):
        return Ending.REQUEST_REJECTED
    if status in (None, 500, 501) and _NO_IMAGES.search(evidence):
        return Ending.REQUEST_REJECTED
    if status is None or status in (408, 409) or status >= 500:
        return Ending.PROVIDER
    return Ending.REQUEST_REJECTED


def _blames_images(ending: Ending, evidence: str, choice: Choice) -> bool:
    wording = redact(evidence, choice.model)  # which may be called anything-vision
    return ending is Ending.REQUEST_REJECTED and bool(
        _ABOUT_IMAGES.search(wording) or _NO_IMAGES.search(wording)
    )


def _next_steps(ending: Ending, status: int | None, evidence: str, choice: Choice) -> list[str]:
    match ending:
        case Ending.AUTH if choice.key_variable:
            return [f"check the key in {choice.key_variable}, and that it may use {choice.model}"]
        case Ending.AUTH:
            return ["this server wants a key: set AGENT_API_KEY"]
        case Ending.QUOTA:
            return ["add credit or wait for the allowance to renew, or choose another --model", TRY_LATER]
        case Ending.CONTEXT_OVERFLOW:
            return ["choose a --model with a larger window, or start the server with one"]
        case Ending.REFUSED:
            return ["reword the task, or choose another --model"]
        case Ending.REQUEST_REJECTED if _NO_TOOLS.search(evidence):
            return ["start the server with tool calls switched on, and with a model that can make them"]
        case Ending.REQUEST_REJECTED if status and 300 <= status < 400:
            return ["redirects are not followed, as they could pass the key on: give the final --base-url"]
        case Ending.REQUEST_REJECTED:
            return [f"check the model's name ({choice.model}), --base-url and --effort"]
    return [TRY_LATER]


def _error_object(body: str) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        return {"message": re.sub(r"<[^<>]*>", " ", body)}
    if isinstance(data, list) and data:  # Gemini wraps it
        data = data[0]
    if isinstance(data, dict):
        data = data.get("error") or data
    return data if isinstance(data, dict) else {"message": str(data)}


def _message(error: dict[str, Any], key: str | None) -> str:
    message = str(error.get("message", error.get("detail", error)) or "")
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's upstream
        message += f" ({metadata['raw']})"
    message = " ".join(redact(message, key).split()).encode(errors="replace").decode()
    return message if len(message) <= MESSAGE_LENGTH else message[:MESSAGE_LENGTH] + "..."


def _retry_after(headers: Mapping[str, str], evidence: str) -> float | None:
    in_body = re.search(r'"retryDelay": "([\d.]+)s"', evidence)
    header = headers.get("retry-after", "")
    hints = (headers.get("retry-after-ms", ""), 1000), (header, 1), (in_body[1] if in_body else "", 1)
    for text, per_second in hints:
        try:
            seconds = float(text) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    try:
        date = email.utils.parsedate_tz(header)
        return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
