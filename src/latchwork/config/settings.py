"""Every setting, declared once.

Variables, `--set`, the trust rules, the example, the schema and the reference all follow from these
fields. A table with free names is a `dict[str, SomeTable]`. After a change, run scripts/generate.py.
"""

from typing import Annotated, Literal

from pydantic import Field
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from latchwork.config.hooks import HookSettings
from latchwork.config.markers import (
    AddsUp,
    FixedInSession,
    NamesModel,
    NeedsTrust,
    PerModel,
    PerProvider,
    Secret,
    ShortVariable,
    TightenOnly,
)
from latchwork.config.mcp import McpServer
from latchwork.config.rules import AllowRules, DenyRules
from latchwork.config.table import Table
from latchwork.config.values import (
    AnyCase,
    Count,
    Duration,
    Key,
    Money,
    Price,
    Text,
    Texts,
    Url,
    VariableName,
)

Effort = Annotated[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"], AnyCase]


class PriceSettings(Table):
    input: Price | None = Field(default=None, description="Input that is not cached.", examples=[3])
    output: Price | None = Field(default=None, description="Output, reasoning included.", examples=[15])
    cache_read: Price | None = Field(default=None, description="Input read from the cache.", examples=[0.3])
    cache_write: Price | None = Field(
        default=None, description="Input written to the cache.", examples=[3.75]
    )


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
    api_key: Annotated[Key | None, NeedsTrust(), Secret(), ShortVariable("AGENT_API_KEY")] = Field(
        default=None, description="The key itself. Unset, the provider's usual variable."
    )
    api_key_env: Annotated[VariableName | None, NeedsTrust(), PerProvider()] = Field(
        default=None,
        description="The name of another variable that holds the key.",
        examples=["WORK_API_KEY"],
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
        default=6, description="Tries of one request before giving up."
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
    allow_known_failures: bool = Field(
        default=False, description="Run the check first, and forgive the tests that fail then."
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
    limits: Annotated[LimitSettings, TightenOnly()] = Field(
        default_factory=LimitSettings, description="Caps. A run that meets one stops and keeps its work."
    )
    tests: Annotated[TestSettings, FixedInSession()] = Field(
        default_factory=TestSettings, description="What decides whether the work is done."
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
        # The stock sources forget where a value came from, which trust and `agent config` need.
        return (init_settings,)
