#!/usr/bin/env bash
# Installs the action's own copy of latchwork into a venv that is on nobody's PATH.
set -euo pipefail

folder="$(mktemp -d "$RUNNER_TEMP/latchwork-XXXXXXXX")"
# -I keeps the job's PYTHONPATH, and modules in its checkout, out of our Python.
"$LATCHWORK_PYTHON" -I -m venv "$folder/venv"
"$folder/venv/bin/python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
echo "folder=$folder" >>"$GITHUB_OUTPUT"
