"""Find or download a model's weights, and load them into mistral.rs."""

import contextlib
import fcntl
import hashlib
import json
import mmap
import re
import shutil
import struct
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from latchwork.core.errors import AgentError, ExitReason
from latchwork.utils.paths import cache_dir

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.(?i:gguf)))?")
_WEIGHTS_PATTERN = "model*.safetensors"
_NAME_HINT = "after local/, give a Hugging Face id (OWNER/MODEL), a model's folder, or a .gguf file"
# On a CPU this is the engine's fastest form, for reading a prompt as well as for writing.
_QUANTISATION = "Q4K"


class ProgressCallback(Protocol):
    """Reports a step of loading. `is_saving` marks the step that saves the quantised weights."""

    def __call__(
        self, label: str, done: int | None = None, total: int | None = None, *, is_saving: bool = False
    ) -> None: ...


def find_weights(source: str, progress: ProgressCallback) -> Path:
    """Return the folder of safetensors or the GGUF file that `source` names, downloading it if needed."""
    path = Path(source).expanduser().absolute()
    if not (source and path.exists()):
        name = _HUB_NAME.fullmatch(source)
        if not name or name["repository"].lower().endswith(".gguf"):
            raise _unusable_model(f"there is no file or folder {source!r}, and that is not a Hugging Face id")
        path = _from_hub(name["repository"], name["file"], progress)
    problem = _find_problem(path)
    if problem:
        raise _unusable_model(f"{source} is not a model that can be loaded: {problem}")
    return path


def downloaded_weights(repository: str, file: str | None = None) -> Path | None:
    """Return a model's place in Hugging Face's cache, if all of it is there. This needs no network."""
    with contextlib.suppress(OSError, ValueError):
        cached = _fetch(repository, file, [file or _WEIGHTS_PATTERN], local_files_only=True)
        if not _find_problem(cached):
            return cached
    return None


def chat_template(weights: Path) -> str:
    """Return the text of the model's chat template, or of all of them. It is empty if there is none."""
    if weights.is_file():
        return _gguf_template(weights)
    file = weights / "chat_template.jinja"
    if file.exists():
        return file.read_text(encoding="utf-8", errors="replace")
    for name in ("chat_template.json", "tokenizer_config.json"):
        template = read_settings(weights / name).get("chat_template")
        if template:
            return str(template)
    return ""


def read_settings(file: Path) -> dict[str, Any]:
    """Return the contents of one of a model's JSON files, or nothing if the file is missing."""
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, TypeError, ValueError) as error:
        raise _unusable_model(f"{file} cannot be read: {error}") from error


def _gguf_template(file: Path) -> str:
    """Return the chat template in a GGUF file's metadata."""
    name = b"tokenizer.chat_template"
    # An entry starts with its key's length, the key and its value's type, where 8 means a string.
    entry = struct.pack("<Q", len(name)) + name + struct.pack("<I", 8)
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = data.find(entry)
        if found < 0:
            return ""
        start = found + len(entry) + 8
        length = int.from_bytes(data[start - 8 : start], "little")
        return data[start : start + length].decode(errors="replace")


def _find_problem(path: Path) -> str | None:
    """Return why this path is not a complete model, or None if it is one."""
    if path.is_file():
        with path.open("rb") as file:
            return None if file.read(4) == b"GGUF" else "it is not a GGUF file"
    if not path.exists():
        return f"it has no {path.name}"
    shards = read_settings(path / "model.safetensors.index.json").get("weight_map", {}).values()
    weight_files = sorted(set(shards)) or ["model.safetensors"]
    needed = ["config.json", "tokenizer.json", *weight_files]
    missing = [name for name in needed if not (path / name).is_file()]
    return f"it has no {', '.join(missing)}" if missing else None


def _from_hub(repository: str, file: str | None, progress: ProgressCallback) -> Path:
    cached = downloaded_weights(repository, file)
    if cached:
        return cached
    label = f"downloading {repository}"
    progress(label)
    try:
        # The weights come last, so that a download with all its weights is known to be whole.
        if not file:
            _fetch(repository, file, ["*.json", "chat_template.jinja"])
        return _fetch(
            repository, file, [file or _WEIGHTS_PATTERN], tqdm_class=_progress_bar_class(label, progress)
        )
    except Exception as error:
        # The hub's client lets its HTTP library's errors through, so there is no narrower type.
        raise _download_error(repository, error) from error


def _fetch(repository: str, file: str | None, patterns: list[str], **options: Any) -> Path:
    from huggingface_hub import snapshot_download

    nested = None if file else ["*/*"]
    folder = snapshot_download(repository, allow_patterns=patterns, ignore_patterns=nested, **options)
    return Path(folder, file or "")


