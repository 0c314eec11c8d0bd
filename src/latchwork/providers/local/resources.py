"""What the models that we have measured need of a machine, and whether this one has it."""

import os
import re
import resource
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.local.weights import downloaded_weights, is_quantised
from latchwork.providers.presets import BEST_LOCAL_MODEL

_GB = 1e9
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Needs:
    """Sizes in gigabytes."""

    download: float
    disk: float  # This includes the download.
    memory: float


@dataclass(frozen=True)
class _Measurement:
    weights: float
    quantised_weights: float
    memory_to_quantise: float
    memory_to_run: float


# The best comes first. docs/measurements.md says how these were measured.
MEASURED = {
    BEST_LOCAL_MODEL: _Measurement(6.2, 1.9, 12.5, 6.0),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": _Measurement(3.4, 1.0, 7.0, 4.5),
}


def needs_of(model: str) -> Needs:
    """Return what the next run of a measured model needs, given what earlier runs have left on disk."""
    measured = MEASURED[model]
    weights = downloaded_weights(model)
    if weights and is_quantised(weights):
        return Needs(0, 0, measured.memory_to_run)
    download = 0 if weights else measured.weights
    return Needs(download, download + measured.quantised_weights, measured.memory_to_quantise)


def describe_needs(model: str) -> str:
    needs = needs_of(model)
    if not needs.disk:
        return f"{model} needs about {needs.memory:g} GB of memory"
    download = f"downloads {needs.download:g} GB from Hugging Face and " if needs.download else ""
    return (
        f"the first run of {model} {download}needs about {needs.memory:g} GB of memory;"
        f" later runs need {MEASURED[model].memory_to_run:g} GB"
    )


def require_resources(model: str) -> None:
    """Raise if this machine is too small for a measured model."""
    shortage = _shortage(model)
    if not shortage:
        return
    smaller = [name for name in MEASURED if name != model and not _shortage(name)]
    steps = [f"use a smaller model: --model local/{name}" for name in smaller]
    steps.append("or set a provider's key, or use a server on another machine with --base-url")
    steps.append(f"to try all the same, name it in full: --model local/{model}")
    raise AgentError(ExitReason.CONFIG, f"{model} {shortage}", steps)


def free_memory() -> float:
    """Return the gigabytes that a new process can use, within the limits of the container and the user."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    limits += [
        int(kilobytes) * 1024 for kilobytes in re.findall(r"MemAvailable:\s*(\d+)", _read("/proc/meminfo"))
    ]
    for controller, group in re.findall(r"^\d+:(memory|):/(.*)$", _read("/proc/self/cgroup"), re.MULTILINE):
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for folder in (Path(group), *Path(group).parents):
            limits += map(int, re.findall(r"\d+", _read(_CGROUPS / controller / folder / name)))
    return min(limit for limit in limits if limit > 0) / _GB


def free_disk() -> float:
    """Return the free gigabytes where Hugging Face's client saves its downloads."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE).absolute()
    existing = next(folder for folder in (cache, *cache.parents) if os.access(folder, os.F_OK))
    return shutil.disk_usage(existing).free / _GB


def _shortage(model: str) -> str | None:
    needs = needs_of(model)
    if needs.memory > free_memory():
        return f"needs about {needs.memory:g} GB of memory, and {free_memory():.1f} GB is free"
    if needs.download and needs.disk > free_disk():
        return f"needs {needs.disk:.1f} GB of disk, and {free_disk():.1f} GB is free (HF_HOME says where)"
    return None


def _read(path: str | Path) -> str:
    """Return a kernel file's text, which is empty on a system that lacks the file."""
    with suppress(OSError):
        return Path(path).read_text(encoding="utf-8")
    return ""
