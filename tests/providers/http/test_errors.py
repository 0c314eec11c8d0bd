import email.utils
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.core.errors import ExitReason
from latchwork.providers.http.errors import classify
from latchwork.providers.resolve import ModelConfig

KEY = "sk-dummy-0123456789"
CHOICE = ModelConfig("openai", "m", "https://user:password@models.test/v1", KEY, "OPENAI_API_KEY")


def failure(status, error, headers=None):
    return classify(status, headers or {}, json.dumps({"error": error}), CHOICE)


def gemini_limit(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "26s"}]
    return {"message": "You exceeded your current quota, check billing", "details": details}


@pytest.mark.parametrize(
    ("status", "error", "ending"),
    [
        (401, "no", ExitReason.AUTH),
        (400, {"message": "API key not valid."}, ExitReason.AUTH),
        (402, "pay", ExitReason.QUOTA),
        (429, {"type": "insufficient_quota"}, ExitReason.QUOTA),
        (
            429,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            ExitReason.QUOTA,
        ),
        (400, {"message": "Your credit balance is too low"}, ExitReason.QUOTA),
        (429, gemini_limit("RequestsPerDayPerProject"), ExitReason.QUOTA),
        (429, gemini_limit("RequestsPerMinute"), ExitReason.RATE_LIMITED),
        (429, "too many tokens, please wait", ExitReason.RATE_LIMITED),
        (None, {"code": 429}, ExitReason.RATE_LIMITED),
        (429, "Request too large for m on tokens per min (TPM)", ExitReason.CONTEXT_OVERFLOW),
        (408, "", ExitReason.PROVIDER),
        (529, {"type": "overloaded_error"}, ExitReason.PROVIDER),
        (500, "tools param requires --jinja flag", ExitReason.REQUEST_REJECTED),
        (404, "model not found, try pulling it first", ExitReason.REQUEST_REJECTED),
        (403, "m requires moderation, and your input was flagged", ExitReason.REFUSED),
        (400, {"code": "content_filter"}, ExitReason.REFUSED),
    ],
)
def test_errors_are_classed_by_body_then_status(status, error, ending):
    found = failure(status, error)
    assert (found.reason, found.retryable, found.lost) == (ending, ending.retryable, status is None)
    assert found.next_steps


@pytest.mark.parametrize(
    ("status", "error", "window"),
    [
        (400, "prompt is too long: 9000 tokens > 8192 maximum", 8192),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed (8192).", 8192),
        (400, "This model's maximum context length is 8192 tokens.", 8192),
        (400, "This model's maximum prompt length is 8192 but", 8192),
        (400, "too large for model with 8192 maximum context length", 8192),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        (500, {"type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 8192}, 8192),
        (None, {"code": "context_length_exceeded"}, None),
        (413, "", None),
    ],
)
def test_an_overflow_names_the_window_when_the_server_does(status, error, window):
    found = failure(status, error)
    assert (found.reason, found.retryable, found.meta.get("window")) == (
        ExitReason.CONTEXT_OVERFLOW,
        False,
        window,
    )


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
        ({"retry-after": "0.5"}, 0.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, None),
        ({"retry-after-ms": "0", "retry-after": "1"}, 1),
        ({"retry-after": "0"}, None),
        *(({"retry-after": text}, 26) for text in ("nan", "-1", "soon")),
    ],
)
def test_the_wait_comes_from_the_best_usable_hint(headers, wait):
    body = gemini_limit("PerMinute") if wait == 26 else "slow down"
    assert failure(429, body, headers).retry_after == wait


@pytest.mark.parametrize(
    ("words", "headers", "wait"),
    [
        ("Please try again in 20.5s.", {}, 20.5),
        ("Please try again in 1m2s. Visit", {}, 62),
        ("try again in 250ms", {}, 0.25),
        ("Please retry after 7 seconds.", {}, 7),
        ("Try again in 2 minutes", {}, 120),
        ("try again in 3 months", {}, None),
        ("", {"x-ratelimit-reset-tokens": "6m0s", "x-ratelimit-remaining-tokens": "0"}, 360),
        ("", {"x-ratelimit-reset-requests": "9h", "x-ratelimit-remaining-requests": "17"}, None),
    ],
)
def test_a_wait_is_also_found_in_words_and_in_the_limit_that_ran_out(words, headers, wait):
    error = failure(429, {"error": {"code": "rate_limit_exceeded", "message": words}}, headers)
    assert (error.retry_after, error.is_busy) == (wait, True)


def test_a_wait_of_days_is_a_spent_quota():
    date = email.utils.formatdate(time.time() + 3 * 86400, usegmt=True)
    assert failure(429, "wait", {"retry-after": date}).reason is ExitReason.QUOTA


def test_the_servers_advice_on_retrying_is_followed():
    assert not failure(500, "no", {"x-should-retry": "false"}).retryable
    assert failure(400, "yes", {"x-should-retry": "true"}).retryable


@pytest.mark.parametrize("padding", [0, 490, 5000])
def test_neither_the_key_nor_a_part_of_it_is_repeated(padding):
    found = failure(401, "x" * padding + KEY, {"request-id": KEY})
    shown = repr((found, found.cause, found.meta, found.next_steps))
    assert "sk-dummy" not in shown and "password" not in shown and len(found.cause) < 600


def test_html_and_wrapped_bodies_are_read():
    assert classify(502, {}, "<h1>Bad\n Gateway</h1>", CHOICE).cause.endswith("HTTP 502: Bad Gateway")
    assert classify(400, {}, '[{"error": {"message": "why"}}]', CHOICE).cause.endswith(": why")


FIELDS = st.sampled_from(["error", "message", "code", "metadata", "raw"])
SCALARS = st.none() | st.integers() | st.text(max_size=5)


@given(st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(FIELDS, inner), max_leaves=5))
def test_any_body_gives_a_coded_error(body):
    assert classify(503, {}, json.dumps(body), CHOICE).reason is ExitReason.PROVIDER


@pytest.mark.parametrize("flag", ["--jinja", "--enable-auto-tool-choice"])
def test_a_server_without_tool_calls_is_not_retried_and_the_step_says_how_to_start_it(flag):
    body = json.dumps({"error": {"message": f"tools param requires {flag}"}})
    error = classify(500, {}, body, ModelConfig("vllm", "m", "http://models.test"))
    assert (error.reason, error.retryable) == (ExitReason.REQUEST_REJECTED, False)
    assert "tool calls switched on" in error.next_steps[0]