def _progress_bar_class(label: str, progress: ProgressCallback) -> type:
    """Return a tqdm class that passes the hub's progress to `progress` instead of drawing it."""
    from huggingface_hub.utils import tqdm

    class ProgressBar(tqdm):  # type: ignore[misc]
        max_reported = 0  # This is shared, because the hub counts the same bytes on several bars.

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": False, "mininterval": 0.5})

        def display(self, *args: Any, **options: Any) -> None:
            if self.unit == "B" and self.n > ProgressBar.max_reported:
                ProgressBar.max_reported = self.n
                progress(label, int(self.n), int(self.total) if self.total else None)

    return ProgressBar


def _download_error(repository: str, error: BaseException) -> AgentError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        steps = ["accept its terms on its Hugging Face page, then set HF_TOKEN"]
        return AgentError(ExitReason.AUTH, f"{repository} is a gated model", steps)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        steps = ["check the spelling; for a private model, set HF_TOKEN", _NAME_HINT]
        return AgentError(ExitReason.REQUEST_REJECTED, f"Hugging Face offers no model {repository}", steps)
    detail = str(error).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        steps = ["free some disk space, or set HF_HOME to a folder that can be written"]
        return AgentError(ExitReason.CONFIG, f"{repository} cannot be saved: {detail}", steps)
    steps = ["check the network, HTTPS_PROXY and HF_HUB_OFFLINE, then run this again", _NAME_HINT]
    return AgentError(ExitReason.UNREACHABLE, f"{repository} could not be downloaded: {detail}", steps)


def _unusable_model(cause: str) -> AgentError:
    return AgentError(ExitReason.REQUEST_REJECTED, cause, [_NAME_HINT])


def load(source: str, weights: Path, progress: ProgressCallback, use_cache: bool) -> Any:
    """Return a `mistralrs.Runner` for the weights, quantising them unless they already are.

    With `use_cache`, the quantised weights are saved for the next run.
    """
    from mistralrs import Which

    progress(f"loading {source}")
    if weights.is_file():
        which = Which.GGUF(quantized_model_id=str(weights.parent), quantized_filename=weights.name)
        return _new_runner(weights, which)
    if "quantization_config" in read_settings(weights / "config.json"):
        return _new_runner(weights, Which.Plain(str(weights)))
    cache = _cache_folder(weights) if use_cache else None
    if cache:
        # The cache only saves time, so loading goes on without it if it is damaged, full or read-only.
        with contextlib.suppress(OSError, ValueError):
            return _load_through_cache(source, weights, cache, progress)
    progress(f"quantising {source}")
    return _new_runner(weights, Which.Plain(str(weights)), in_situ_quant=_QUANTISATION)


def _load_through_cache(source: str, weights: Path, cache: Path, progress: ProgressCallback) -> Any:
    """Load the quantised weights from `cache`, after saving them there if they are missing or damaged."""
    with cache.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if any(cache.glob("*.uqff")):
            with contextlib.suppress(ValueError):
                return _load_quantised(weights, cache)
        partial = cache.with_suffix(".partial")
        for leftover in (cache, partial):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir()
        try:
            progress(f"quantising {source} (first run only)", is_saving=True)
            _save_quantised(weights, partial)
            partial.rename(cache)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return _load_quantised(weights, cache)


def _load_quantised(weights: Path, folder: Path) -> Any:
    from mistralrs import Which

    files = sorted(file.name for file in folder.glob("*.uqff"))
    return _new_runner(weights, Which.Plain(str(folder), from_uqff=files))


def _save_quantised(weights: Path, folder: Path) -> None:
    from mistralrs import ModelDType, Which

    # The engine has all the weights in memory as it saves them. Its default type takes twice that of BF16.
    which = Which.Plain(str(weights), write_uqff=str(folder / "weights.uqff"), dtype=ModelDType.BF16)
    _new_runner(weights, which, in_situ_quant=_QUANTISATION)


def _new_runner(weights: Path, which: Any, **options: Any) -> Any:
    from mistralrs import Runner

    template = weights / "chat_template.jinja"
    template_path = str(template) if template.exists() else None
    # The engine's own shell, code and search tools stay off, because they are not configured here.
    return Runner(
        which, max_seqs=1, prefix_cache_n=2, token_source="none", jinja_explicit=template_path, **options
    )


def is_quantised(weights: Path) -> bool:
    """Return whether an earlier run has saved the quantised form of these weights."""
    cache = _cache_folder(weights)
    return cache is not None and cache.is_dir()


def _cache_folder(weights: Path) -> Path | None:
    """Return the folder for the quantised weights, or None if there is no cache.

    Its name is a hash of everything that they depend on, so stale ones are never found.
    """
    cache = cache_dir()
    if not cache:
        return None
    try:
        (cache / "models").mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    files = sorted([*weights.glob("*.safetensors"), *weights.glob("*.json")])
    stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    inputs = repr((stamps, _QUANTISATION, metadata.version("mistralrs")))
    return cache / "models" / hashlib.sha256(inputs.encode()).hexdigest()[:16]
