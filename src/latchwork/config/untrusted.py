"""What a stranger's config may not do."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from latchwork.config.declared import KeyPath
from latchwork.config.markers import NamesModel, NeedsTrust, TightenOnly
from latchwork.config.sources import Entry

MODEL_NAME = ("model", "name")

Stacks = Mapping[KeyPath, Sequence[Entry]]  # each setting's entries, the winning one last
Suspicion = Callable[[Entry], bool]


def provider(model_name: str) -> str:
    return model_name.partition("/")[0].lower()


def refuse_overreach(stacks: Stacks, is_suspect: Suspicion, workspace: Path) -> None:
    for stack in stacks.values():
        users = None
        for entry in stack:
            if is_suspect(entry) and (problem := _problem(entry, users, stacks, is_suspect)):
                raise entry.origin.error(entry.key, problem, *_ways_on(entry, workspace))
            if not entry.origin.by_project:
                users = entry


def _problem(entry: Entry, users: Entry | None, stacks: Stacks, is_suspect: Suspicion) -> str | None:
    if users and users.value == entry.value and (entry.origin.earlier or entry.node.marker(NamesModel)):
        return None  # it only repeats the user's own choice
    if entry.node.marker(NeedsTrust):
        return "can be set only by a config that you trust"
    if (rule := entry.node.marker(TightenOnly)) and _loosens(entry, users, rule):
        limit = entry.node.written(users.value if users else entry.node.default)
        source = users.origin.description if users else "the default"
        return f"can be loosened past {limit} ({source}) only by a config that you trust"
    if entry.node.marker(NamesModel) and entry is stacks[entry.path][-1]:
        return _model_problem(entry, stacks, is_suspect)
    return None


def _loosens(entry: Entry, users: Entry | None, rule: TightenOnly) -> bool:
    limit = users.value if users else entry.node.default
    if rule.order:
        return rule.order.index(entry.value) > rule.order.index(limit)
    return users is not None and limit is not None and (entry.value is None or entry.value > limit)


def _model_problem(entry: Entry, stacks: Stacks, is_suspect: Suspicion) -> str | None:
    """A provider is an endpoint: it is sent the code and the key. `local` runs a stranger's download."""
    wanted = provider(entry.value)
    if wanted == "local":
        return "can name a model to download and run only in a config that you trust"
    named = [*stacks[entry.path], *stacks.get(MODEL_NAME, ())]
    chosen = {provider(other.value) for other in named if not is_suspect(other)}
    if chosen and wanted not in chosen:
        return f"can switch the provider from {min(chosen)} only in a config that you trust"
    has_key = ("model", "api_key") in stacks or ("model", "api_key_env") in stacks
    if not chosen and has_key and ("model", "base_url") not in stacks:
        return "can choose the provider that is sent your key only in a config that you trust"
    return None


def _ways_on(entry: Entry, workspace: Path) -> list[str]:
    if entry.origin.earlier:
        return [f"Give {entry.key} yourself, or read the session's journal and pass --trust."]
    elsewhere = "" if workspace.resolve() == Path.cwd() else f"cd {shlex.quote(str(workspace.resolve()))} && "
    return [
        "Read the file. Pass --trust to accept it, --isolated to leave it out, or trust it until it changes:",
        f"{elsewhere}agent trust",
    ]
