"""The declaration of every setting: its type, default, description and rules."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, SecretStr
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from latchwork.config.rules import AllowRules, DenyRules
from latchwork.config.types import (
    AddsUp,
    AnyCase,
    Count,
    Duration,
    FixedInSession,
    Key,
    Money,
    NamesModel,
    NeedsTrust,
    PerModel,
    PerProvider,
    Price,
    Secret,
    ShortVariable,
    Text,
    Texts,
    TightenOnly,
    Url,
    VariableName,
)


# Docstrings of these classes are published in the JSON Schema.
class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


def _validate_matcher(text: str) -> str:
    try:
        re.compile("" if text == "*" else text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


class Hook(Table):
    command: Text
    matcher: Annotated[str, AfterValidator(_validate_matcher)] = ""
    timeout: Duration = 60.0


def _as_hook_tables(value: object) -> object:
    items = value if isinstance(value, list | tuple) else [value]
    return [{"command": item} if isinstance(item, str) else item for item in items]


HookList = Annotated[
    tuple[Hook, ...], BeforeValidator(_as_hook_tables, json_schema_input_type=list[Hook | str] | Hook | str)
]


class HookSettings(Table):
    turn_start: HookList = Field(default=(), description="Before the turn's first request.")
    before_tool: HookList = Field(
        default=(), description="Before a call that the rules allow.", examples=[["./scripts/guard.sh"]]
    )
    after_tool: HookList = Field(default=(), description="After a call has run.")
    before_finish: HookList = Field(default=(), description="When the model is done, before the verdict.")
    turn_end: HookList = Field(default=(), description="After the turn, however it ended.")


Headers = Annotated[dict[str, SecretStr], Secret()]


class McpServer(Table):
    """`${VAR}` is expanded, and the outcome checked, only when the server is to start."""

    command: Text | None = Field(
        default=None, description="The program of a stdio server.", examples=["mcp-server-time"]
    )
    args: tuple[str, ...] = Field(default=(), description="Its arguments.")
    cwd: Text | None = Field(
        default=None, description="The folder it runs in. Unset, the workspace.", examples=["tools"]
    )
    env: Annotated[dict[str, SecretStr], Secret()] = Field(
        default_factory=dict, description="Further variables for a stdio server."
    )
    url: Text | None = Field(
        default=None,
        description="The address of a streamable HTTP server, in place of `command`.",
        examples=["http://localhost:3001/mcp"],
    )
    headers: Headers = Field(default_factory=dict, description="Headers for an HTTP server.")
    optional: bool = Field(default=False, description="Go on without it if it will not start.")
    start_timeout: Duration = Field(default=30.0, description="Time to start and list its tools.")
    call_timeout: Duration = Field(default=120.0, description="Time for one call without progress.")


Effort = Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase]


class PriceSettings(Table):
    input: Price | None = Field(default=None, description="Input that is not cached.", examples=[3])
    output: Price | None = Field(default=None, description="Output, reasoning included.", examples=[15])
    cache_read: Price | None = Field(default=None, description="Input read from the cache.", examples=[0.3])
    cache_write: Price | None = Field(
        default=None, description="Input written to the cache.", examples=[3.75]
    )


def _validate_body_value(value: JsonValue) -> JsonValue:
    if value is None:
        raise ValueError("must not be null")
    return value


ExtraBody = dict[str, Annotated[JsonValue, AfterValidator(_validate_body_value)]]


class ProviderSettings(Table):
    api: Annotated[Literal["messages", "responses", "chat"] | None, AnyCase] = Field(
        default=None,
        description="Its API. Unset, the provider's usual one, or `chat`.",
        examples=["messages"],
    )
    base_url: Url | None = Field(
        default=None, description="Where its requests go.", examples=["https://gateway.example.com/v1"]
    )
    api_key_env: VariableName | None = Field(
        default=None, description="The variable that holds its key.", examples=["WORK_API_KEY"]
    )
    api_key_command: Text | None = Field(
        default=None, description="A command that prints its key.", examples=["work-token --print"]
    )
    like: Text | None = Field(
        default=None, description="The known model that its models behave as.", examples=["claude-sonnet-5-6"]
    )
    headers: Headers = Field(default_factory=dict, description="Further headers. `${VAR}` is expanded.")
    extra_body: ExtraBody = Field(default_factory=dict, description="Fields to merge into each request.")


class ModelSettings(Table):
    name: Annotated[Text | None, NamesModel(), ShortVariable("AGENT_MODEL")] = Field(
        default=None,
        description="PROVIDER/NAME. Unset, the first provider whose key is set.",
        examples=["ollama/qwen3-coder"],
    )
    base_url: Annotated[Url | None, NeedsTrust(), PerProvider(), ShortVariable("AGENT_BASE_URL")] = Field(
        default=None,
        description="Where requests go. Unset, the provider's usual address.",
        examples=["http://localhost:8080/v1"],
    )
    fallback: Annotated[Text | None, NamesModel()] = Field(
        default=None,
        description="The model that takes over when retries or credit run out.",
        examples=["openai/gpt-6.2-sol"],
    )
    effort: Effort | None = Field(
        default=None,
        description="How hard the model reasons. Each model takes only some levels.",
        examples=["high"],
    )
    edit_format: Annotated[Literal["auto", "tools", "patch", "whole"], AnyCase] = Field(
        default="auto",
        description="How the model is asked for edits. `auto` is `whole` for the embedded engine, "
        "`patch` for GPT models, and otherwise `tools`.",
    )
    api_key: Annotated[Key | None, NeedsTrust(), Secret(), ShortVariable("AGENT_API_KEY")] = Field(
        default=None, description="The key itself. Unset, the provider's usual variable."
    )
    api_key_env: Annotated[VariableName | None, NeedsTrust(), PerProvider()] = Field(
        default=None,
        description="The name of another variable that holds the key.",
        examples=["WORK_API_KEY"],
    )
    api_key_command: Annotated[Text | None, NeedsTrust(), PerProvider()] = Field(
        default=None,
        description="A command that prints the key. It runs outside the sandbox, and again after HTTP 401.",
        examples=["gcloud auth print-access-token"],
    )
    like: Annotated[Text | None, NeedsTrust(), PerModel()] = Field(
        default=None,
        description="A known model whose dialect, limits and prices apply to this one.",
        examples=["openai/gpt-6.2-sol"],
    )
    api_version: Annotated[Text | None, NeedsTrust(), PerProvider()] = Field(
        default=None, description="The API version to ask of Anthropic or Azure.", examples=["preview"]
    )
    context_window: Annotated[Count | None, PerModel()] = Field(
        default=None,
        description="Tokens that the model can hold. Unset, from the server or the price table.",
        examples=["128k"],
    )
    max_output_tokens: Annotated[Count | None, PerModel(), TightenOnly()] = Field(
        default=None, description="The longest reply, in tokens.", examples=["16k"]
    )
    max_attempts: Annotated[Count, TightenOnly()] = Field(
        default=6,
        description="Tries of one request. Rate limits and overloads count only if you set this.",
    )
    retry_for: Annotated[Duration, TightenOnly()] = Field(
        default=600.0, description="How long one request waits out a rate limit or an overload."
    )
    idle_timeout: Annotated[Duration, TightenOnly()] = Field(
        default=300.0,
        description="How long a reply may stay silent before it is asked for again. "
        "The embedded engine is ended if it is both silent and idle for this long.",
    )
    price: Annotated[PriceSettings, NeedsTrust(), PerModel()] = Field(
        default_factory=PriceSettings,
        description="US dollars per million tokens. Unset, from the price table.",
    )
    headers: Annotated[Headers, NeedsTrust(), PerProvider()] = Field(
        default_factory=dict, description="Further headers. `${VAR}` is expanded."
    )
    extra_body: Annotated[ExtraBody, NeedsTrust(), PerProvider()] = Field(
        default_factory=dict, description="Fields to merge into each request."
    )


class LimitSettings(Table):
    max_iterations: Count = Field(default=150, description="Model replies in one turn.")
    max_tokens: Count = Field(default=20_000_000, description="Input, output and cache tokens in one turn.")
    max_cost: Money | None = Field(
        default=None, description="US dollars in the whole session.", examples=[2.5]
    )
    timeout: Duration = Field(default=3600.0, description="Time for one turn.")
    command_timeout: Duration = Field(
        default=600.0, description="Time for one command, other than the check."
    )


class TestSettings(Table):
    command: Texts = Field(
        default=(),
        description="The check: one command, or a list that must all pass. Unset, it is detected.",
        examples=["pytest -q"],
    )
    setup: Text | None = Field(
        default=None,
        description="Installs what the check needs. It runs once, in the sandbox, before any request.",
        examples=["npm ci"],
    )
    max_failures: Annotated[Count, TightenOnly()] = Field(
        default=8, description="Red test runs in a row at which the breaker latches."
    )
    edits: Annotated[
        Literal["strict", "guarded", "free"], AnyCase, TightenOnly(("strict", "guarded", "free"))
    ] = Field(default="guarded", description="What to make of a check that is green only with edited tests.")
    paths: Texts = Field(
        default=(),
        description="Globs of the files that count as tests, in place of the usual names; `!` exempts.",
        examples=[["tests/**", "testdata/**"]],
    )
    reports: Texts = Field(
        default=(),
        description="Globs, from the workspace, of the JUnit XML files in which the check names its tests.",
        examples=[["build/junit.xml", "reports/**/*.xml"]],
    )
    allow_known_failures: bool = Field(
        default=False, description="Run the check first, and allow the tests that fail then to keep failing."
    )
    require: Annotated[
        Literal["passed", "proved"] | None, AnyCase, TightenOnly(("proved", "passed", None))
    ] = Field(default=None, description="The weakest evidence that ends in exit 0.", examples=["proved"])
    may_edit: Texts = Field(
        default=(),
        description="Globs of the tests that are the task's to change.",
        examples=[["tests/test_dates.py"]],
    )
    compare: bool = Field(
        default=True,
        description="Run the check on the baseline too, and look for a test that proves the change.",
    )

    @property
    def guarded_paths(self) -> tuple[str, ...]:
        """The globs of `paths`, with an exemption for each of `may_edit`."""
        return (*self.paths, *(f"!{glob}" for glob in self.may_edit))


class AttemptSettings(Table):
    count: Annotated[Count, TightenOnly()] = Field(
        default=1, description="Attempts with the main model, each from the baseline."
    )
    escalate: Annotated[Texts, NamesModel()] = Field(
        default=(),
        description="Models that each get one attempt after those. With any, the evidence must be `proved`, "
        "unless `tests.require` says otherwise.",
        examples=[["anthropic/claude-opus-5-5"]],
    )


class SandboxSettings(Table):
    mode: Annotated[
        Literal["read-only", "workspace", "off"], AnyCase, TightenOnly(("read-only", "workspace", "off"))
    ] = Field(default="workspace", description="Where commands and file tools may write.")
    network: Annotated[Literal["off", "on"], AnyCase, TightenOnly(("off", "on"))] = Field(
        default="on", description="Whether commands may use the network."
    )
    backend: Annotated[Literal["auto", "landlock", "bubblewrap", "seatbelt"], AnyCase, NeedsTrust()] = Field(
        default="auto", description="What enforces the sandbox."
    )
    writable: Annotated[Texts, NeedsTrust()] = Field(
        default=(), description="Further folders that may be written.", examples=[["~/datasets"]]
    )
    pass_env: Annotated[Texts, NeedsTrust()] = Field(
        default=(),
        description="Variables that commands get although they look like secrets; `*` matches any text.",
        examples=[["NPM_TOKEN"]],
    )


class PermissionSettings(Table):
    allow: Annotated[AllowRules, NeedsTrust()] = Field(
        default=(),
        description="Calls that need no asking, or that a built-in refusal would stop.",
        examples=[["run_command(git push origin fix/*)"]],
    )
    deny: Annotated[DenyRules, AddsUp()] = Field(
        default=(),
        description="Calls that are always refused.",
        examples=[["read_file(secrets/**)"]],
    )
    ask: Annotated[bool, TightenOnly((True, False))] = Field(
        default=False, description="Ask at the terminal before a call that can write."
    )


class SubagentSettings(Table):
    max_depth: Count = Field(default=1, description="Generations of children.")
    max_concurrency: Count = Field(default=4, description="Children at work at once, in each generation.")
    max_iterations: Count = Field(default=30, description="Model replies for one child.")
    max_tokens: Count = Field(default=2_000_000, description="Tokens for one child, out of the turn's.")
    timeout: Duration | None = Field(default=None, description="Time for one child.", examples=["10m"])


class JobSettings(Table):
    enabled: Annotated[bool, TightenOnly()] = Field(
        default=False, description="Offer `run_in_background` and `job`."
    )
    max: Annotated[Count, TightenOnly()] = Field(default=4, description="Jobs running at once.")


class ReviewSettings(Table):
    enabled: Annotated[bool, TightenOnly()] = Field(
        default=False, description="Review a plan before its owner is asked."
    )
    model: Annotated[Text | None, NamesModel()] = Field(
        default=None,
        description="The second reviewer. Unset, the session's model again.",
        examples=["openai/gpt-6.2-sol"],
    )
    max_rounds: Annotated[Count, TightenOnly()] = Field(default=3, description="Rounds in each phase.")
    phases: tuple[Annotated[Literal["product", "design", "engineering"], AnyCase], ...] = Field(
        default=(),
        description="The phases; engineering always runs. Unset, product, and design for a user interface.",
        examples=[["product", "engineering"]],
    )


class WebSettings(Table):
    enabled: bool = Field(default=False, description="Offer `web_fetch`.")
    allow_hosts: Texts = Field(
        default=(),
        description="Hosts that may be fetched although their address is private.",
        examples=[["wiki.internal"]],
    )


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, env_prefix="AGENT_", env_nested_delimiter="__"
    )

    mode: Annotated[Literal["act", "goal", "plan", "discuss"], AnyCase, FixedInSession()] = Field(
        default="act", description="What a turn is for."
    )
    model: ModelSettings = Field(default_factory=ModelSettings, description="The model and how to reach it.")
    providers: Annotated[dict[str, ProviderSettings], NeedsTrust()] = Field(
        default_factory=dict, description="Your own providers, and changes to the known ones."
    )
    limits: Annotated[LimitSettings, TightenOnly()] = Field(
        default_factory=LimitSettings, description="Caps. A run that meets one stops and keeps its work."
    )
    tests: Annotated[TestSettings, FixedInSession()] = Field(
        default_factory=TestSettings, description="What decides whether the work is done."
    )
    attempts: Annotated[AttemptSettings, FixedInSession()] = Field(
        default_factory=AttemptSettings, description="Trying again when the work fails."
    )
    sandbox: SandboxSettings = Field(
        default_factory=SandboxSettings, description="The bounds of commands and file tools."
    )
    permissions: PermissionSettings = Field(
        default_factory=PermissionSettings, description="Which calls may run."
    )
    subagents: Annotated[SubagentSettings, TightenOnly()] = Field(
        default_factory=SubagentSettings, description="Caps on subagents, jobs and reviewers."
    )
    jobs: JobSettings = Field(
        default_factory=JobSettings, description="Subagents that run in the background."
    )
    review: ReviewSettings = Field(default_factory=ReviewSettings, description="The review of plans.")
    web: Annotated[WebSettings, NeedsTrust()] = Field(
        default_factory=WebSettings, description="Fetching pages."
    )
    hooks: Annotated[HookSettings, NeedsTrust()] = Field(
        default_factory=HookSettings, description="Commands, or tables of `command`, `matcher` and `timeout`."
    )
    mcp: Annotated[dict[str, McpServer], NeedsTrust()] = Field(
        default_factory=dict, description="MCP servers."
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Load from the sources passed as `Settings(layers=...)`, highest first.

        The built-in sources are not used, because they do not record where a value came from.
        Trust and `agent config` need that.
        """
        layers: tuple[PydanticBaseSettingsSource, ...] = init_settings().get("layers", (init_settings,))
        return layers
