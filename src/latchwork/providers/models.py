"""What is known about each model, whichever provider serves it. A new model needs one row in `MODELS`."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

# A dialect is a set of these. Each is something that a request over Chat Completions must have.
Need = Literal[
    "cache_markers",  # Only the marked part of a prompt is cached.
    "reasoning_content",  # Every assistant message has this field, even if it is empty.
    "call_signatures",  # A call that is sent back has a thought signature.
    "strict_history",  # Call ids have nine characters, and no user turn follows a result.
]

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class LongPrompt(NamedTuple):
    """The factors by which the prices rise for a prompt of more than `tokens`."""

    tokens: int
    input_factor: str
    output_factor: str


class Price(NamedTuple):
    """The vendor's list prices, in USD per million tokens."""

    input: str
    cache_read: str
    output: str
    long_prompt: LongPrompt | None = None


@dataclass(frozen=True)
class ModelFacts:
    """What is known about a model. The defaults describe one that is not known at all."""

    vendor: str | None = None  # This is the maker's id in genai-prices.
    is_open: bool = True  # Anyone may serve it, so its limits and prices depend on the host.
    dialect: frozenset[Need] = frozenset()
    # A model thinks unasked, only when adaptive thinking is switched on, or only within a token budget.
    thinking: Literal["unasked", "adaptive", "budget"] | None = None
    efforts: tuple[str, ...] | None = None  # With None, any level is passed on.
    prefers_patches: bool = False  # It was trained on apply_patch.
    takes_custom_tools: bool = False
    max_output: int | None = None
    window: int | None = None
    price: Price | None = None  # With None, genai-prices is asked for the price and the window.
    cache_write_factor: str = "1"

    def nearest_effort(self, wanted: str | None) -> str | None:
        """Return the model's level that is nearest to `wanted`, and of two such levels the higher."""
        if wanted is None or self.efforts is None or wanted in self.efforts:
            return wanted
        # A request for a little thinking must not switch thinking off.
        levels = [level for level in reversed(self.efforts) if level != "none"]
        return min(levels, key=lambda level: abs(EFFORTS.index(level) - EFFORTS.index(wanted)), default=None)


_LOW_TO_HIGH = ("low", "medium", "high")
_LOW_TO_XHIGH = (*_LOW_TO_HIGH, "xhigh")
_LOW_TO_MAX = (*_LOW_TO_XHIGH, "max")
_NONE_TO_MAX = ("none", *_LOW_TO_MAX)

_CLAUDE = ModelFacts("anthropic", False, frozenset({"cache_markers"}), cache_write_factor="1.25")
_CLAUDE_4_5 = replace(
    _CLAUDE, thinking="budget", efforts=("none", "minimal", *_LOW_TO_HIGH), max_output=64_000
)
_CLAUDE_4_6 = replace(_CLAUDE, thinking="adaptive", efforts=_NONE_TO_MAX, max_output=128_000)
_CLAUDE_5 = replace(_CLAUDE, thinking="unasked", efforts=_LOW_TO_MAX, max_output=128_000, window=1_000_000)
_OPENAI = ModelFacts("openai", False)
_GPT = replace(_OPENAI, prefers_patches=True)
_GPT_5 = replace(_GPT, thinking="unasked", takes_custom_tools=True, max_output=128_000)
_GPT_6 = replace(_GPT_5, efforts=_LOW_TO_MAX, window=1_050_000, cache_write_factor="1.25")
_GPT_LONG = LongPrompt(272_000, "2", "1.5")
_GEMINI = ModelFacts("google", False, frozenset({"call_signatures"}))
_GEMINI_3 = replace(_GEMINI, thinking="unasked", efforts=_LOW_TO_HIGH, max_output=65_536, window=1_048_576)
_DEEPSEEK = ModelFacts("deepseek", dialect=frozenset({"reasoning_content"}))
_DEEPSEEK_4 = replace(_DEEPSEEK, thinking="unasked", max_output=384_000, window=1_000_000)
_KIMI = ModelFacts("moonshotai", dialect=frozenset({"reasoning_content"}))
_KIMI_3 = replace(_KIMI, thinking="unasked", efforts=("low", "high", "max"))
_GROK = ModelFacts("x-ai", False)
_GROK_4 = replace(_GROK, thinking="unasked", efforts=_LOW_TO_XHIGH)
_MISTRAL = ModelFacts("mistral", dialect=frozenset({"strict_history"}))

