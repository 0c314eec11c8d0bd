"""Errors as providers and gateways word them, with figures of our own."""

import json
import time

import pytest

from latchwork.core.errors import ExitReason
from latchwork.providers.base import ImageError
from latchwork.providers.http.errors import classify
from latchwork.providers.resolve import ModelConfig

CONFIG = ModelConfig("openai", "some-model", "https://models.test/v1")


def failure(status, error, headers=None):
    return classify(status, headers or {}, json.dumps({"error": error}), CONFIG)


def readings(status, error):
    """Return the error as it comes directly, and as a gateway passes it on, whole or inside a stream."""
    relayed = {"message": f"ProviderException - {json.dumps({'error': error})}", "code": str(status)}
    return [failure(status, error), failure(status, relayed), failure(None, relayed)]


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "You have reached your specified API usage limits. You will regain access on 2027-01-01."),
        (400, "You have reached your specified workspace API usage limits."),
        (400, {"code": "billing_hard_limit_reached"}),
        (400, {"code": "Arrearage"}),
        (400, "Quota exceeded."),
        (403, "Key limit exceeded (total limit)."),
        (403, {"code": "insufficient_user_quota"}),
        (403, "Free allocated quota exceeded."),
        (422, "Budget has been exceeded! Current cost: 11, Max budget: 10"),
        (429, "ExceededBudget: User=u over budget."),
        (429, "No deployments available - crossed budget"),
        (429, "Your team has either used all available credits or reached its monthly spending limit."),
        (429, "Your project has exceeded its monthly spending cap."),
        (429, "Your account is suspended due to insufficient balance, please recharge"),
        (429, {"code": "billing_not_active"}),
        (429, {"code": "subscription_sharing_usage_limit_exceeded"}),
        (429, {"type": "FreeUsageLimitError", "message": "Rate limit exceeded."}),
        (429, {"code": "1308"}),
        (429, "Monthly usage limit reached."),
        (429, "Rate limit exceeded: free-models-per-day"),
        (429, "Too many tokens per day, please wait before trying again."),
        (429, "Rate limit reached. Try again in 2 days."),
        (429, "Quota exceeded for metric: example.test/requests, limit: 0. Please retry in 9s."),
        (429, {"details": [{"quotaId": "TokensPerMinute"}, {"quotaId": "RequestsPerDay"}]}),
    ],
)
def test_a_spent_allowance_is_not_waited_for(status, error):
    assert {(each.reason, each.retryable) for each in readings(status, error)} == {(ExitReason.QUOTA, False)}


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (
            429,
            "This would exceed the rate limit of 30,000 tokens per minute. Reduce the prompt length.",
        ),
        (429, "You exceeded your current quota, please check your plan and billing details."),
        (429, "Quota exceeded for aiplatform.googleapis.com/online_prediction_requests_per_base_model"),
        (
            429,
            {"message": "Tokens per minute limit exceeded - too many tokens", "code": "token_quota_exceeded"},
        ),
        (429, {"message": "Allocated quota exceeded, increase your limit.", "code": "insufficient_quota"}),
        (429, "Usage limit reached: 20 requests per minute. Add credit for 1000 requests per day."),
        (429, "Rate limit reached on tokens per day (TPD). Try again in 7m12s. Upgrade at /settings/billing"),
        (429, "Rate limit exceeded: free-models-per-min"),
        (429, "Rate limit exceeded: input tokens exceed the limit of 6000"),
        (429, "Token limit exceeded"),
        (429, "No deployments available for selected model, Try again in 5 seconds."),
        (400, "ThrottlingException: Too many tokens, please wait before trying again."),
        (403, "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute'"),
        (500, "RateLimitError: slow down"),
    ],
)
def test_a_rate_limit_is_neither_spent_credit_nor_an_overflow(status, error):
    found = {(each.reason, each.is_busy) for each in readings(status, error)}
    assert found == {(ExitReason.RATE_LIMITED, True)}


