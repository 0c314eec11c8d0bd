#!/usr/bin/env bash
# Locks what the GitHub Action installs, with hashes, for every Python and system. It needs uv.
set -euo pipefail
cd "$(dirname "$0")/.."

echo hatchling | uv pip compile pyproject.toml - --quiet --universal --python-version 3.11 --generate-hashes \
    --no-annotate --custom-compile-command scripts/lock.sh --output-file action/requirements.txt "$@"
