#!/usr/bin/env bash
# Runs a job in the current folder, and acts on how it ended: retries, keeps or undoes the work.
#   branch-on-exit.sh CHECK PROMPT [FLAG...]
# RETRY_SECONDS is the wait before each of at most two retries.
set -uo pipefail

if [ $# -lt 2 ]; then
    echo "usage: $0 CHECK PROMPT [FLAG...]" >&2
    exit 2
fi
check="$1" prompt="$2"
shift 2

session=""
for attempt in 1 2 3; do
    if [ -z "$session" ]; then
        result="$(agent run --json --verify "$check" --require passed --test-edits strict --require-changes "$@" <<<"$prompt")"
    else
        result="$(agent resume "$session" --json)"
    fi
    status=$?
    session="$(python3 -I -c 'import json, sys; print(json.load(sys.stdin)["session"] or "")' <<<"$result")"
    [[ $status =~ ^(10|11|13)$ && $attempt -lt 3 ]] || break
    sleep "${RETRY_SECONDS:-60}"
done

case $status in
0) echo "Done, and the check passes. To review it: agent diff $session" ;;
32)
    echo "There was nothing to change."
    status=0
    ;;
10 | 11 | 13) echo "The provider is still not answering. Try again later." ;;
20 | 21 | 22 | 23) echo "Stopped at a cap. The work is kept: raise the cap, and agent resume $session" ;;
24 | 25 | 26 | 30 | 31)
    echo "The work is no good, so it is taken back."
    agent undo "$session"
    ;;
*) echo "This needs a person: see the error above." ;;
esac
exit "$status"