# The prices are those of December 2026.
MODELS = {
    "claude-opus-5-6": replace(_CLAUDE_5, price=Price("4", "0.20", "20")),
    "claude-opus-5-5": replace(_CLAUDE_5, price=Price("4", "0.20", "20")),
    "claude-opus-5": replace(_CLAUDE_5, efforts=_NONE_TO_MAX),
    "claude-opus-4-8": _CLAUDE_4_6,
    "claude-opus-4-7": _CLAUDE_4_6,
    "claude-opus-4-6": replace(_CLAUDE_4_6, efforts=("none", *_LOW_TO_HIGH, "max")),
    "claude-opus-4-5": _CLAUDE_4_5,
    "claude-sonnet-5-6": replace(_CLAUDE_5, price=Price("2", "0.10", "10")),
    "claude-sonnet-5-5": replace(_CLAUDE_5, price=Price("2", "0.10", "10")),
    "claude-sonnet-5": replace(_CLAUDE_5, efforts=_NONE_TO_MAX),
    "claude-sonnet-4-6": replace(_CLAUDE_4_6, efforts=("none", *_LOW_TO_HIGH, "max")),
    "claude-sonnet-4-5": _CLAUDE_4_5,
    "claude-fable-5-2": replace(_CLAUDE_5, price=Price("8", "0.20", "40")),
    "claude-fable-5-1": _CLAUDE_5,
    "claude-fable-5": _CLAUDE_5,
    "claude-haiku-5-5": replace(
        _CLAUDE_5, efforts=_NONE_TO_MAX, price=Price("0.10", "0.01", "0.50", LongPrompt(100_000, "5", "5"))
    ),
    "claude-haiku-4-5": _CLAUDE_4_5,
    "gpt-6.3-astra": replace(_GPT_6, price=Price("8", "0.40", "40", _GPT_LONG)),
    "gpt-6.2-astra": replace(_GPT_6, price=Price("8", "0.40", "40", _GPT_LONG)),
    "gpt-6.2-sol": replace(_GPT_6, price=Price("2", "0.10", "10", _GPT_LONG)),
    "gpt-6.1-sol": replace(_GPT_6, price=Price("2", "0.10", "10", _GPT_LONG)),
    "gpt-6.1-terra": replace(_GPT_6, efforts=_NONE_TO_MAX, price=Price("1", "0.05", "5", _GPT_LONG)),
    "gpt-6-luna": replace(_GPT_6, efforts=_NONE_TO_MAX, price=Price("0.10", "0.01", "0.50", _GPT_LONG)),
    "gpt-6-sol": replace(_GPT_6, efforts=_NONE_TO_MAX),
    "gpt-6-astra": _GPT_6,
    "gpt-5.6-sol": replace(_GPT_5, efforts=_NONE_TO_MAX),
    "gpt-5.6-terra": replace(_GPT_5, efforts=_NONE_TO_MAX),
    "gpt-5.6-luna": replace(_GPT_5, efforts=_NONE_TO_MAX),
    "gemini-4-argon": replace(_GEMINI_3, max_output=32_768, price=Price("4", "0.20", "20")),
    "gemini-4-carbon": replace(_GEMINI_3, max_output=32_768, price=Price("4", "0.20", "20")),
    "gemini-4-neon": replace(_GEMINI_3, efforts=_LOW_TO_XHIGH, price=Price("3", "0.15", "15")),
    "gemini-4-hydrogen": replace(_GEMINI_3, efforts=_LOW_TO_XHIGH, price=Price("1.50", "0.075", "7.50")),
    "gemini-3.8-flash": replace(_GEMINI_3, price=Price("0.75", "0.075", "3.75")),
    # DeepSeek's prices are those of its peak hours.
    "deepseek-flash": replace(
        _DEEPSEEK_4, efforts=("none", "low", "high", "max"), price=Price("0.30", "0.006", "1.20")
    ),
    "deepseek-v4-pro": replace(
        _DEEPSEEK_4, efforts=("none", "high", "max"), price=Price("1.32", "0.044", "3.96")
    ),
    "kimi-k3.1-pro": _KIMI_3,
    "kimi-k3": _KIMI_3,
    "grok-4.7": replace(
        _GROK_4, window=500_000, price=Price("2", "0.50", "6", LongPrompt(199_999, "2", "2"))
    ),
    "mistral-large-latest": replace(_MISTRAL, efforts=_LOW_TO_HIGH),
    "mistral-large-4": replace(_MISTRAL, efforts=_LOW_TO_HIGH),
    "mistral-medium-latest": replace(_MISTRAL, efforts=("none", "high")),
    "mistral-small-latest": replace(_MISTRAL, efforts=("none", "high")),
}

