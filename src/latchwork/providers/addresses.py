"""Work out where a provider's API is, and which API a model is reached through there."""

import re
from collections.abc import Mapping
from urllib.parse import quote, urlsplit

from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.presets import ApiFormat, Preset

ENDPOINTS: dict[str, ApiFormat] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
}
# These clouds have each API under a path of its own, which users often leave out.
_API_ROOTS = {
    ("azure", "chat"): "/openai/v1",
    ("azure", "responses"): "/openai/v1",
    ("foundry", "anthropic"): "/anthropic/v1",
    ("bedrock", "anthropic"): "/anthropic/v1",
    ("bedrock", "responses"): "/openai/v1",
    ("bedrock", "chat"): "/openai/v1",
}
# Each vendor's SDK has its own variable for a private address of Bedrock.
_BEDROCK_VARIABLES = {
    "anthropic": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    "responses": "AWS_BEDROCK_BASE_URL",
    "chat": "AWS_BEDROCK_BASE_URL",
}
_HOST_LABEL = re.compile(r"[A-Za-z0-9-]{1,63}")


def default_url(provider: str, preset: Preset, environ: Mapping[str, str]) -> str:
    """Return the address that the provider's variables give, or else its usual one."""
    variable = _BEDROCK_VARIABLES[preset.api_format] if provider == "bedrock" else preset.base_url_variable
    from_environment = environ.get(variable or "", "").strip()
    if from_environment:
        return from_environment
    match provider:
        case "foundry":
            return f"https://{_label(provider, environ, 'ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"
        case "bedrock":
            region = _label(provider, environ, "AWS_REGION", "AWS_DEFAULT_REGION")
            return f"https://bedrock-mantle.{region}.api.aws"
        case "vertex":
            return f"https://{_vertex_host(_label(provider, environ, 'CLOUD_ML_REGION'))}/v1"
    if preset.base_url is None:
        example = "https://NAME.openai.azure.com" if provider == "azure" else "http://localhost:8080/v1"
        raise AgentError(
            ExitReason.CONFIG, f"{provider} needs a base URL", [f"add --base-url, such as {example}"]
        )
    return preset.base_url


def _vertex_host(region: str) -> str:
    if region == "global":
        return "aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return f"{region}-aiplatform.googleapis.com"


def vertex_path(model: str, environ: Mapping[str, str]) -> str:
    """Return the path below Vertex's root at which a Claude model streams."""
    project = _required("vertex", environ, "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
    region = _label("vertex", environ, "CLOUD_ML_REGION")
    location = f"/projects/{quote(project, safe=':')}/locations/{region}"
    return f"{location}/publishers/anthropic/models/{quote(model, safe='@')}:streamRawPredict"


def _required(provider: str, environ: Mapping[str, str], *variables: str) -> str:
    for variable in variables:
        if value := environ.get(variable, "").strip():
            return value
    raise AgentError(ExitReason.CONFIG, f"{provider} needs {variables[0]}", [f"set {variables[0]}"])


def _label(provider: str, environ: Mapping[str, str], *variables: str) -> str:
    """Return a variable's value, which goes into a host's name and so must not lead to another host."""
    value = _required(provider, environ, *variables)
    if not _HOST_LABEL.fullmatch(value):
        cause = f"{variables[0]} must be a plain name of letters, digits and dashes"
        raise AgentError(ExitReason.CONFIG, cause, [f"correct {variables[0]}"])
    return value.lower()


def api_root(url: str, provider: str, preset: Preset) -> str:
    """Return the API's root, given a bare host, the root itself or a whole endpoint."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or " " in url or not url.isprintable():
        steps = ["give --base-url as http://HOST:PORT/v1 or https://HOST/v1"]
        raise AgentError(ExitReason.CONFIG, "the base URL is not a valid http:// or https:// address", steps)
    path = parts.path.rstrip("/")
    endpoint = next((suffix for suffix in ENDPOINTS if path.endswith(suffix)), None)
    if endpoint:
        path = path.removesuffix(endpoint)
    elif not path:
        path = _API_ROOTS.get((provider, preset.api_format)) or urlsplit(preset.base_url or "/v1").path
    elif preset.api_format == "anthropic":
        # Anthropic's SDK takes the URL without the version, so users often leave it out.
        path = path.removesuffix("/v1") + "/v1"
    return parts._replace(path=path, fragment="").geturl()
