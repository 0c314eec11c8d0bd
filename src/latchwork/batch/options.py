"""Check a batch's flags, and read all of its inputs before anything is spent."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from latchwork.batch.channel import Job
from latchwork.batch.packing import pack
from latchwork.batch.state import BatchState
from latchwork.batch.targets import Target, digest, parse_targets
from latchwork.config import sources
from latchwork.config.files import named_config
from latchwork.config.loader import load_config
from latchwork.config.overrides import flag_name, resolve_workspace
from latchwork.config.settings import Settings
from latchwork.config.types import Secret, parse_count, parse_money, without_credentials
from latchwork.config.variables import referenced_variables
from latchwork.core.errors import AgentError, ExitReason
from latchwork.core.modes import mode_named
from latchwork.runtime.inputs import STDIN, InputReader
from latchwork.runtime.options import Keywords, RunOptions
from latchwork.runtime.request import resolve_models
from latchwork.utils.paths import repository_top

T = TypeVar("T")

# The batch reads or replaces these itself.
_NOT_PASSED_ON = ("workspace", "prompt_file", "attach", "max_cost")


@dataclass(frozen=True)
class BatchOptions:
    """What the user asked of a batch."""

    out: Path
    targets: list[Target]
    template: Job  # This has what every target's job has in common.
    attachments: str  # This text follows each target's prompt.
    jobs: int | None
    limit: int | None
    max_cost: Decimal | None
    max_cost_each: Decimal | None
    retry_failed: bool
    dry_run: bool
    scheduler: str | None
    demands: frozenset[str]  # A target that has completed without one of these does not count as done.

    @property
    def task(self) -> tuple[object, ...]:
        """What a target that has completed must have been asked, for it to count as done."""
        return self.template.prompt, self.template.keywords.get("verify")

    def job_for(self, name: str, state: BatchState) -> Job:
        target, template = state.targets[name], self.template
        keywords = template.keywords
        if target.verify:
            keywords = {**keywords, "verify": list(target.verify), "no_verify": False}
        export = self.out / name
        return replace(
            template,
            name=name,
            session_id=state.session_id(name),
            repo=target.repo,
            location=target.location,
            is_url=target.is_url,
            ref=target.ref,
            prompt=f"{target.prompt or template.prompt}\n\n{self.attachments}".strip(),
            keywords=keywords,
            is_capped=bool(state.pool.cap or state.pool.cap_each),
            export=pack(export) if self.scheduler and export.is_dir() else None,
        )


def read_options(source: str, prompt: str | None, flags: Mapping[str, Any]) -> BatchOptions:
    """Return the batch's options. `source` names the list of targets, and `-` is stdin."""
    if not flags["out"]:
        raise AgentError(ExitReason.USAGE, "a batch needs a folder for its results", ["add --out DIR"])
    for keyword in ("session_id", "no_session"):
        if flags[keyword]:
            cause = f"{flag_name(keyword)} is not for a batch, which names and exports each target's session"
            raise AgentError(ExitReason.USAGE, cause)
    attached = flags["attach"] or ()
    if [source, prompt, flags["prompt_file"], *attached].count(STDIN) > 1:
        raise AgentError(ExitReason.USAGE, "stdin is named twice, and can be read only once")
    reader, out = InputReader(reads_stdin=True), Path(os.path.realpath(flags["out"]))
    label = "stdin" if source == STDIN else source
    targets = parse_targets(reader.read_text(source), label, resolve_workspace(flags["workspace"]))
    _require_usable(targets, label, out, on_cluster=bool(flags["scheduler"]))
    if flags["branch"]:
        _require_own_repositories(targets, label)

    needs_prompt = not flags["plan_file"] and any(target.prompt is None for target in targets)
    prompt_reader = InputReader(reads_stdin=STDIN not in (source, *attached))
    text, _ = prompt_reader.read_prompt(prompt, flags["prompt_file"], (), required=needs_prompt)
    attachments, images = reader.read_prompt(None, None, attached, required=False)
    keywords = {name: flags[name] for name in Keywords.__annotations__ if name not in _NOT_PASSED_ON}
    max_cost, max_cost_each = (_parsed(flags, name, parse_money) for name in ("max_cost", "max_cost_each"))
    settings = _checked_settings(keywords, is_capped=bool(max_cost or max_cost_each))
    files = _named_files(keywords)
    template = Job(
        prompt=text,
        keywords=keywords,
        images=[asdict(image) for image in images],
        timeout=settings.limits.timeout,
        folder=str(out),
    )
    if flags["scheduler"]:
        _require_no_secret(keywords)
        template = replace(template, folder=None, files=files, variables=_setting_variables())
    return BatchOptions(
        out=out,
        targets=targets,
        template=template,
        attachments=attachments,
        jobs=_parsed(flags, "jobs", parse_count),
        limit=_parsed(flags, "limit", parse_count),
        max_cost=max_cost,
        max_cost_each=max_cost_each,
        retry_failed=flags["retry_failed"],
        dry_run=flags["dry_run"],
        scheduler=flags["scheduler"],
        demands=_demands(template, attachments, files, settings),
    )


