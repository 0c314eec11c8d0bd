#!/usr/bin/env bash
# Has a small embedded model turn the red tests of leap-year/ green, in a scratch copy. Needs no key.
# The first run downloads 3.4 GB. Arguments go to `agent run`.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"

"$root/scripts/venv.sh" local
export PATH="$root/.venv/bin:$PATH"

scratch="$(mktemp -d)/leap-year"
cp -R "$root/examples/leap-year" "$scratch"
echo "working in $scratch" >&2

# Asked more loosely, a model this small may pick the wrong tool, or write over the tests.
# shellcheck disable=SC2016  # the backticks are for the model
exec agent run -C "$scratch" --model local/HuggingFaceTB/SmolLM2-1.7B-Instruct \
    --max-iterations 10 --set model.max_output_tokens=400 "$@" \
    'Use write_file with path "leap.py" and, as content, only the function `def is_leap(year)`, which returns True for a Gregorian leap year.'
