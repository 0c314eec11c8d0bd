"""The kinds of value that settings take, as people write them. No message here repeats its input."""

import re
from decimal import Decimal
from typing import Annotated
from urllib.parse import urlsplit, urlunsplit

from pydantic import AfterValidator, BeforeValidator, SecretStr, WithJsonSchema

MAX_COUNT = 10**12
MAX_SECONDS = 365 * 24 * 3600
MAX_DOLLARS = 10**6
MASK = "***"

_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{1,30})?|\.[0-9]{1,30})"
_COUNT = rf"([0-9][0-9_]{{0,30}})|({_NUMBER}) ?([kKmM])"
_DURATION = rf"(?:({_NUMBER}) ?[hH] ?)?(?:({_NUMBER}) ?[mM](?:in)? ?)?(?:({_NUMBER}) ?[sS])?"
_MONEY = rf"\$?({_NUMBER})"
_SECRET_PARAMETER = r"(?i)key|token|secret|sig|pass|pwd|auth|cred|code"


def parse_count(value: object) -> int:
    number = _finite(value)
    # "1.000" is refused, not read as 1: half of the world means a thousand by it.
    if match := _match(_COUNT, value):
        whole, scaled, suffix = match.groups()
        number = Decimal(whole) if whole else Decimal(scaled) * (1000 if suffix in "kK" else 10**6)
    if number is None or number <= 0 or number != number.to_integral_value():
        raise ValueError("must be a whole number above zero, such as 50, 200k or 4M")
    if number > MAX_COUNT:
        raise ValueError(f"must be at most {format_count(MAX_COUNT)}")
    return int(number)


def parse_duration(value: object) -> float:
    seconds = _finite(value)
    if match := _match(_NUMBER, value):
        seconds = Decimal(match[0])
    elif match := _match(_DURATION, value):
        hours, minutes, rest = map(Decimal, match.groups("0"))
        seconds = hours * 3600 + minutes * 60 + rest
    if seconds is None or seconds < Decimal("0.001"):
        raise ValueError("must be a time above zero, such as 90, 90s, 15m or 1h30m")
    if seconds > MAX_SECONDS:
        raise ValueError(f"must be at most {format_duration(MAX_SECONDS)}")
    return float(seconds)


def parse_price(value: object) -> Decimal:
    match = _match(_MONEY, value)
    dollars = Decimal(match[1]) if match else _finite(value)
    if dollars is None or dollars < 0:
        raise ValueError("must be an amount in US dollars, such as 2.50 or $2.50")
    if dollars > MAX_DOLLARS:
        raise ValueError(f"must be at most ${MAX_DOLLARS}")
    return abs(dollars) if dollars == round(dollars, 12) else round(dollars, 12)


def parse_money(value: object) -> Decimal:
    if dollars := parse_price(value):
        return dollars
    raise ValueError("must be above zero")


def format_count(count: int) -> str:
    """The short exact form, which a flag takes back: 150, 200k, 4M."""
    for size, suffix in ((10**6, "M"), (1000, "k")):
        if count and count % size == 0:
            return f"{count // size}{suffix}"
    return str(count)


def format_duration(seconds: float) -> str:
    """To the millisecond, in a form that a flag takes back: 45s, 15m, 1h30m."""
    hours, rest = divmod(round(seconds * 1000), 3_600_000)
    minutes, rest = divmod(rest, 60_000)
    parts = ((hours, "h"), (minutes, "m"), (rest / 1000, "s"))
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount) or "0s"


def without_credentials(text: str, mask: str = "") -> str:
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
    return urlunsplit(url._replace(netloc=f"{mask}@{host}" if user and mask else host, query="&".join(query)))


def _match(pattern: str, value: object) -> re.Match[str] | None:
    return re.fullmatch(pattern, value.strip()) if isinstance(value, str) else None


def _finite(value: object) -> Decimal | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    if isinstance(value, int):
        value = max(-1, min(value, MAX_COUNT + 1))  # converting a huge one takes quadratic time
    number = Decimal(repr(value) if isinstance(value, float) else value)
    return number if number.is_finite() else None


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text.strip()


def _url(text: str) -> str:
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or " " in text or not text.isprintable():
        raise ValueError("must be an http:// or https:// address, such as http://localhost:8080/v1")
    return text


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("must be the name of an environment variable, not its value")
    return text


def _key(key: SecretStr) -> SecretStr:
    return SecretStr(_text(key.get_secret_value()))


def _written(number: str, pattern: str, bound: str = "exclusiveMinimum") -> WithJsonSchema:
    return WithJsonSchema(
        {"anyOf": [{"type": number, bound: 0}, {"type": "string", "pattern": f"^(?:{pattern})$"}]}
    )


# For a Literal of lower-case words: Annotated[Literal["on", "off"], AnyCase]
AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Count = Annotated[int, BeforeValidator(parse_count), _written("integer", _COUNT)]
Duration = Annotated[float, BeforeValidator(parse_duration), _written("number", f"{_NUMBER}|{_DURATION}")]
Money = Annotated[Decimal, BeforeValidator(parse_money), _written("number", _MONEY)]
Price = Annotated[Decimal, BeforeValidator(parse_price), _written("number", _MONEY, "minimum")]
Text = Annotated[str, AfterValidator(_text)]
Url = Annotated[Text, AfterValidator(_url)]
VariableName = Annotated[Text, AfterValidator(_variable_name)]
Key = Annotated[SecretStr, AfterValidator(_key)]
Texts = Annotated[
    tuple[Text, ...],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]