def _demands(
    job: Job, attachments: str, files: Mapping[str, tuple[str, str]], settings: Settings
) -> frozenset[str]:
    """Return a digest of each thing that is asked beside the prompt. A later start may ask for fewer."""
    keywords, level = job.keywords, settings.tests.require
    asked = {
        "work": not mode_named(settings.mode).read_only,
        "check": not keywords["no_verify"],
        "passed": level is not None,
        "proved": level == "proved",
        "attachments": attachments,
        "images": job.images,
        **{keyword: keywords[keyword] for keyword in ("require_changes", "commit", "branch")},
        **{keyword: files.get(keyword) for keyword in ("plan_file", "output_schema")},
        **{f"expect {path}": True for path in keywords["expect_file"] or ()},
    }
    return frozenset(digest(name, value) for name, value in asked.items() if value)


def _parsed(flags: Mapping[str, Any], keyword: str, parse: Callable[[object], T]) -> T | None:
    try:
        return None if flags[keyword] is None else parse(flags[keyword])
    except ValueError as problem:
        raise AgentError(ExitReason.USAGE, f"{flag_name(keyword)} {problem}") from None


def _require_usable(targets: list[Target], label: str, out: Path, *, on_cluster: bool) -> None:
    for target in targets:
        if on_cluster and target.is_url and target.location != target.repo:
            cause = f"{label}, line {target.line}: the URL's credential must not pass through the scheduler"
            raise AgentError(
                ExitReason.USAGE, cause, ["give it to git on the workers, in a credential helper"]
            )
        if target.is_url and not (on_cluster and target.location.startswith(os.sep)):
            continue
        if on_cluster:
            cause = f"{label}, line {target.line}: a worker has its own disk, so it needs a URL to clone"
            raise AgentError(ExitReason.USAGE, cause, ["list git URLs, or leave out --scheduler"])
        if out.is_relative_to(target.location) or Path(target.location).is_relative_to(out):
            cause = f"{label}, line {target.line}: the folder and --out must not be inside each other"
            raise AgentError(ExitReason.USAGE, cause, ["give --out a folder beside the targets"])


def _require_own_repositories(targets: list[Target], label: str) -> None:
    """Raise if two folders are in one repository, where only the first could make the branch."""
    lines: dict[Path, int] = {}
    for target in targets:
        top = None if target.is_url else repository_top(Path(target.location))
        if top and lines.setdefault(top, target.line) != target.line:
            cause = (
                f"{label}, line {target.line}: line {lines[top]} is in the same repository,"
                " and only one of them could make the branch"
            )
            raise AgentError(ExitReason.USAGE, cause, ["use --commit, or list the repository once"])


def _checked_settings(keywords: Mapping[str, Any], *, is_capped: bool) -> Settings:
    """Return the settings without any project's config, or raise if they would fail every target."""
    options = RunOptions.from_keywords(None, keywords)
    settings = load_config(Path(os.sep), options.overrides, os.environ).settings
    try:
        if settings.model.name:
            resolve_models(settings, mode_named(settings.mode), has_money_cap=is_capped)
    except AgentError as error:
        # A worker has its own keys, and a missing one stops the batch at its first target.
        if error.reason is not ExitReason.AUTH:
            raise
    return settings


def _named_files(keywords: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Return the name and the text of each file that a flag names."""
    files = {}
    for keyword in ("plan_file", "output_schema"):
        if keywords[keyword]:
            files[keyword] = keyword, InputReader(reads_stdin=False).read_text(keywords[keyword])
    if keywords["config"]:
        config = named_config(Path(keywords["config"]))
        files["config"] = config.path.name, config.text
    return files


def _require_no_secret(keywords: Mapping[str, Any]) -> None:
    """Raise if a flag or the config file has a key, which anyone who can reach the scheduler could read."""
    given = list(sources.from_command_line(RunOptions.from_keywords(None, keywords).overrides))
    if keywords["config"]:
        entries = sources.from_file(named_config(Path(keywords["config"])), sources.Layer.CONFIG)
        given += chain(entries.own, *entries.profiles.values())
    for entry in given:
        if entry.node.marker(Secret):
            has_secret = not referenced_variables(entry.value.get_secret_value())
        else:
            has_secret = isinstance(entry.value, str) and without_credentials(entry.value) != entry.value
        if has_secret:
            cause = f"{entry.key} has a secret, which must not pass through the scheduler"
            raise AgentError(ExitReason.USAGE, cause, ["give it to the workers in their environment"])


def _setting_variables() -> dict[str, str]:
    """Return the variables that give settings, less the secret ones."""
    names = [
        entry.origin.description
        for entry in sources.from_environment(os.environ)
        if not entry.node.marker(Secret)
    ]
    # An address with a credential is left to the worker's own environment.
    return {
        name: os.environ[name] for name in names if without_credentials(os.environ[name]) == os.environ[name]
    }
