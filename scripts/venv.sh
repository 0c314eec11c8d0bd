#!/usr/bin/env bash
# Makes .venv in the checkout if there is none, and installs the project there with the extras in $1.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ ! -x .venv/bin/pip ]; then
    for python in python3 python3.14 python3.13 python3.12 python3.11 ''; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    if [ -z "$python" ]; then
        echo "latchwork needs Python 3.11 or newer, and there is none on PATH" >&2
        exit 1
    fi
    "$python" -m venv .venv
fi
echo "installing .[$1] into $PWD/.venv" >&2
.venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$1]" >&2
