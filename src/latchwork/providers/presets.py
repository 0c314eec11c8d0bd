"""The providers that we know by name, and how each differs."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Preset:
    wire: Literal["anthropic", "responses", "chat", "embedded"] = "chat"
    base_url: str | None = None
    base_url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    key_header: str = "authorization"
    default_model: str | None = None
    price_id: str | None = None  # its name in genai-prices; None for a server that the user runs
    required_output_tokens: int | None = None  # sent where the wire insists on a limit
    # Dialects of Chat Completions:
    output_limit_field: str = "max_tokens"
    asks_for_usage: bool = True
    reasoning_replay: Literal["echo", "never", "required"] = "echo"
    signs_calls: bool = False
    strict_history: bool = False  # call ids of nine characters; no user turn straight after a result


# With no model named, the first of these whose key is set is used.
PRESETS = {
    "anthropic": Preset(
        wire="anthropic",
        base_url="https://api.anthropic.com/v1",
        base_url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        key_header="x-api-key",
        default_model="claude-sonnet-5-6",
        price_id="anthropic",
        required_output_tokens=32_000,
    ),
    "openai": Preset(
        wire="responses",
        base_url="https://api.openai.com/v1",
        base_url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol",
        price_id="openai",
    ),
    "gemini": Preset(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.8-flash",
        price_id="google",
        signs_calls=True,
    ),
    "openrouter": Preset(
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-5.5",
        price_id="openrouter",
    ),
    "deepseek": Preset(
        base_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        default_model="deepseek-v4-pro",
        price_id="deepseek",
        reasoning_replay="required",
    ),
    "groq": Preset(
        base_url="https://api.groq.com/openai/v1",
        key_variables=("GROQ_API_KEY",),
        default_model="openai/gpt-oss-120b",
        price_id="groq",
        output_limit_field="max_completion_tokens",
        reasoning_replay="never",
    ),
    "mistral": Preset(
        base_url="https://api.mistral.ai/v1",
        key_variables=("MISTRAL_API_KEY",),
        default_model="mistral-large-latest",
        price_id="mistral",
        asks_for_usage=False,
        reasoning_replay="never",
        strict_history=True,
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
        default_model="openai/gpt-oss-120b",
        price_id="together",
    ),
    "azure": Preset(
        base_url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        price_id="azure",
        output_limit_field="max_completion_tokens",
    ),
    "openai-compatible": Preset(),
    "ollama": Preset(base_url="http://localhost:11434/v1"),
    "llamacpp": Preset(base_url="http://127.0.0.1:9931/v1"),
    "vllm": Preset(base_url="http://localhost:8000/v1"),
    "lmstudio": Preset(base_url="http://localhost:1234/v1"),
    "local": Preset(wire="embedded"),
}

ALIASES = {"llama.cpp": "llamacpp"}
