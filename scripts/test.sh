#!/usr/bin/env bash
# Sets up .venv and runs the tests. Arguments go to pytest. No model is downloaded.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/venv.sh test
# The tests often wait for a child process, so five workers keep two cores busy.
PATH="$PWD/.venv/bin:$PATH" exec .venv/bin/python -m pytest -n 5 --dist worksteal "$@"
