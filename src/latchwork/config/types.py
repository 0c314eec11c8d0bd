"""The kinds of value that settings take, and the rules that a setting can declare."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated
from urllib.parse import urlsplit, urlunsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr, WithJsonSchema


class Marker:
    """A rule that a setting declares in its annotation. On a table, it applies to every key."""


class NeedsTrust(Marker):
    """An untrusted project may not set the setting."""


@dataclass(frozen=True)
class TightenOnly(Marker):
    """An untrusted project may not loosen the setting.

    With `order` (tightest first), it may not go past the user's value, or else the default.
    Without `order`, the setting is a cap, and it may not go above one that the user has set.
    """

    order: tuple[object, ...] = ()


class NamesModel(Marker):
    """The setting is PROVIDER/NAME. An untrusted project may choose the name, but not the provider."""


class AddsUp(Marker):
    """Each layer adds to the list, so that none can remove an item."""


class Secret(Marker):
    """The value is never taken from the command line, shown or journalled."""


class PerProvider(Marker):
    """A resumed session drops the saved value when the model's provider changes."""


class PerModel(Marker):
    """A resumed session drops the saved value when the model changes."""


class FixedInSession(Marker):
    """The project's config, which the model can edit, counts only on a session's first turn."""


@dataclass(frozen=True)
class ShortVariable(Marker):
    """The setting has a second, shorter environment variable."""

    name: str


MAX_COUNT = 10**12
MAX_SECONDS = 365 * 24 * 3600
MAX_DOLLARS = 10**6
MASK = "***"

_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{1,30})?|\.[0-9]{1,30})"
_COUNT = rf"([0-9][0-9_]{{0,30}})|({_NUMBER}) ?([kKmM])"
_DURATION = rf"(?:({_NUMBER}) ?[hH] ?)?(?:({_NUMBER}) ?[mM](?:in)? ?)?(?:({_NUMBER}) ?[sS])?"
_MONEY = rf"\$?({_NUMBER})"
_MULTIPLIERS = {"k": 1000, "m": 10**6}
_SECRET_PARAMETER = r"(?i)key|token|secret|sig|pass|pwd|auth|cred|code"


def parse_count(value: object) -> int:
    """Parse a positive whole number, such as 50, "200k" or "1.5M"."""
    number = _as_finite_decimal(value)
    # "1.000" is refused and not read as 1, because in many locales it means a thousand.
    match = _fullmatch(_COUNT, value)
    if match:
        whole, scaled, suffix = match.groups()
        number = Decimal(whole) if whole else Decimal(scaled) * _MULTIPLIERS[suffix.lower()]
    if number is None or number <= 0 or number != number.to_integral_value():
        raise ValueError("must be a whole number above zero, such as 50, 200k or 4M")
    if number > MAX_COUNT:
        raise ValueError(f"must be at most {format_count(MAX_COUNT)}")
    return int(number)


def parse_duration(value: object) -> float:
    """Parse a positive time, such as 90, "15m" or "1h30m", into seconds."""
    seconds = _as_finite_decimal(value)
    if match := _fullmatch(_NUMBER, value):
        seconds = Decimal(match[0])
    elif match := _fullmatch(_DURATION, value):
        hours, minutes, rest = map(Decimal, match.groups("0"))
        seconds = hours * 3600 + minutes * 60 + rest
    if seconds is None or seconds < Decimal("0.001"):
        raise ValueError("must be a time above zero, such as 90, 90s, 15m or 1h30m")
    if seconds > MAX_SECONDS:
        raise ValueError(f"must be at most {format_duration(MAX_SECONDS)}")
    return float(seconds)


def parse_price(value: object) -> Decimal:
    """Parse an amount of US dollars, which may be zero."""
    match = _fullmatch(_MONEY, value)
    dollars = Decimal(match[1]) if match else _as_finite_decimal(value)
    if dollars is None or dollars < 0:
        raise ValueError("must be an amount in US dollars, such as 2.50 or $2.50")
    if dollars > MAX_DOLLARS:
        raise ValueError(f"must be at most ${MAX_DOLLARS}")
    rounded = round(dollars, 12)
    if rounded != dollars:
        return rounded
    return abs(dollars)  # This keeps the digits as they were written, and turns -0 into 0.


