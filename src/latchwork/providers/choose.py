"""From the settings and the environment to one model, its endpoint and its key."""

import difflib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from latchwork.config.settings import ModelSettings
from latchwork.errors import AgentError, Ending
from latchwork.providers.base import Model
from latchwork.providers.presets import ALIASES, PRESETS, Preset

WAYS_TO_START = (
    "set a key: ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY, among others",
    "or use a local server: add --model ollama/NAME, or --model openai-compatible/NAME --base-url URL",
    "or, with neither, install the `local` extra and add --model local/HuggingFaceTB/SmolLM2-1.7B-Instruct",
)
_ENDPOINTS = ("/chat/completions", "/responses", "/messages")


@dataclass(frozen=True)
class Choice:
    provider: str
    model: str
    base_url: str = ""  # empty for the embedded engine
    key: str | None = field(default=None, repr=False)
    key_variable: str | None = None  # where the key came from
    default_output_tokens: int | None = None  # the limit sent when a request has none
    effort: str | None = None
    api_version: str | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @property
    def preset(self) -> Preset:
        return PRESETS[self.provider]

    @property
    def host(self) -> str:
        """Host and port, without any password that the URL holds."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def on_loopback(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        return address.is_loopback or address.is_unspecified


def choose_model(settings: ModelSettings, environ: Mapping[str, str], name: str | None = None) -> Choice:
    """The main model, or else `name`, which shares its key and URL only if it shares its provider."""
    main = _split(settings.name or _first_with_key(settings, environ))
    provider, model = _split(name) if name else main
    preset = PRESETS[provider]
    is_main = (provider, model) == main
    limit = (settings.max_output_tokens if is_main else None) or preset.required_output_tokens
    effort = settings.effort if is_main else None
    if preset.wire == "embedded":
        return Choice(provider, model, default_output_tokens=limit, effort=effort)
    own_settings = settings if provider == main[0] else None
    base_url = _base_url(provider, own_settings, environ)
    variable, key = _key(preset, own_settings, environ)
    if not key and preset.key_variables and base_url == preset.base_url:
        steps = [f"set {preset.key_variables[0]}", *WAYS_TO_START[1:]]
        raise AgentError(Ending.AUTH, f"{provider}/{model} needs a key, and none is set", steps)
    version = own_settings.api_version if own_settings else None
    return Choice(provider, model, base_url, key, variable, limit, effort, version)


def open_model(choice: Choice, settings: ModelSettings) -> Model:
    if choice.preset.wire == "embedded":
        from latchwork.providers.local.model import LocalModel

        return LocalModel(
            name=choice.model,
            context_window=settings.context_window,
            max_output_tokens=settings.max_output_tokens,
            effort=choice.effort,
            idle_timeout=settings.idle_timeout,
        )
    from latchwork.providers.client import HttpModel

    return HttpModel(choice, settings)


def _first_with_key(settings: ModelSettings, environ: Mapping[str, str]) -> str:
    for provider, preset in PRESETS.items():
        if any(environ.get(variable, "").strip() for variable in preset.key_variables):
            return f"{provider}/{preset.default_model or ''}"
    if settings.api_key or settings.api_key_env or settings.base_url:
        cause = "no model is named, and a key or base URL alone does not say which provider is meant"
        raise AgentError(Ending.AUTH, cause, ["add --model PROVIDER/NAME", *WAYS_TO_START])
    raise AgentError(Ending.AUTH, "no model is named and no provider's key is set", WAYS_TO_START)


def _split(name: str) -> tuple[str, str]:
    prefix, _, model = name.strip().partition("/")
    provider = ALIASES.get(prefix.lower(), prefix.lower())
    if provider not in PRESETS:
        steps = [f"write the model as PROVIDER/NAME, with one of: {', '.join(PRESETS)}"]
        if near := difflib.get_close_matches(provider, PRESETS, n=1):
            steps.insert(0, f"did you mean {near[0]}/{model or 'NAME'}?")
        raise AgentError(Ending.CONFIG, f"the model {name!r} does not start with a known provider", steps)
    if not model:
        example = PRESETS[provider].default_model or "NAME"
        raise AgentError(
            Ending.CONFIG, f"no model of {provider} is named", [f"add --model {provider}/{example}"]
        )
    return provider, model


def _base_url(provider: str, settings: ModelSettings | None, environ: Mapping[str, str]) -> str:
    preset = PRESETS[provider]
    given = (settings and settings.base_url) or environ.get(preset.base_url_variable or "", "").strip()
    if given:
        return _normalise(given.strip(), provider)
    if preset.base_url is None:
        example = "https://NAME.openai.azure.com" if provider == "azure" else "http://localhost:8080/v1"
        raise AgentError(
            Ending.CONFIG, f"{provider} needs a base URL", [f"add --base-url, such as {example}"]
        )
    return preset.base_url


def _normalise(url: str, provider: str) -> str:
    """Accept a bare host, the API's root, or the whole endpoint."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        steps = ["give --base-url as http://HOST:PORT/v1 or https://HOST/v1"]
        raise AgentError(Ending.CONFIG, "the base URL is not a valid http:// or https:// address", steps)
    path = parts.path.rstrip("/")
    if endpoint := next((ending for ending in _ENDPOINTS if path.endswith(ending)), None):
        path = path.removesuffix(endpoint)
    elif provider == "anthropic":  # its own SDK takes the URL without the version
        path = path.removesuffix("/v1") + "/v1"
    elif not path:
        path = urlsplit(PRESETS[provider].base_url or ("/openai/v1" if provider == "azure" else "/v1")).path
    return parts._replace(path=path, fragment="").geturl()


def _key(
    preset: Preset, settings: ModelSettings | None, environ: Mapping[str, str]
) -> tuple[str | None, str | None]:
    sources = {variable: environ.get(variable, "") for variable in preset.key_variables}
    if settings and settings.api_key and settings.api_key.get_secret_value().strip():
        sources = {"AGENT_API_KEY": settings.api_key.get_secret_value()}
    elif settings and settings.api_key_env:
        sources = {settings.api_key_env: environ.get(settings.api_key_env, "")}
        if not sources[settings.api_key_env].strip():
            # The name is left out: people paste the key itself into this setting.
            steps = ["set that variable, or remove model.api_key_env"]
            raise AgentError(Ending.AUTH, "the variable that model.api_key_env names is not set", steps)
    for variable, value in sources.items():
        if key := value.strip().lstrip("\ufeff"):
            if not (key.isascii() and key.isprintable()):
                cause = f"the key in {variable} holds a line break or another character that no key has"
                raise AgentError(Ending.AUTH, cause, [f"copy the key into {variable} again"])
            return variable, key
    return None, None
