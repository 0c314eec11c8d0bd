"""Resolve the settings and the environment to one model, its endpoint and its key."""

import difflib
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from latchwork.config.settings import ModelSettings, ProviderSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers import addresses
from latchwork.providers.credentials import BEARER, Key, find_headers, find_key
from latchwork.providers.models import ModelFacts, Need, find_facts
from latchwork.providers.presets import ALIASES, BEST_LOCAL_MODEL, PRESETS, ApiFormat, Preset

_SETUP_STEPS = (
    "set a key: ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY, among others",
    "or use a local server: add --model ollama/NAME, or --model openai-compatible/NAME --base-url URL",
    "or, with neither, install the `local` extra and add --model local, or local/NAME for another model",
)
_GATEWAY = Preset()
_CLOUD_HOSTS = (".api.aws", ".services.ai.azure.com")
_REQUIRED_OUTPUT_TOKENS = 32_000  # The Messages API needs a limit, even if the model's is not known.
_APIS: dict[str, ApiFormat] = {"messages": "anthropic", "responses": "responses", "chat": "chat"}
# The caps and the conversation depend on these, so `extra_body` may not replace them.
_OWN_FIELDS = (
    *("model", "messages", "input", "system", "instructions", "tools", "stream", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)


@dataclass(frozen=True)
class ModelConfig:
    """One model, and all that is needed to reach it."""

    provider: str
    model: str
    base_url: str = ""  # The embedded engine has none.
    key: str | None = field(default=None, repr=False)
    key_variable: str | None = None  # The key came from this variable or setting.
    default_output_tokens: int | None = None  # This limit is sent when a request has none.
    effort: str | None = None
    api_version: str | None = None
    is_auto_selected: bool = False  # The user asked for `local` without naming a model.
    key_command: str | None = None
    key_headers: tuple[str, ...] = BEARER
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_body: Mapping[str, Any] = field(default_factory=dict)
    like: str | None = None  # This known model's dialect, limits and prices apply.
    api_format: ApiFormat | None = None  # This takes the place of the preset's.
    may_lack_responses: bool = False  # The server is tried with Chat Completions if it has no Responses.
    path: str | None = None  # This takes the place of the API's usual path, and names the model.
    learned_dialect: frozenset[Need] = frozenset()  # The server has shown that it needs these.

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.model}"

    @cached_property
    def preset(self) -> Preset:
        preset = PRESETS.get(self.provider, _GATEWAY)
        return replace(preset, api_format=self.api_format) if self.api_format else preset

    @cached_property
    def facts(self) -> ModelFacts:
        """What is known about the model, as far as that applies at this host."""
        facts = find_facts(self.like or self.model)
        if self.like:
            return facts
        if self.preset.is_engine:
            return replace(facts, max_output=None, dialect=facts.dialect - {"cache_markers"})
        if facts.is_open and facts.vendor != self.preset.price_id:
            return replace(facts, max_output=None)
        return facts

    @property
    def dialect(self) -> frozenset[Need]:
        return self.facts.dialect | self.preset.dialect | self.learned_dialect

    @property
    def effort_level(self) -> str | None:
        """The level to send, which is the model's nearest one to the effort that the user chose."""
        return self.facts.nearest_effort(self.effort)

    @property
    def thinks(self) -> bool:
        """Whether the model is expected to think before it answers."""
        level = self.effort_level
        return level != "none" if level else self.facts.thinking == "unasked"

    @property
    def takes_temperature(self) -> bool:
        """Whether it is an open model on the user's own server. Hosted models may refuse a temperature."""
        return self.preset.price_id is None and self.facts.is_open

    @property
    def host(self) -> str:
        """The host and port, without any password in the URL."""
        return urlsplit(self.base_url).netloc.rpartition("@")[2]

    @property
    def on_loopback(self) -> bool:
        host = urlsplit(self.base_url).hostname or ""
        try:
            address = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        return address.is_loopback or address.is_unspecified


def resolve_model(
    settings: ModelSettings,
    environ: Mapping[str, str],
    name: str | None = None,
    providers: Mapping[str, ProviderSettings] | None = None,
) -> ModelConfig:
    """Resolve the main model, or else the model called `name`. `providers` are the user's own tables.

    The address, the key and the headers in `settings` apply only to models of the main model's provider.
    """
    tables = {key.lower(): table for key, table in (providers or {}).items()}
    main_name = _split_name(settings.name or _default_name(settings, environ), tables)
    provider, model = _split_name(name, tables) if name else main_name
    config = ModelConfig(provider, model)
    if (provider, model) == main_name:
        config = replace(
            config,
            default_output_tokens=settings.max_output_tokens,
            effort=settings.effort,
            like=settings.like,
        )
    if config.preset.api_format == "embedded":
        return replace(config, model=model or BEST_LOCAL_MODEL, is_auto_selected=not model)
    table = tables.get(provider) or ProviderSettings()
    own = settings if provider == main_name[0] else None
    config = replace(config, like=config.like or table.like, api_version=own.api_version if own else None)
    config = _with_address(config, own, table, environ)
    config = replace(config, default_output_tokens=config.default_output_tokens or _required_limit(config))
    return _with_credentials(config, own, table, environ)


