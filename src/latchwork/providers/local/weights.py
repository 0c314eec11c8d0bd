"""From a model's name to its files on this disk, downloading them if need be."""

import contextlib
import json
import mmap
import re
import struct
from pathlib import Path
from typing import Any, Protocol

from latchwork.errors import AgentError, Ending

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.(?i:gguf)))?")
_NAME_FORMS = "after local/, give a Hugging Face id (OWNER/MODEL), a model's folder, or a .gguf file"


class Progress(Protocol):
    def __call__(self, label: str, done: int | None = None, total: int | None = None) -> None: ...


def find_weights(source: str, progress: Progress) -> Path:
    """A folder of safetensors, or a GGUF file."""
    path = Path(source).expanduser().absolute()
    if not (source and path.exists()):
        name = _HUB_NAME.fullmatch(source)
        if not name or name["repository"].lower().endswith(".gguf"):
            raise _unusable(f"there is no file or folder {source!r}, and that is not a Hugging Face id")
        path = _from_hub(name["repository"], name["file"], progress)
    if lack := _what_is_missing(path):
        raise _unusable(f"{source} is not a model that can be loaded: {lack}")
    return path


def chat_template(weights: Path) -> str:
    """The text of the model's chat template, or of all of them; empty if it has none."""
    if weights.is_file():
        return _gguf_template(weights)
    if (file := weights / "chat_template.jinja").exists():
        return file.read_text(encoding="utf-8", errors="replace")
    for name in ("chat_template.json", "tokenizer_config.json"):
        if template := read_settings(weights / name).get("chat_template"):
            return str(template)
    return ""


def read_settings(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, TypeError, ValueError) as error:
        raise _unusable(f"{file} cannot be read: {error}") from error


def _gguf_template(file: Path) -> str:
    name = b"tokenizer.chat_template"
    entry = struct.pack("<Q", len(name)) + name + struct.pack("<I", 8)  # a key, then the type "string"
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (found := data.find(entry)) < 0:
            return ""
        start = found + len(entry) + 8
        length = int.from_bytes(data[start - 8 : start], "little")
        return data[start : start + length].decode(errors="replace")


def _what_is_missing(path: Path) -> str | None:
    if path.is_file():
        with path.open("rb") as file:
            return None if file.read(4) == b"GGUF" else "it is not a GGUF file"
    if not path.exists():
        return f"it has no {path.name}"
    shards = read_settings(path / "model.safetensors.index.json").get("weight_map", {}).values()
    needed = ["config.json", "tokenizer.json", *(sorted(set(shards)) or ["model.safetensors"])]
    missing = [name for name in needed if not (path / name).is_file()]
    return f"it has no {', '.join(missing)}" if missing else None


def _from_hub(repository: str, file: str | None, progress: Progress) -> Path:
    from huggingface_hub import snapshot_download

    # The weights come last, so that a download with all its weights is known to be whole.
    batches = [[file]] if file else [["*.json", "chat_template.jinja"], ["model*.safetensors"]]
    nested = None if file else ["*/*"]

    def fetch(patterns: list[str], **options: Any) -> Path:
        folder = snapshot_download(repository, allow_patterns=patterns, ignore_patterns=nested, **options)
        return Path(folder, file or "")

    with contextlib.suppress(OSError, ValueError):
        if not _what_is_missing(cached := fetch(batches[-1], local_files_only=True)):
            return cached
    label = f"downloading {repository}"
    progress(label)
    try:
        for patterns in batches[:-1]:
            fetch(patterns)
        return fetch(batches[-1], tqdm_class=_reporting_bar(label, progress))
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise _download_error(repository, error) from error


def _reporting_bar(label: str, progress: Progress) -> type:
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):  # type: ignore[misc]
        furthest = 0  # the hub counts the same bytes on more than one bar

        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "disable": False, "mininterval": 0.5})

        def display(self, *args: Any, **options: Any) -> None:
            if self.unit == "B" and self.n > Bar.furthest:
                Bar.furthest = self.n
                progress(label, int(self.n), int(self.total) if self.total else None)

    return Bar


def _download_error(repository: str, error: BaseException) -> AgentError:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        steps = ["accept its terms on its Hugging Face page, then set HF_TOKEN"]
        return AgentError(Ending.AUTH, f"{repository} is a gated model", steps)
    if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
        steps = ["check the spelling; for a private model, set HF_TOKEN", _NAME_FORMS]
        return AgentError(Ending.REQUEST_REJECTED, f"Hugging Face offers no model {repository}", steps)
    detail = str(error).strip().partition("\n")[0] or type(error).__name__
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        steps = ["free some disk space, or set HF_HOME to a folder that can be written"]
        return AgentError(Ending.CONFIG, f"{repository} cannot be saved: {detail}", steps)
    steps = ["check the network, HTTPS_PROXY and HF_HUB_OFFLINE, then run this again", _NAME_FORMS]
    return AgentError(Ending.UNREACHABLE, f"{repository} could not be downloaded: {detail}", steps)


def _unusable(cause: str) -> AgentError:
    return AgentError(Ending.REQUEST_REJECTED, cause, [_NAME_FORMS])
