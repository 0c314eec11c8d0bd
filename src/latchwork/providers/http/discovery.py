"""Ask a server which models it has, and how large a model's context window is."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import httpx

from latchwork.core.errors import ExitReason
from latchwork.providers.base import MALFORMED_ERRORS, ProviderError
from latchwork.providers.http import network
from latchwork.providers.http.errors import classify
from latchwork.providers.http.network import endpoint_url, request_headers
from latchwork.providers.resolve import ModelConfig
from latchwork.utils.text import parse_json

_WINDOW_TIMEOUT = 3
_LIST_TIMEOUT = 8.0
_MAX_BODY_BYTES = 16 << 20
# Other providers also accept names that they do not list: aliases, variants, deployments, or any name.
_EXHAUSTIVE_PROVIDERS = ("openai", "openai-compatible", "gemini", "groq", "ollama", "vllm")
_WINDOW_FIELDS = (
    "loaded_context_length",
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
)


def _window_from_properties(body: Any, _model: str) -> Any:
    return body["default_generation_settings"]["n_ctx"]


def _window_from_listing(body: Any, model: str) -> Any:
    entry = _find_model(body, model)
    return next(entry[name] for name in _WINDOW_FIELDS if entry.get(name))


def _window_from_loaded(body: Any, model: str) -> Any:
    """Return the window that LM Studio loaded the model with, which may be far below its maximum."""
    return _find_model(body, model)["loaded_context_length"]


def _find_model(body: Any, model: str) -> Any:
    entries = body if isinstance(body, list) else body.get("data") or body["models"]
    return next(
        entry for entry in entries if (entry.get("id") or entry.get("name")) in (model, f"{model}:latest")
    )


async def ask_window(client: httpx.AsyncClient, config: ModelConfig) -> int | None:
    """Return the model's context window in tokens, or None if the server does not say."""
    base = urlsplit(config.base_url)
    root = base.path.removesuffix("/v1")
    endpoints: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
        "llamacpp": (f"{root}/props", _window_from_properties),
        "ollama": (f"{root}/api/ps", _window_from_listing),
        "lmstudio": (f"{root}/api/v0/models", _window_from_loaded),
        "other": (f"{base.path}/models", _window_from_listing),
    }
    if config.provider in endpoints:
        candidates = [endpoints[config.provider]]
    elif config.base_url == config.preset.base_url:
        candidates = [endpoints["other"]]
    else:
        # The user's own URL may lead to any kind of server.
        candidates = list(endpoints.values())
    for path, read_window in candidates:
        try:
            async with asyncio.timeout(_WINDOW_TIMEOUT):
                _, body = await _get(client, base._replace(path=path).geturl(), config)
            window = read_window(parse_json(body), config.model)
        except (httpx.HTTPError, TimeoutError):
            return None
        except (*MALFORMED_ERRORS, StopIteration):
            continue
        if type(window) is int and window > 0:
            return window
    return None


async def _get(client: httpx.AsyncClient, url: str, config: ModelConfig) -> tuple[httpx.Response, bytes]:
    """Ask for a JSON document, and return the response with as much of its body as the limit allows."""
    body = bytearray()
    headers = request_headers(config) | {b"accept": b"application/json"}
    async with client.stream("GET", url, headers=headers) as response:
        await network.read_into(body, response, _MAX_BODY_BYTES)
    return response, bytes(body)


@dataclass(frozen=True)
class ModelList:
    """The models that a server lists. If the list is `exhaustive`, the server accepts no other name."""

    names: tuple[str, ...]
    exhaustive: bool

    def has(self, model: str) -> bool:
        return bool({model, f"{model}:latest", f"models/{model}"}.intersection(self.names))


async def list_models(config: ModelConfig) -> ModelList | None:
    """Return the server's models, or None if it has no such list or will not show it to this key."""
    try:
        async with asyncio.timeout(_LIST_TIMEOUT), network.build_client(config) as client:
            response, body = await _get(client, endpoint_url(config, "/models"), config)
    except TimeoutError:
        cause = f"{config.host} gave no answer in {_LIST_TIMEOUT:g} s"
        raise ProviderError(ExitReason.UNREACHABLE, cause, ["check the server, and --base-url"]) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise network.connection_error(error, config) from None
    if response.is_success:
        return _parse_model_list(body, config)
    text = body[: network.MAX_ERROR_BODY_BYTES].decode(errors="replace")
    failure = classify(response.status_code, response.headers, text, config)
    no_such_page = failure.reason is ExitReason.REQUEST_REJECTED and response.is_client_error
    # A restricted key may be allowed to use models but not to list them. Only the server's message says so.
    lacks_scope = response.status_code == httpx.codes.FORBIDDEN and "scope" in text
    if no_such_page or lacks_scope or response.status_code == httpx.codes.NOT_IMPLEMENTED:
        return None
    raise failure


def _parse_model_list(body: bytes, config: ModelConfig) -> ModelList | None:
    try:
        document = parse_json(body)
        models = document if isinstance(document, list) else document["data"] or []
        names = tuple(str(model["id"]) for model in models)
        takes_any_name = any(model.get("owned_by") == "llamacpp" for model in models)
    except (ValueError, KeyError, TypeError):
        return None
    return ModelList(names, config.provider in _EXHAUSTIVE_PROVIDERS and not takes_any_name)
