#!/usr/bin/env bash
# Has a small embedded model find and fix the bug in a scratch copy of shop/. Needs no key.
# The first run downloads 6.2 GB. Arguments go to `agent run`.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"

"$root/scripts/venv.sh" local
export PATH="$root/.venv/bin:$PATH"

scratch="$(mktemp -d)/shop"
cp -R "$root/examples/shop" "$scratch"
cd "$scratch"

agent run --model local "$@" "The tests fail. Find the bug and fix it."
agent diff last
