# A GitLab job that mends the tests and keeps the patch as an artifact. Nothing is pushed.
#
# Replace the URL, and add ANTHROPIC_API_KEY as a masked, protected CI/CD variable. Every variable of the
# project reaches this job, so scope any token that can push to another environment.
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
    # Exit 6 means that this runner's containers allow no sandbox. If they are throwaway ones, add:
    # AGENT_SANDBOX__MODE: "off"
  script:
    - python -m venv /opt/latchwork
    - /opt/latchwork/bin/pip install --quiet "$LATCHWORK_SOURCE"
    - pip install --quiet --editable . pytest
    # Both of these hold the job's token.
    - git remote set-url origin "$CI_PROJECT_URL.git"
    - unset CI_REPOSITORY_URL
    - >-
      /opt/latchwork/bin/agent run --verify "pytest -q" --test-edits strict --require-changes
      --max-cost 5 --timeout 20m -- "$PROMPT" || exit "$?"
  after_script:
    - /opt/latchwork/bin/agent export last agent-export
  retry:
    max: 2
    exit_codes: [10, 11, 13] # no connection, rate limit, provider trouble
  artifacts:
    when: always
    access: developer
    expire_in: 1 week
    paths: [agent-export]
