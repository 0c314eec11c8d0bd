# Run one prompt over many repositories. Each leaves an artifact with its patches; nothing is pushed.
#
# Copy it to .github/workflows/, replace OWNER/latchwork@REF, MODEL and the matrix, and add two secrets:
# ANTHROPIC_API_KEY, and READ_TOKEN, which may read those repositories' contents and no more.
# "Re-run failed jobs" resumes each one, within what is left of its $2, unless its repository has moved on.
name: One prompt, many repositories

on:
  workflow_dispatch:
    inputs:
      prompt:
        description: What to do in each repository
        required: true

permissions: {}

jobs:
  change:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      max-parallel: 4 # they share one rate limit
      matrix:
        include:
          - { name: billing, setup: pip install --editable . pytest, check: pytest -q }
          - { name: storefront, setup: npm ci, check: npm test }
          - { name: gateway, setup: go mod download, check: go test ./... }
    steps:
      - uses: actions/checkout@v6
        with:
          repository: ${{ github.repository_owner }}/${{ matrix.name }}
          token: ${{ secrets.READ_TOKEN }}
          persist-credentials: false
      - name: Set the project up
        env:
          SETUP: ${{ matrix.setup }}
        run: bash -c "$SETUP"
      - id: agent
        uses: OWNER/latchwork@REF
        continue-on-error: true # the next step decides
        with:
          prompt: ${{ inputs.prompt }}
          model: anthropic/MODEL
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          verify: ${{ matrix.check }}
          require: passed
          attempts: 2
          resume: true
          artifact-name: agent-${{ matrix.name }}-${{ github.run_attempt }}
          args: |
            --test-edits strict
            --require-changes
            --max-cost 2
            --timeout 20m
      - name: Fail, unless there was just nothing to change
        if: steps.agent.outcome == 'failure' && steps.agent.outputs.code != 'AGENT_E_NO_CHANGES'
        run: exit 1
