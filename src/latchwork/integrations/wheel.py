"""Pack the running copy of latchwork as a wheel, to install it on another machine."""

import base64
import csv
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: latchwork\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path) -> Path:
    """Write the wheel into `folder`, and return its path.

    It is made from the installed files, so it needs no source tree, build tool or network.
    """
    distribution = metadata.distribution("latchwork")
    stem = f"latchwork-{distribution.version}"
    info = f"{stem}.dist-info"
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.is_file() and path.parent.name != "__pycache__"
    }
    for name in ("METADATA", "entry_points.txt"):
        text = distribution.read_text(name)
        if text is None:
            raise RuntimeError(f"this installation of latchwork has no {name}; install it again")
        files[f"{info}/{name}"] = text.encode()
    files[f"{info}/WHEEL"] = _WHEEL_FILE
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")

    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return wheel


def _record(files: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        rows.writerow([name, f"sha256={digest}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