def _required_limit(config: ModelConfig) -> int | None:
    """Return the output limit for a model that cannot be asked without one."""
    if config.preset.api_format == "anthropic":
        return config.facts.max_output or _REQUIRED_OUTPUT_TOKENS
    # A gateway to Claude would fill in a limit of its own, which may be low.
    return config.facts.max_output if config.facts.vendor == "anthropic" else None


def _with_address(
    config: ModelConfig, own: ModelSettings | None, table: ProviderSettings, environ: Mapping[str, str]
) -> ModelConfig:
    """Return the config with its URL, and with the API that reaches the model there."""
    provider = config.provider
    url = (own and own.base_url) or table.base_url or ""
    if table.api:
        config = replace(config, api_format=_APIS[table.api])
    elif provider == "bedrock" and config.facts.vendor != "anthropic":
        config = replace(config, api_format="responses")
    url = url or addresses.default_url(provider, config.preset, environ)
    if provider == "azure" and not table.api and _takes_responses_on_azure(config, url):
        config = replace(config, api_format="responses", may_lack_responses=True)
    path = addresses.vertex_path(config.model, environ) if provider == "vertex" and not table.api else None
    return replace(config, base_url=addresses.api_root(url, provider, config.preset), path=path)


def _takes_responses_on_azure(config: ModelConfig, url: str) -> bool:
    """Return whether to use Responses, which current GPT models need and older addresses lack."""
    path = url.partition("?")[0].rstrip("/")
    if path.endswith("/responses"):
        return True
    is_chat_address = path.endswith("/chat/completions") or "/deployments/" in path
    return config.facts.takes_custom_tools and not is_chat_address


def _with_credentials(
    config: ModelConfig, own: ModelSettings | None, table: ProviderSettings, environ: Mapping[str, str]
) -> ModelConfig:
    """Return the config with its key, its headers and the user's additions to the body."""
    preset = config.preset
    key = find_key(preset, own, table, environ)
    headers = find_headers(preset, [table.headers, own.headers if own else {}], environ)
    if "authorization" in headers and preset.key_command and key.command == preset.key_command:
        key = Key()  # The header would replace the token, so the preset's program need not be installed.
    is_vendors_host = config.base_url == preset.base_url or config.host.endswith(_CLOUD_HOSTS)
    has_credentials = key.value or key.command or headers.keys() & {*preset.key_headers, *BEARER}
    if preset.key_variables and is_vendors_host and not has_credentials:
        steps = [f"set {preset.key_variables[0]}", *_SETUP_STEPS[1:]]
        raise AgentError(ExitReason.AUTH, f"{config.name} needs a key, and none is set", steps)
    key_headers = key.headers
    is_gateway = config.provider not in PRESETS or (config.provider == "anthropic" and not is_vendors_host)
    if preset.api_format == "anthropic" and is_gateway and (key.command or config.provider not in PRESETS):
        key_headers = ("x-api-key", *BEARER)  # Gateways for the Messages API differ in which they read.
    extra_body = {**table.extra_body, **(own.extra_body if own else {})}
    for name in _OWN_FIELDS:
        if name in extra_body:
            cause = f"extra_body may not set `{name}`, on which the conversation or the caps depend"
            raise AgentError(ExitReason.CONFIG, cause, [f"remove {name} from extra_body"])
    return replace(
        config,
        key=key.value,
        key_variable=key.source,
        key_command=key.command,
        key_headers=key_headers,
        headers=headers,
        extra_body=extra_body,
    )


def _default_name(settings: ModelSettings, environ: Mapping[str, str]) -> str:
    """Return the default model of the first provider whose key is set."""
    for provider, preset in PRESETS.items():
        if any(environ.get(variable, "").strip() for variable in preset.key_variables):
            return f"{provider}/{preset.default_model or ''}"
    if settings.api_key or settings.api_key_env or settings.api_key_command or settings.base_url:
        cause = "no model is named, and a key or base URL alone does not say which provider is meant"
        raise AgentError(ExitReason.AUTH, cause, ["add --model PROVIDER/NAME", *_SETUP_STEPS])
    raise AgentError(ExitReason.AUTH, "no model is named and no provider's key is set", _SETUP_STEPS)


def _split_name(name: str, tables: Mapping[str, ProviderSettings]) -> tuple[str, str]:
    """Split PROVIDER/NAME into a known provider and a model."""
    prefix, _, model = name.strip().partition("/")
    provider = ALIASES.get(prefix.lower(), prefix.lower())
    known = list(dict.fromkeys([*tables, *PRESETS]))
    if provider not in known:
        steps = [f"write the model as PROVIDER/NAME, with one of: {', '.join(known)}"]
        similar = difflib.get_close_matches(provider, known, n=1)
        if similar:
            steps.insert(0, f"did you mean {similar[0]}/{model or 'NAME'}?")
        raise AgentError(ExitReason.CONFIG, f"the model {name!r} does not start with a known provider", steps)
    preset = PRESETS.get(provider, _GATEWAY)
    if not model and preset.api_format != "embedded":
        steps = [f"add --model {provider}/{preset.default_model or 'NAME'}"]
        raise AgentError(ExitReason.CONFIG, f"no model of {provider} is named", steps)
    return provider, model
