"""Find the secrets in the environment and the settings, so that they can be masked."""

import os
from contextlib import suppress

from latchwork.config.settings import McpServer, ModelSettings, ProviderSettings, Settings
from latchwork.config.variables import expand, referenced_variables
from latchwork.providers.credentials import HEADER_VARIABLES, header_secrets, vendor_headers
from latchwork.utils.masking import Masker
from latchwork.workspace.shell.environment import withheld

_VENDOR_VARIABLES = [name for variables in HEADER_VARIABLES.values() for name in variables]


def key_variables(settings: Settings) -> tuple[str, ...]:
    """Return the variables that hold a provider's key or headers, whatever their names look like."""
    names = list(_VENDOR_VARIABLES)
    names += [name for name in os.environ if name.startswith("AGENT_") and "__HEADERS__" in name.upper()]
    for table in _gateways(settings):
        names += filter(None, [table.api_key_env])
        for value in table.headers.values():
            names += referenced_variables(value.get_secret_value())
    return tuple(names)


def _gateways(settings: Settings) -> list[ModelSettings | ProviderSettings]:
    return [settings.model, *settings.providers.values()]


def _vendor_headers() -> list[tuple[str, str]]:
    return [pair for sdk in HEADER_VARIABLES for pair in vendor_headers(sdk, os.environ)]


def _header_secrets(settings: Settings) -> dict[str, str]:
    """Return the value of every header that a provider may be sent."""
    pairs = _vendor_headers()
    for table in _gateways(settings):
        for name, value in table.headers.items():
            with suppress(ValueError):  # A header with a variable that is not set is never sent.
                pairs.append((name, expand(value.get_secret_value())))
    # Some gateways take the model's name in a header, and a session must keep that name as it is.
    model = settings.model.name or ""
    return header_secrets((name, value) for name, value in pairs if value not in model)


def masker_for(settings: Settings | None = None) -> Masker:
    """Return a masker for every known secret, even one that `sandbox.pass_env` passes to commands."""
    if settings is None:
        return Masker(header_secrets(_vendor_headers()) | withheld(os.environ, also_secret=_VENDOR_VARIABLES))
    secrets = _header_secrets(settings) | withheld(os.environ, also_secret=key_variables(settings))
    if settings.model.api_key:
        secrets = {"AGENT_API_KEY": settings.model.api_key.get_secret_value()} | secrets
    for server in settings.mcp.values():
        secrets = _server_secrets(server) | secrets
    return Masker(secrets)


def _server_secrets(server: McpServer) -> dict[str, str]:
    """Return the secrets that are written out in an MCP server's variables and headers."""
    values = {name: value.get_secret_value() for name, value in (server.env | server.headers).items()}
    secrets = withheld({name.replace("-", "_"): value for name, value in values.items()})
    for name, value in values.items():
        if name.lower() == "authorization":
            # The credential follows a scheme such as "Bearer".
            secrets[name] = value.rpartition(" ")[2]
    # A value such as ${TOKEN} only refers to a variable.
    return {name: value for name, value in secrets.items() if "${" not in value}
