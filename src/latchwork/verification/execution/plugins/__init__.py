"""Code that runs inside the project's test runners and reports each test to a file.

Flags such as `--junitxml` would replace the project's own reports, and cannot reach a runner behind a
script. These plugins are passed through the environment instead, and are not loaded where that is lost.
They run on the project's interpreter, which may be old, and import nothing from this package.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from latchwork.utils.atomic import replace_file

# Each plugin's file here, and the name under which a runner finds it.
_COPIES = {
    "report_file.py": "latchwork_report_file.py",
    "pytest_loader.py": "latchwork_report.py",
    "pytest_plugin.py": "latchwork_pytest.py",
    "python_site.py": "sitecustomize.py",
    "report.cjs": "report.cjs",
    "preload.cjs": "preload.cjs",
    "node_reporter.cjs": "node_reporter.cjs",
}
_MAX_LOADED_BYTES = 8 * 2**20
_DISTRIBUTION = "latchwork_report-1.dist-info"
_GENERATED = {
    f"{_DISTRIBUTION}/METADATA": "Metadata-Version: 2.1\nName: latchwork-report\nVersion: 1\n",
    f"{_DISTRIBUTION}/entry_points.txt": "[pytest11]\nlatchwork_report = latchwork_report\n",
}


def install(
    scratch: Path, reports: Path, environment: Mapping[str, str], *, keep_going: bool
) -> dict[str, str]:
    """Copy the plugins into `scratch`, and return the variables that make them write to `reports`.

    With `keep_going`, they also stop a runner from ending at its first failure. If they cannot be
    copied, there are no variables.
    """
    # The folder is the same for every run, because build caches may be keyed on the variables.
    folder = scratch / "hooks"
    try:
        _write_plugins(folder)
    except OSError:
        return {}
    import_path = [str(folder)]
    if environment.get("PYTHONPATH"):
        import_path.append(environment["PYTHONPATH"])
    preload = json.dumps(str(folder / "preload.cjs"), ensure_ascii=False)
    return {
        "LATCHWORK_REPORTS": str(reports),
        "LATCHWORK_LOADED": str(reports),
        "LATCHWORK_KEEP_GOING": "1" if keep_going else "",
        "LATCHWORK_HOOKS": str(folder),
        "PYTHONPATH": os.pathsep.join(import_path),
        "NODE_OPTIONS": f"{environment.get('NODE_OPTIONS', '')} --require {preload}".lstrip(),
    }


def gave_up(reports: Path) -> bool:
    """Return whether a plugin met a fault of its own, or had lost the folder to report to."""
    return os.access(reports / "gave-up", os.F_OK) or not os.access(reports, os.W_OK)


def read_loaded(reports: Path) -> dict[str, str]:
    """Return the name of each module that a Python process of the run imported, by its file's real path."""
    records: set[bytes] = set()
    for file in reports.glob("*.loaded"):
        with suppress(OSError):
            if file.is_file():
                with file.open("rb") as stream:
                    records.update(stream.read(_MAX_LOADED_BYTES).split(b"\0"))
    pairs = (os.fsdecode(record).partition(" ") for record in records)
    return {os.path.realpath(path): name for name, _, path in pairs if path}


def are_named_in(output: str, scratch: Path) -> bool:
    """Return whether the output names a plugin or its file, as an error in loading or running one does."""
    is_missing = 'Error importing plugin "latchwork_report"' in output
    return is_missing or any(f"{scratch.name}/hooks/{name}" in output for name in _COPIES.values())


def _write_plugins(folder: Path) -> None:
    contents = {name: Path(__file__).with_name(source).read_bytes() for source, name in _COPIES.items()}
    contents |= {name: text.encode() for name, text in _GENERATED.items()}
    (folder / _DISTRIBUTION).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        path = folder / name
        # Another agent's runner may be loading the file, so it is never seen half written.
        if not path.is_file() or path.read_bytes() != content:
            replace_file(path, content)


def verbose_go(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variable that makes `go test` name every test."""
    flags = environment.get("GOFLAGS") or _saved_go_flags(environment)
    # Unlike `-v` or `-json`, this flag leaves other go commands alone.
    return {"GOFLAGS": f"{flags} -test.v=true".lstrip()}


def _saved_go_flags(environment: Mapping[str, str]) -> str:
    """Return the flags that `go env -w` stored, which setting the variable would hide."""
    if environment.get("GOENV"):
        paths = [environment["GOENV"]]
    else:
        home = environment.get("HOME", "")
        config = environment.get("XDG_CONFIG_HOME") or f"{home}/.config"
        paths = [f"{config}/go/env", f"{home}/Library/Application Support/go/env"]
    for path in paths:
        with suppress(OSError):
            for line in Path(path).read_text(errors="replace").splitlines():
                if line.startswith("GOFLAGS="):
                    return line.removeprefix("GOFLAGS=")
    return ""
