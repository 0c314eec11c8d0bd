#!/usr/bin/env bash
# Turns the action's inputs into `agent run` or `agent resume`. No input is ever read as shell code here.
set -euo pipefail

folder="$LATCHWORK_FOLDER"
python=("$folder/venv/bin/python" -I)
workspace="${INPUT_WORKSPACE:-.}"

# A resume has had its task and its id already, so these are kept apart from the other arguments.
task=() naming=() arguments=(--jsonl "--workspace=$workspace")
[ -z "$INPUT_PROMPT" ] || task+=(-)
[ -z "$INPUT_PROMPT_FILE" ] || task+=("--prompt-file=$INPUT_PROMPT_FILE")
[ -z "$INPUT_SESSION_ID" ] || naming+=("--session-id=$INPUT_SESSION_ID")
[ -z "$INPUT_VERIFY" ] || arguments+=("--verify=$INPUT_VERIFY")
[ -z "$INPUT_REQUIRE" ] || arguments+=("--require=$INPUT_REQUIRE")
[ -z "$INPUT_MODEL" ] || arguments+=("--model=$INPUT_MODEL")
[ -z "$INPUT_ATTEMPTS" ] || arguments+=("--attempts=$INPUT_ATTEMPTS")
[ -z "$INPUT_BRANCH" ] || arguments+=("--branch=$INPUT_BRANCH")
[ -z "$INPUT_API_KEY" ] || export AGENT_API_KEY="$INPUT_API_KEY"
case "$INPUT_COMMIT" in
true) arguments+=(--commit) ;;
false | "") ;;
*) arguments+=("--commit=$INPUT_COMMIT") ;; # The command refuses this as a usage error.
esac

while read -r model; do
    [ -z "$model" ] || arguments+=("--escalate=$model")
done <<<"${INPUT_ESCALATE//$'\r'/}"

flag_and_value='^(-[^[:space:]=]+)[[:space:]]+(.+)$'
# People quote a value as they would in a shell. Quotes around only a part of it are the value's own.
quoted='^(-[^[:space:]=]+[[:space:]=]+)("([^"]+)"|'"'([^']+)')\$"
while read -r line; do
    [[ ! $line =~ $quoted ]] || line="${BASH_REMATCH[1]}${BASH_REMATCH[3]}${BASH_REMATCH[4]}"
    words=("$line")
    [[ ! $line =~ $flag_and_value ]] || words=("${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}")
    case "${words[0]%%=*}" in
    --attach | --prompt-file | --plan-file) task+=("${words[@]}") ;;
    --session-id) naming+=("${words[@]}") ;;
    *) [ -z "$line" ] || arguments+=("${words[@]}") ;;
    esac
done <<<"${INPUT_ARGS//$'\r'/}"

# On stdin, a prompt cannot be taken for a flag.
printf '%s' "$INPUT_PROMPT" >"$folder/prompt.txt"

how=new
if [ -n "$LATCHWORK_PREVIOUS" ]; then
    how="$("${python[@]}" "$GITHUB_ACTION_PATH/action/restore.py" "$folder" "$workspace")"
elif [ -n "$LATCHWORK_THIS" ]; then
    mkdir "$folder/saved"
fi
# The odd expansions are for macOS, whose bash takes an empty array for an unset one.
case "$how" in
new) command=(run ${task[@]+"${task[@]}"} ${naming[@]+"${naming[@]}"}) ;;
resume-with-prompt) command=(resume "$folder/saved/export" ${task[@]+"${task[@]}"}) ;;
resume)
    command=(resume "$folder/saved/export")
    : >"$folder/prompt.txt"
    ;;
done) exit 0 ;;
esac

# The model's commands have no use for our inputs, or for the files that steer later steps.
unset "${!INPUT_@}" LATCHWORK_FOLDER LATCHWORK_THIS LATCHWORK_PREVIOUS
unset GITHUB_ENV GITHUB_OUTPUT GITHUB_PATH GITHUB_STATE GITHUB_STEP_SUMMARY

# With exec, a cancellation reaches the command, and its exit status is the step's.
exec "${python[@]}" -m latchwork "${command[@]}" "${arguments[@]}" \
    <"$folder/prompt.txt" >"$folder/events.jsonl"
