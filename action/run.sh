#!/usr/bin/env bash
# Turns the action's inputs into `agent run`. No input is ever read as shell code here.
set -euo pipefail

folder="$LATCHWORK_FOLDER"
arguments=(--jsonl "--workspace=${INPUT_WORKSPACE:-.}")
[ -z "$INPUT_PROMPT" ] || arguments+=(-)
[ -z "$INPUT_PROMPT_FILE" ] || arguments+=("--prompt-file=$INPUT_PROMPT_FILE")
[ -z "$INPUT_VERIFY" ] || arguments+=("--verify=$INPUT_VERIFY")
[ -z "$INPUT_MODEL" ] || arguments+=("--model=$INPUT_MODEL")
[ -z "$INPUT_API_KEY" ] || export AGENT_API_KEY="$INPUT_API_KEY"

flag_and_value='^(-[^[:space:]=]+)[[:space:]]+(.+)$'
while read -r line; do
    if [[ $line =~ $flag_and_value ]]; then
        arguments+=("${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}")
    elif [ -n "$line" ]; then
        arguments+=("$line")
    fi
done <<<"${INPUT_ARGS//$'\r'/}"

# On stdin, a prompt cannot be taken for a flag.
printf '%s' "$INPUT_PROMPT" >"$folder/prompt.txt"

# The model's commands have no use for our inputs, or for the files that steer later steps.
unset "${!INPUT_@}" LATCHWORK_FOLDER GITHUB_ENV GITHUB_OUTPUT GITHUB_PATH GITHUB_STATE GITHUB_STEP_SUMMARY

# With exec, a cancellation reaches the command, and its exit status is the step's.
exec "$folder/venv/bin/python" -I -m latchwork run "${arguments[@]}" \
    <"$folder/prompt.txt" >"$folder/events.jsonl"
