"""Asks a server how many tokens its model can hold. Each kind of server says so in a place of its own."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import httpx

from latchwork.providers.choose import Choice

_SECONDS = 3
_MAX_BYTES = 8 << 20
_LISTED_AS = (
    "loaded_context_length",
    "max_model_len",
    "context_length",
    "context_window",
    "max_context_length",
)


def _from_properties(body: Any, _model: str) -> Any:
    return body["default_generation_settings"]["n_ctx"]


def _from_listing(body: Any, model: str) -> Any:
    entry = _entry(body, model)
    return next(entry[name] for name in _LISTED_AS if entry.get(name))


def _from_loaded(body: Any, model: str) -> Any:
    """LM Studio also lists the most that a model could hold, but loads it with far less."""
    return _entry(body, model)["loaded_context_length"]


def _entry(body: Any, model: str) -> Any:
    entries = body if isinstance(body, list) else body.get("data") or body["models"]
    return next(
        each for each in entries if (each.get("id") or each.get("name")) in (model, f"{model}:latest")
    )


async def ask_window(client: httpx.AsyncClient, choice: Choice, headers: Mapping[bytes, bytes]) -> int | None:
    base = urlsplit(choice.base_url)
    root = base.path.removesuffix("/v1")
    places: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
        "llamacpp": (f"{root}/props", _from_properties),
        "ollama": (f"{root}/api/ps", _from_listing),
        "lmstudio": (f"{root}/api/v0/models", _from_loaded),
        "other": (f"{base.path}/models", _from_listing),
    }
    if choice.provider in places:
        asked = [places[choice.provider]]
    else:  # an address of the user's own may be any of them
        asked = [places["other"]] if choice.base_url == choice.preset.base_url else list(places.values())
    for path, read in asked:
        try:
            window = read(await _get(client, base._replace(path=path).geturl(), headers), choice.model)
        except (httpx.HTTPError, TimeoutError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration, RecursionError):
            continue
        if type(window) is int and window > 0:
            return window
    return None


async def _get(client: httpx.AsyncClient, url: str, headers: Mapping[bytes, bytes]) -> Any:
    body = bytearray()
    async with (
        asyncio.timeout(_SECONDS),
        client.stream("GET", url, headers={**headers, b"accept": b"application/json"}) as response,
    ):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MAX_BYTES:
                raise ValueError("too large")
    return json.loads(body)
