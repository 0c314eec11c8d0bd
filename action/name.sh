#!/usr/bin/env bash
# Names the artifacts that carry a session from one run of the job to its re-run.
set -euo pipefail

# Every re-run of this step gets the same hash, and other jobs get others.
step="$(printf '%s\n' "$GITHUB_JOB" "$JOB_INDEX" "$INPUT_SESSION_ID" | git hash-object --stdin)"
echo "this=agent-resume-${step:0:12}-$GITHUB_RUN_ATTEMPT" >>"$GITHUB_OUTPUT"
if [ "$GITHUB_RUN_ATTEMPT" -gt 1 ]; then
    echo "previous=agent-resume-${step:0:12}-$((GITHUB_RUN_ATTEMPT - 1))" >>"$GITHUB_OUTPUT"
fi
