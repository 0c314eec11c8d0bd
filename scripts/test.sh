#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest. No model is downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/venv.sh test
PATH="$PWD/.venv/bin:$PATH" exec .venv/bin/python -m pytest -n 2 --dist worksteal "$@"