@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("Prompt too long", None),
        ("Prompt exceeds max length", None),
        ("ContextWindowExceededError: Context Window exceeded for given call.", None),
        ("invalid params, context window exceeds limit", None),
        ("The total length of all messages is too long.", None),
        ("Input Tokens Exceeded: Number of input tokens exceeds maximum length.", None),
        ("Too many input tokens. Max input tokens: 8192", None),
        ("decoded body exceeds 50331648 bytes", None),
        ("Request payload size exceeds the limit: 20971520 bytes.", None),
        ("Invalid 'input[3].output': string too long. Expected a string with maximum length 10485760", None),
        ("Range of input length should be [1, 8192]", 8192),
        ("Input length 9000 exceeds the maximum allowed input length of 8,192 tokens.", 8192),
        ("Input length (9000) exceeds model's maximum context length (8192).", 8192),
        ("Requested token count exceeds the model's maximum context length of 8192 tokens", 8192),
        ("prompt token count of 9000 exceeds the limit of 8192", 8192),
        ("Input tokens exceed the configured limit of 8192 tokens.", 8192),
        ("Prompt has 9,000 tokens, but the configured context size is 8,192 tokens", 8192),
        ("Current length is 9000 while limit is 8192", 8192),
        ("Input too long: 9000 input tokens, limit is 8192", 8192),
        ("`inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000", 8192),
        ("The prompt (length 9000) is longer than the maximum model length of 8192.", 8192),
        (
            "too many tokens: size limit exceeded by 808 tokens. The limit for this model is 8192 tokens.",
            8192,
        ),
    ],
)
def test_an_overflow_is_known_by_its_words(words, window):
    found = {(each.reason, each.meta.get("window")) for each in [*readings(400, words), failure(None, words)]}
    assert found == {(ExitReason.CONTEXT_OVERFLOW, window)}


@pytest.mark.parametrize(
    "error",
    [
        "max_tokens of 64000 exceeds the limit of 8192",
        "Range of max_tokens should be [1, 8192]",
        "Invalid 'user': string too long. Expected a string with maximum length 64",
        "[{'msg': 'Field required', 'input': {'content': 'raise Error(\"insufficient balance\")'}}]",
        {"detail": [{"msg": "Extra inputs are not permitted", "input": "test_rate_limit_exceeded failed"}]},
    ],
)
def test_other_limits_and_words_from_the_conversation_are_plain_rejections(error):
    assert {each.reason for each in readings(400, error)} == {ExitReason.REQUEST_REJECTED}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("data_residency_mismatch", ExitReason.REQUEST_REJECTED),
        ("invalid_prompt", ExitReason.REQUEST_REJECTED),
        ("unsupported_parameter", ExitReason.REQUEST_REJECTED),
        ("400", ExitReason.REQUEST_REJECTED),
        ("cyber_policy", ExitReason.REFUSED),
        ("content_policy_violation", ExitReason.REFUSED),
        ("server_error", ExitReason.PROVIDER),
        ("vector_store_timeout", ExitReason.PROVIDER),
        ("a_code_of_next_year", ExitReason.PROVIDER),
    ],
)
def test_a_failed_response_is_sent_again_only_if_it_may_pass(code, reason):
    error = failure(None, {"code": code, "message": "It failed."})
    assert (error.reason, error.retryable) == (reason, reason is ExitReason.PROVIDER)


@pytest.mark.parametrize(
    "code",
    [
        *("invalid_image", "invalid_image_format", "invalid_base64_image", "image_too_large"),
        *("image_content_policy_violation", "unsupported_image_media_type", "empty_image_file"),
        "failed_to_download_image",
    ],
)
def test_a_failed_response_may_blame_an_image(code):
    error = failure(None, {"code": code, "message": "It failed."})
    assert (type(error), error.retryable) == (ImageError, False)


@pytest.mark.parametrize(
    ("status", "error", "is_busy"),
    [
        (498, "Flex tier is full", True),
        (500, {"code": "server_busy"}, True),
        (502, "The provider is temporarily unavailable.", True),
        (None, {"type": "invalid_request_error", "code": "server_overloaded"}, True),
        (None, {"code": "flex_unavailable"}, True),
        (None, {"code": "503"}, True),
        (None, "Too Many Requests", True),
        (500, {"type": "api_error"}, False),
    ],
)
def test_only_a_server_that_lacks_room_is_busy(status, error, is_busy):
    found = failure(status, error)
    assert (found.is_busy, found.retryable) == (is_busy, True)


def test_a_reset_given_as_a_unix_time_is_not_a_wait_of_decades():
    error = failure(429, "rate limit", {"x-ratelimit-reset-requests": str(int(time.time()) + 40)})
    assert (error.reason, error.retry_after) == (ExitReason.RATE_LIMITED, pytest.approx(35, abs=5))


def test_a_wait_in_words_is_found_behind_a_gateway_too():
    for error in ("Please wait 26 seconds before retrying.", {"details": [{"retryDelay": "26s"}]}):
        assert {each.retry_after for each in readings(429, error)} == {26}


def test_a_header_that_the_server_repeats_is_masked_before_the_message_is_cut():
    config = ModelConfig("work", "m", "https://models.test/v1", headers={"x-auth": "Token abc-0123456789"})
    assert "abc-" not in classify(403, {}, "x" * 490 + " abc-0123456789", config).cause
