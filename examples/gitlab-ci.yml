# A GitLab job that fixes the tests and keeps the patches as an artifact. Nothing is pushed.
#
# Replace the URL, and add ANTHROPIC_API_KEY as a masked, protected CI/CD variable. Every variable of the
# project reaches this job, so scope any token that can push to another environment.
#
# A retry gets the export from the cache, and resumes it within what is left of the $5. That needs a cache
# that all your runners share. A job whose runner is lost saves no cache, so what it spent is not counted:
# for that reason, such a job is not retried automatically.
mend:
  image: python:3.13
  timeout: 30m
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
      allow_failure: true
  variables:
    LATCHWORK_SOURCE: git+https://example.invalid/OWNER/latchwork.git@REF
    PROMPT: Make the failing tests pass.
    RUNNER_SCRIPT_TIMEOUT: 25m # leaves time to export and to save the cache
    # Exit 6 means that this runner's containers allow no sandbox. If they are throwaway ones, add:
    # AGENT_SANDBOX__MODE: "off"
  before_script:
    - python -m venv /opt/latchwork
    - /opt/latchwork/bin/pip install --quiet "$LATCHWORK_SOURCE"
    - pip install --quiet --editable . pytest
    # Both of these hold the job's token.
    - git remote set-url origin "$CI_PROJECT_URL.git"
    - unset CI_REPOSITORY_URL
  script:
    - |
      mkdir -p .git/info && echo /agent-export/ >>.git/info/exclude
      how=(run --session-id "mend-$CI_PIPELINE_ID" -- "$PROMPT")
      if [ -e agent-export/manifest.json ]; then
        for patch in agent-export/{earlier-{?,??},changes}.patch; do
          [ ! -s "$patch" ] || git apply "$patch"
        done
        if python3 -I -c 'import json, sys; sys.exit(json.load(sys.stdin)["exit_code"] != 0)' <agent-export/result.json; then
          echo "An earlier run of this job completed the work."
          exit 0
        fi
        how=(resume ./agent-export)
        # A session that was stopped before it had its task needs it again.
        grep -q '^{"type":"instruction"' agent-export/journal.jsonl || how+=(-- "$PROMPT")
      fi
      /opt/latchwork/bin/agent "${how[0]}" --verify "pytest -q" --require proved --test-edits strict \
        --require-changes --attempts 2 --max-cost 5 --timeout 20m "${how[@]:1}" || exit "$?"
  after_script:
    # This cannot change the job's status. If no session was started, the cached export stays as it is.
    - /opt/latchwork/bin/agent export last agent-export
  cache:
    key: mend-$CI_PIPELINE_ID
    when: always
    paths: [agent-export]
  retry:
    max: 2
    exit_codes: [10, 11, 13] # no connection, rate limit, provider trouble
  artifacts:
    when: always
    access: developer
    expire_in: 1 week
    paths: [agent-export]
