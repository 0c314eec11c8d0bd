"""Asks a server for its list of models, which tries the address and the key and costs nothing."""

import asyncio
import json
from dataclasses import dataclass

import httpx

from latchwork.errors import Ending
from latchwork.providers import network
from latchwork.providers.base import ProviderError
from latchwork.providers.choose import Choice
from latchwork.providers.client import endpoint_url, request_headers
from latchwork.providers.failures import classify

PATIENCE = 8.0  # seconds
_MOST_BYTES = 16 << 20
# The others also take names that they do not list: aliases, variants, deployments, or any name at all.
_LIST_EVERY_NAME = ("openai", "openai-compatible", "gemini", "groq", "ollama", "vllm")


@dataclass(frozen=True)
class Served:
    names: tuple[str, ...]
    exhaustive: bool

    def has(self, model: str) -> bool:
        return bool({model, f"{model}:latest", f"models/{model}"}.intersection(self.names))


async def list_models(choice: Choice) -> Served | None:
    """None if the server answers, but keeps no such list or will not show it to this key."""
    try:
        async with asyncio.timeout(PATIENCE):
            response, body = await _get(choice)
    except TimeoutError:
        cause = f"{choice.host} gave no answer in {PATIENCE:g} s"
        raise ProviderError(Ending.UNREACHABLE, cause, ["check the server, and --base-url"]) from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise network.connection_error(error, choice) from None
    if response.is_success:
        return _served(body, choice)
    failure = classify(response.status_code, response.headers, body[:65536].decode(errors="replace"), choice)
    no_such_page = failure.ending is Ending.REQUEST_REJECTED and response.is_client_error
    lacks_scope = response.status_code == httpx.codes.FORBIDDEN and "scope" in failure.cause
    if no_such_page or lacks_scope or response.status_code == httpx.codes.NOT_IMPLEMENTED:
        return None
    raise failure


async def _get(choice: Choice) -> tuple[httpx.Response, bytes]:
    headers = request_headers(choice) | {b"accept": b"application/json"}
    body = bytearray()
    async with (
        network.build_client(choice) as client,
        client.stream("GET", endpoint_url(choice, "/models"), headers=headers) as response,
    ):
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > _MOST_BYTES:
                break
    return response, bytes(body)


def _served(body: bytes, choice: Choice) -> Served | None:
    try:
        document = json.loads(body)
        models = document if isinstance(document, list) else document["data"] or []
        names = tuple(str(model["id"]) for model in models)
        takes_any_name = any(model.get("owned_by") == "llamacpp" for model in models)
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return Served(names, choice.provider in _LIST_EVERY_NAME and not takes_any_name)
