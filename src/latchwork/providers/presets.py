"""The providers that are known by name, and how each one differs."""

from dataclasses import dataclass
from typing import Literal

from latchwork.providers.models import Need

ApiFormat = Literal["anthropic", "responses", "chat", "embedded"]

BEST_LOCAL_MODEL = "HuggingFaceTB/SmolLM3-3B"  # It did best in docs/measurements.md.


@dataclass(frozen=True)
class Preset:
    """The defaults and quirks of one provider."""

    api_format: ApiFormat = "chat"
    base_url: str | None = None
    base_url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    key_command: str | None = None
    key_headers: tuple[str, ...] = ("authorization",)
    token_headers: tuple[str, ...] = ()  # These carry what a command prints, if they differ.
    sdk: Literal["anthropic", "openai"] | None = None  # This vendor's variables for headers are read.
    default_model: str | None = None
    price_id: str | None = None  # This is its id in genai-prices. A user's own server has none.
    regional_factor: str = "1"  # The vendor's prices rise by this factor, except at a global endpoint.
    reports_cost: bool = False  # The usage says what the request was billed, in USD.
    is_engine: bool = False  # It runs the weights itself, so a hosted model's name there is only a name.

    # The remaining fields say how the host's Chat Completions differs, for every model that it serves.
    output_limit_field: str = "max_tokens"
    asks_for_usage: bool = True
    takes_reasoning_back: bool = True
    dialect: frozenset[Need] = frozenset()


# With no model named, the first of these whose key is set is used.
PRESETS = {
    "anthropic": Preset(
        api_format="anthropic",
        base_url="https://api.anthropic.com/v1",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        key_headers=("x-api-key",),
        sdk="anthropic",
        default_model="claude-sonnet-5-6",
        price_id="anthropic",
    ),
    "openai": Preset(
        api_format="responses",
        base_url="https://api.openai.com/v1",
        base_url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        sdk="openai",
        default_model="gpt-6.2-sol",
        price_id="openai",
    ),
    "gemini": Preset(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.8-flash",
        price_id="google",
    ),
    "openrouter": Preset(
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-5.5",
        price_id="openrouter",
        reports_cost=True,
    ),
    "deepseek": Preset(
        base_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        default_model="deepseek-v4-pro",
        price_id="deepseek",
    ),
    "groq": Preset(
        base_url="https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        default_model="openai/gpt-oss-120b",
        price_id="groq",
        output_limit_field="max_completion_tokens",
        takes_reasoning_back=False,
    ),
    "mistral": Preset(
        base_url="https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        default_model="mistral-large-latest",
        price_id="mistral",
        asks_for_usage=False,
        takes_reasoning_back=False,
        dialect=frozenset({"strict_history"}),
    ),
    "xai": Preset(
        base_url="https://api.x.ai/v1",
        key_variables=("XAI_API_KEY",),
        default_model="grok-4.7",
        price_id="x-ai",
        output_limit_field="max_completion_tokens",
    ),
    "together": Preset(
        base_url="https://api.together.ai/v1",
        key_variables=("TOGETHER_API_KEY",),
        default_model="zai-org/GLM-5.3",
        price_id="together",
    ),
    "azure": Preset(
        base_url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        key_headers=("api-key",),
        token_headers=("authorization",),
        sdk="openai",
        price_id="azure",
        output_limit_field="max_completion_tokens",
    ),
    "foundry": Preset(
        api_format="anthropic",
        base_url_variable="ANTHROPIC_FOUNDRY_BASE_URL",
        key_variables=("ANTHROPIC_FOUNDRY_API_KEY",),
        key_headers=("x-api-key", "api-key"),
        token_headers=("authorization",),
        sdk="anthropic",
        price_id="anthropic",
    ),
    "bedrock": Preset(
        api_format="anthropic",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        sdk="anthropic",
        price_id="aws",
        regional_factor="1.1",
    ),
    "vertex": Preset(
        api_format="anthropic",
        base_url_variable="ANTHROPIC_VERTEX_BASE_URL",
        key_command="gcloud auth print-access-token",
        sdk="anthropic",
        price_id="google",
        regional_factor="1.1",
    ),
    "openai-compatible": Preset(),
    "ollama": Preset(base_url="http://localhost:11434/v1", is_engine=True),
    "llamacpp": Preset(base_url="http://127.0.0.1:9931/v1", is_engine=True),
    "vllm": Preset(base_url="http://localhost:8000/v1", is_engine=True),
    "lmstudio": Preset(base_url="http://localhost:1234/v1", is_engine=True),
    "local": Preset(api_format="embedded", is_engine=True),
}

ALIASES = {"llama.cpp": "llamacpp"}
