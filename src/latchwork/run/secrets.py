"""Which of the environment's values are secret."""

import os

from latchwork.config.settings import Settings
from latchwork.masking import Masker
from latchwork.workspace.environment import withheld


def key_variables(settings: Settings) -> tuple[str, ...]:
    """Names that hold a key without looking like it."""
    return (settings.model.api_key_env,) if settings.model.api_key_env else ()


def masker_for(settings: Settings | None = None) -> Masker:
    """It masks the variables that commands are given by `sandbox.pass_env`, too."""
    secrets = withheld(os.environ, also_secret=key_variables(settings) if settings else ())
    if settings and settings.model.api_key:
        secrets = {"AGENT_API_KEY": settings.model.api_key.get_secret_value(), **secrets}
    for server in settings.mcp.values() if settings else ():
        given = {name: value.get_secret_value() for name, value in (server.env | server.headers).items()}
        credentials = {
            name: given[name].rpartition(" ")[2] for name in given if name.lower() == "authorization"
        }
        named = withheld({name.replace("-", "_"): value for name, value in given.items()})
        secrets = {
            name: value for name, value in (named | credentials).items() if "${" not in value
        } | secrets
    return Masker(secrets)
