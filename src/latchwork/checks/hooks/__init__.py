"""Code that runs inside the project's test runners and reports each test to a file.

Flags such as `--junitxml` would replace the project's own reports, and cannot reach a runner behind a
script. These hooks travel in the environment instead; where that is lost they are simply not loaded.
They run on the project's interpreter, which may be old, and import nothing of ours.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_COPIES = {
    "pytest_plugin.py": "latchwork_report.py",
    "unittest_site.py": "sitecustomize.py",
    "preload.cjs": "preload.cjs",
    "node_reporter.cjs": "node_reporter.cjs",
    "vitest_reporter.mjs": "vitest_reporter.mjs",
}
_DISTRIBUTION = {
    "METADATA": "Metadata-Version: 2.1\nName: latchwork-report\nVersion: 1\n",
    "entry_points.txt": "[pytest11]\nlatchwork_report = latchwork_report\n",
}


def install(scratch: Path, reports: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Put the hooks under `scratch`; return the variables that make them write to `reports`."""
    folder = scratch / "hooks"  # the same for every run, as build caches may be keyed on the variables
    metadata = folder / "latchwork_report-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    for source, name in _COPIES.items():
        shutil.copyfile(Path(__file__).with_name(source), folder / name)
    for name, text in _DISTRIBUTION.items():
        (metadata / name).write_text(text)
    preload = json.dumps(str(folder / "preload.cjs"), ensure_ascii=False)
    return {
        "LATCHWORK_REPORTS": str(reports),
        "LATCHWORK_HOOKS": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), environment.get("PYTHONPATH")])),
        "NODE_OPTIONS": f"{environment.get('NODE_OPTIONS', '')} --require {preload}".lstrip(),
    }


def verbose_go(environment: Mapping[str, str]) -> dict[str, str]:
    """Make `go test` name every test. Unlike `-v` or `-json`, this flag leaves other go commands alone."""
    return {"GOFLAGS": f"{environment.get('GOFLAGS') or _saved_go_flags(environment)} -test.v=true".lstrip()}


def _saved_go_flags(environment: Mapping[str, str]) -> str:
    """What `go env -w` stored, which our variable would otherwise hide."""
    home = environment.get("HOME", "")
    folders = (environment.get("XDG_CONFIG_HOME") or f"{home}/.config", f"{home}/Library/Application Support")
    for path in [saved] if (saved := environment.get("GOENV")) else [f"{name}/go/env" for name in folders]:
        with suppress(OSError):
            for line in Path(path).read_text(errors="replace").splitlines():
                if line.startswith("GOFLAGS="):
                    return line.removeprefix("GOFLAGS=")
    return ""
