"""The codes and the words in which providers and gateways say what went wrong.

They share no error codes, so each pattern matches what some of them are known to send. The patterns are
matched against an error as JSON, and `errors.py` decides between those that match.
"""

import re


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Limits that time lifts.

PER_MINUTE = _any_of(
    r"(?<![a-z])per[ _-]?(min(ute)?|sec(ond)?)(?![a-z])|(?-i:PerMinute|\b[IO]?[TR]PM\b)",
    # Alibaba gives its limit on tokens per minute the code that OpenAI gives spent credit.
    r"error-code#token-limit|(?<!free )allocated quota exceeded",
)
RATE_LIMIT = _any_of(
    r"rate.?limit|ramp_limit_exceeded|slow_down|RESOURCE.EXHAUSTED|too.?many.?requests",
    r"throttl(ed|ing)|rate increased too quickly",
)
# These are plain enough to count under a status other than 429, which gateways may replace.
RATE_LIMIT_REACHED = _any_of(
    r"rate.?limit.?(error|exceeded|reached)|exceed(s|ed)? .{0,40}rate limit|ThrottlingException"
)
OVERLOAD = _any_of(
    r"overloaded|(over|at|out of) capacity|capacity.exceeded|high demand|flex_unavailable",
    r"server.busy|servers? (is|are) (currently |too )?busy|admission ceiling|temporarily.unavailable",
)

# Allowances that are used up.

# Gemini lists these beside its limits per minute, and asks for a short wait all the same.
NO_ALLOWANCE = _any_of(r'"quotaId": ?"[^"]{0,200}PerDay', r"quota exceeded for metric: \S{1,200} limit: 0\b")
# The words "quota" and "billing" are not enough, because Gemini and Vertex use them for rate limits too.
SPENT = _any_of(
    r"insufficient[ _](\w{1,20}[ _])?(quota|balance|credits?|funds)|exceeded_current_quota|arrearage",
    r"(credits?|balance)[ _](is |are )?(too low|exhausted|depleted)|(out of|all available) (credits|budget)",
    r"billing_(error|not_active|unavailable|required|hard_limit)|payment.?required|available balance",
    r"(spend(ing)?|usage|credit|key)[ _](limit|cap)s?[ _](has been |is )?(exceeded|reached)|UsageLimitError",
    r"(reached|exceeded|hit) (your|its|the) [\w' -]{0,40}(usage limit|spend(ing)? (limit|cap)|allowance)",
    r"budget[ _](has been )?exceeded|exceeded ?budget|crossed budget",
    r'"code": ?"?(1113|1308)\b',  # Z.ai words these in Chinese or in English.
)
QUOTA_EXCEEDED = _any_of(r"quota[ _](exceeded|exhausted|reached)|exceeded your current quota")
PER_DAY_OR_LONGER = _any_of(r"per[ _-](day|week|month)|\b(daily|weekly|monthly|today's)\b")

# Requests that are too large.

# This is worded as a rate limit, but no wait lets the request pass. Only a smaller one can.
OVER_WHOLE_LIMIT = _any_of(r"request too large.{0,300}tokens per min")
OVERFLOW = _any_of(
    r"context[ _]?(length|window|size)[ _]?(has been )?exceed|exceed_context_size_error",
    r"exceed(s|ed)? (the )?(available |(model'?s )?max(imum)? )?context (window|size|length|limit)",
    r"maximum (context|prompt) (length|limit)|configured context size|maximum input length is",
    r"(longer|greater) than the (model'?s )?(context|maximum model) length",
    r"(prompt|input|all messages) (is )?too long|reduce the length of the messages",
    r"exceeds the maximum number of tokens|exceeded model token limit",
    r"(prompt|input)( text)? (length|tokens?|token count)\b.{0,40}(exceed|should be \[)",
    r"prompt exceeds max|current length is \d+ while limit is|`inputs` tokens \+ `max_new_tokens`",
    # These limits are in bytes, characters or values.
    r"\brequest_too_large\b|request_body_too_large|request_json_values_limit|decoded body exceeds",
    r"payload size exceeds|\.(content|output|text)': string too long",
)
# Rate limits use these words too.
TOO_MANY_TOKENS = _any_of(r"too many (input )?tokens|token limit exceeded")
WINDOW = _any_of(
    r'"n_ctx": ?(\d+)',
    r"tokens > (\d+) maximum",
    r"tokens allowed \(?(\d+)",
    r"with (\d+) maximum context length",
    r"(?:maximum|configured) (?:allowed )?\w+ (?:length|size) (?:is|of) (\d+(?:,\d{3})*)",
    r"context (?:length|size) (?:\(|of (?:only )?)(\d+)",
    r"(?:model token limit:|(?:configured|exceeds the) limit of|(?:while|tokens,) limit is) (\d+(?:,\d{3})*)",
    r"limit for this model is (\d+)",
    r"input length should be \[1, ?(\d+)",
    r"`max_new_tokens` must be <= (\d+)",
)

# Requests that would fail again.

AUTH = _any_of(r"authentication_error|permission_error|invalid_api_key|API key not valid|incorrect API key")
REFUSAL = _any_of(
    r'"(content_filter|content_policy_violation|bio_policy|cyber_policy|misalignment_policy_violation)"',
    r"requires moderation|ResponsibleAIPolicyViolation|ContentPolicyViolationError",
    r"violating our usage policy|result of (our|the) safety system|blocked by content filtering policy",
)
# An error inside a stream has no status, so only its code says that the request is at fault.
REJECTED = _any_of(
    r"invalid_(request|prompt|argument|parameter|value|encrypted_content)|unsupported_(parameter|value)",
    r"not_found_error|(model|resource)_not_found|data_residency_mismatch|BadRequestError",
)
BAD_IMAGE = _any_of(
    r'"code": ?"(\w{0,20}(invalid|unsupported|empty|download)\w{0,20}_image\w{0,20}|image_\w{1,40})"'
)
# A server error must say plainly that it is about images, or it would lose its retries.
NO_IMAGES = _any_of(
    r"image input|mmproj|(not support|unsupported).{0,40}(image|vision|multi-?modal)",
    r"(image|vision|multi-?modal).{0,40}(not supported|unsupported|not enabled)",
    r"not an? (multi-?modal|vision)|failed to (load|decode|process) (the )?image|image: unknown format",
)
ABOUT_IMAGES = _any_of(r"image|\bvision|multi-?modal", r"content.{0,40}(must|should) be a (valid )?string")
NO_TOOLS = _any_of(r"requires --jinja|--enable-auto-tool-choice|does not support tools")
MALFORMED_CALL = _any_of(r'"(tool_use_failed|output_parse_failed)"')
STALE_THINKING = _any_of(
    r"invalid `?signature`? in `?thinking",
    r"thinking` blocks .{0,80}cannot be modified",
    r"invalid_encrypted_content|encrypted content .{0,200}could not be",
    r"thought.signature",
)
