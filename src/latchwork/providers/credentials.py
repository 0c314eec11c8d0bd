"""Find the key and the headers that a provider is sent."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import SecretStr

from latchwork.config.settings import ModelSettings, ProviderSettings
from latchwork.config.variables import expand
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.presets import Preset

KEY_COMMAND = "api_key_command"
BEARER = ("authorization",)

# The vendors' SDKs read these. A variable without a header's name has lines of `Name: value`.
HEADER_VARIABLES: dict[str, dict[str, str | None]] = {
    "anthropic": {"ANTHROPIC_CUSTOM_HEADERS": None},
    "openai": {
        "OPENAI_ORG_ID": "openai-organization",
        "OPENAI_PROJECT_ID": "openai-project",
        "OPENAI_CUSTOM_HEADERS": None,
    },
}
_BEARER_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_FRAMING_HEADERS = ("content-length", "transfer-encoding", "accept-encoding")
# Masking a value such as application/json would hide it in the project's files too.
_PUBLIC_HEADERS = ("accept", "content-type", "anthropic-version")
_SCHEME = re.compile(r"^(Bearer|Basic|Token|Api-?Key) +", re.IGNORECASE)


@dataclass(frozen=True)
class Key:
    """A key, or the command that prints one, and the headers that carry it."""

    value: str | None = None
    source: str | None = None  # This names the variable or the setting.
    command: str | None = None
    headers: tuple[str, ...] = BEARER


def find_key(
    preset: Preset, model: ModelSettings | None, provider: ProviderSettings, environ: Mapping[str, str]
) -> Key:
    """Return the key from the first source that is given: `model`, the provider's table, or its preset."""
    if model and model.api_key and model.api_key.get_secret_value().strip():
        return _key("AGENT_API_KEY", model.api_key.get_secret_value(), preset)
    tables: list[ModelSettings | ProviderSettings] = [model, provider] if model else [provider]
    for table in tables:
        if table.api_key_command:
            return Key(None, KEY_COMMAND, table.api_key_command, preset.token_headers or preset.key_headers)
        if table.api_key_env:
            key = _key(table.api_key_env, environ.get(table.api_key_env, ""), preset)
            if not key.value:
                # The message leaves the name out, because people paste the key itself into this setting.
                setting = "model.api_key_env" if table is model else "the provider's api_key_env"
                steps = [f"set that variable, or remove {setting}"]
                raise AgentError(ExitReason.AUTH, f"the variable that {setting} names is not set", steps)
            return key
    for variable in preset.key_variables:
        key = _key(variable, environ.get(variable, ""), preset)
        if key.value:
            return key
    return Key(None, KEY_COMMAND, preset.key_command) if preset.key_command else Key()


def _key(variable: str, text: str, preset: Preset) -> Key:
    value = text.strip().lstrip("\ufeff")
    if not is_header_text(value):
        cause = f"the key in {variable} holds a line break or another character that no key has"
        raise AgentError(ExitReason.AUTH, cause, [f"copy the key into {variable} again"])
    return Key(value, variable, headers=BEARER if variable in _BEARER_VARIABLES else preset.key_headers)


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def find_headers(
    preset: Preset, tables: list[Mapping[str, SecretStr]], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the headers of the vendor's variables and then of each table, with names in lower case."""
    pairs = vendor_headers(preset.sdk, environ)
    for table in tables:
        for name, value in table.items():
            try:
                pairs.append((name, expand(value.get_secret_value(), environ)))
            except ValueError as problem:
                raise _bad_header(name, str(problem)) from None
    for name, text in pairs:
        if not _HEADER_NAME.fullmatch(name):
            # A line of a variable may be all value, so the name is not shown.
            raise AgentError(ExitReason.CONFIG, "a header has no valid name", ["write it as `Name: value`"])
        if name.lower() in _FRAMING_HEADERS:
            raise _bad_header(name, "only the HTTP client may set it")
        if not is_header_text(text.strip()):
            raise _bad_header(name, "its value has a line break or a character that is not ASCII")
    return {name.lower(): text.strip() for name, text in pairs}


def vendor_headers(sdk: str | None, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the headers that this vendor's SDK would take from the environment."""
    pairs = []
    for variable, header in HEADER_VARIABLES.get(sdk or "", {}).items():
        text = environ.get(variable, "").strip()
        if header and text:
            pairs.append((header, text))
        elif text:
            lines = (line.partition(":") for line in text.splitlines())
            pairs += [(name.strip(), value.strip()) for name, colon, value in lines if colon]
    return pairs


def header_secrets(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return each header's value under a name of its own, without a scheme such as `Bearer`."""
    secrets: dict[str, str] = {}
    for name, value in headers:
        if name.lower() not in _PUBLIC_HEADERS:
            label = name if name not in secrets else f"{name}-{len(secrets)}"
            secrets[label] = _SCHEME.sub("", value.strip())
    return secrets


def _bad_header(name: str, problem: str) -> AgentError:
    return AgentError(ExitReason.CONFIG, f"the header {name} cannot be sent: {problem}", ["agent config"])
