"""Loads weights into mistral.rs, quantising them once and keeping the result."""

import contextlib
import fcntl
import hashlib
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from latchwork.paths import cache_dir
from latchwork.providers.local.weights import Progress, read_settings

# On a CPU this is the engine's fastest form, for reading a prompt as well as for writing.
_QUANTISATION = "Q4K"
WHILE_KEEPING = " (first run only)"  # ends the label of that step


def load(source: str, weights: Path, progress: Progress, keep: bool) -> Any:
    """A `mistralrs.Runner`."""
    from mistralrs import Runner, Which

    template = weights / "chat_template.jinja"

    def runner(which: Any, **options: Any) -> Any:
        # The engine's shell, code and search tools exist only if they are configured here.
        explicit = str(template) if template.exists() else None
        return Runner(
            which, max_seqs=1, prefix_cache_n=2, token_source="none", jinja_explicit=explicit, **options
        )

    def quantise(into: Path | None) -> Any:
        progress(f"quantising {source}" + (WHILE_KEEPING if into else ""))
        target = str(into / "weights.uqff") if into else None
        return runner(Which.Plain(str(weights), write_uqff=target), in_situ_quant=_QUANTISATION)

    progress(f"loading {source}")
    if weights.is_file():
        return runner(Which.GGUF(quantized_model_id=str(weights.parent), quantized_filename=weights.name))
    if "quantization_config" in read_settings(weights / "config.json"):
        return runner(Which.Plain(str(weights)))
    if keep and (kept := _cache_folder(weights)):
        # The cache only saves time: if it is damaged, full or read-only, carry on without it.
        with contextlib.suppress(OSError, ValueError), kept.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if shards := sorted(file.name for file in kept.glob("*.uqff")):
                with contextlib.suppress(ValueError):
                    return runner(Which.Plain(str(kept), from_uqff=shards))
            partial = kept.with_suffix(".partial")
            for leftover in (kept, partial):
                shutil.rmtree(leftover, ignore_errors=True)
            partial.mkdir()
            try:
                loaded = quantise(into=partial)
                partial.rename(kept)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            return loaded
    return quantise(into=None)


def _cache_folder(weights: Path) -> Path | None:
    """Named after all that the quantised weights depend on, so that stale ones are never found."""
    if not (cache := cache_dir()):
        return None
    try:
        (cache / "models").mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    files = sorted([*weights.glob("*.safetensors"), *weights.glob("*.json")])
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    inputs = repr((stamps, _QUANTISATION, metadata.version("mistralrs")))
    return cache / "models" / hashlib.sha256(inputs.encode()).hexdigest()[:16]