def parse_money(value: object) -> Decimal:
    """Parse an amount of US dollars that is above zero."""
    dollars = parse_price(value)
    if not dollars:
        raise ValueError("must be above zero")
    return dollars


def format_count(count: int) -> str:
    """Return the shortest exact form that a flag accepts, such as 150, 200k or 4M."""
    for size, suffix in ((10**6, "M"), (1000, "k")):
        if count and count % size == 0:
            return f"{count // size}{suffix}"
    return str(count)


def format_duration(seconds: float) -> str:
    """Return a time to the millisecond, in a form that a flag accepts, such as 45s or 1h30m."""
    hours, rest = divmod(round(seconds * 1000), 3_600_000)
    minutes, rest = divmod(rest, 60_000)
    parts = ((hours, "h"), (minutes, "m"), (rest / 1000, "s"))
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def without_credentials(text: str, mask: str | None = None) -> str:
    """Drop a URL's user, password and key-like parameters, or put `mask` there. Other text is kept."""
    if not re.fullmatch(r"(?i)https?://\S+", text):
        return text
    try:
        url = urlsplit(text)
    except ValueError:
        return text
    user, _, host = url.netloc.rpartition("@")
    query = []
    for parameter in url.query.split("&"):
        name = parameter.partition("=")[0]
        if not re.search(_SECRET_PARAMETER, name):
            query.append(parameter)
        elif mask:
            query.append(f"{name}={mask}")
    netloc = f"{mask}@{host}" if user and mask else host
    return urlunsplit(url._replace(netloc=netloc, query="&".join(query)))


def _fullmatch(pattern: str, value: object) -> re.Match[str] | None:
    return re.fullmatch(pattern, value.strip()) if isinstance(value, str) else None


def _as_finite_decimal(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    if isinstance(value, int):
        value = max(-1, min(value, MAX_COUNT + 1))  # Converting a huge integer takes quadratic time.
    number = Decimal(repr(value) if isinstance(value, float) else value)
    return number if number.is_finite() else None


def _validate_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text.strip()


def is_http_url(text: str) -> bool:
    """Return whether the text is an http:// or https:// address that a request can be sent to."""
    if " " in text or not text.isprintable():
        return False
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _validate_url(text: str) -> str:
    if not is_http_url(text):
        raise ValueError("must be an http:// or https:// address, such as http://localhost:8080/v1")
    return text


def _validate_variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("must be the name of an environment variable, not its value")
    return text


def _validate_key(key: SecretStr) -> SecretStr:
    return SecretStr(_validate_text(key.get_secret_value()))


def _number_or_text(number: str, pattern: str, bound: str = "exclusiveMinimum") -> WithJsonSchema:
    """Return the JSON Schema of a value that is written as a number, or as text that fits `pattern`."""
    return WithJsonSchema(
        {"anyOf": [{"type": number, bound: 0}, {"type": "string", "pattern": f"^(?:{pattern})$"}]}
    )


# This goes with a Literal of lower-case words: Annotated[Literal["on", "off"], AnyCase]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Count = Annotated[int, BeforeValidator(parse_count), _number_or_text("integer", _COUNT)]
Duration = Annotated[
    float, BeforeValidator(parse_duration), _number_or_text("number", f"{_NUMBER}|{_DURATION}")
]
Money = Annotated[Decimal, BeforeValidator(parse_money), _number_or_text("number", _MONEY)]
Price = Annotated[Decimal, BeforeValidator(parse_price), _number_or_text("number", _MONEY, "minimum")]
Text = Annotated[str, AfterValidator(_validate_text)]
Url = Annotated[Text, AfterValidator(_validate_url)]
VariableName = Annotated[Text, AfterValidator(_validate_variable_name)]
Key = Annotated[SecretStr, AfterValidator(_validate_key)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]