# A model without a row gets the facts of the first pattern that starts a word of its name.
# Patterns see the name in lower case, with hyphens in place of dots.
_FAMILIES = {
    r"claude-[a-z]+-[5-9]\b": replace(_CLAUDE_5, window=None),
    r"claude": _CLAUDE,
    r"gpt-?oss": ModelFacts(thinking="unasked", efforts=_LOW_TO_HIGH, prefers_patches=True),
    r"gpt-?5-[2-5]-pro": replace(_GPT_5, efforts=("medium", "high", "xhigh")),
    r"gpt-?5-[2-5]\b": replace(_GPT_5, efforts=("none", *_LOW_TO_XHIGH)),
    r"gpt-?5-1\b": replace(_GPT_5, efforts=("none", *_LOW_TO_HIGH)),
    r"gpt-?6": replace(_GPT_5, efforts=_LOW_TO_MAX),
    r"gpt-?(?:[5-9]|[12]\d)": _GPT_5,
    r"gpt-?[34]": replace(_GPT, efforts=()),
    r"gpt-?\d|codex": _GPT,
    r"o\d\b": _OPENAI,
    r"gemini-3": replace(_GEMINI_3, window=None),
    r"gemini": _GEMINI,
    r"deepseek": _DEEPSEEK,
    r"kimi": _KIMI,
    r"grok-4-[5-9]\b": _GROK_4,
    r"grok": _GROK,
    r"(?:mi|mini|magi|code|dev)stral|mixtral": _MISTRAL,
}

# Hosts put a path or a region before a model's name, and a variant, a revision or a date after it.
_PREFIX = r"^.*/(?:[a-z-]+\.)*|^(?:[a-z-]+\.)+"
_SUFFIX = r"(?:-(?:20\d\d-?)?[01]\d-?[0-3]\d)?(?:-v\d+)?(?:[@:].*)?$"


def bare_name(name: str) -> str:
    """Return a model's name as its vendor writes it, without what a host has added."""
    return re.sub(_SUFFIX, "", re.sub(_PREFIX, "", name.strip().lower()), count=1)


def find_row(name: str) -> ModelFacts | None:
    """Return the row of the model that this name ends in, if there is one."""
    words = _hyphenate(bare_name(name))
    endings = (words, words.removesuffix("-latest"))
    for key, facts in MODELS.items():
        if any(ending.endswith(_hyphenate(key)) for ending in endings):
            return facts
    return None


def find_facts(name: str) -> ModelFacts:
    """Return the facts of the model's row, or else those of its family, or else the defaults."""
    row = find_row(name)
    if row:
        return row
    words = _hyphenate(name.lower())
    for pattern, facts in _FAMILIES.items():
        if re.search(rf"(?<![a-z])(?:{pattern})", words):
            return facts
    return ModelFacts()


def _hyphenate(name: str) -> str:
    return "-" + name.replace(".", "-").replace("_", "-")
