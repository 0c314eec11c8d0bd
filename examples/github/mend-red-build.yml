# When the workflow named CI fails on main, have the build fixed and open a pull request.
#
# Copy it to .github/workflows/, replace OWNER/latchwork@REF and both models, and add the secret
# ANTHROPIC_API_KEY. "Re-run failed jobs" resumes the session, within what is left of its $5.
# The repository's settings must let Actions create pull requests. One that is opened with the job's own
# token does not start your CI by itself; use a GitHub App's token in `propose` if it should.
name: Fix a red build

on:
  workflow_run:
    workflows: [CI]
    types: [completed]
    branches: [main]

permissions: {}
concurrency: mend-red-build

jobs:
  # The model works here, where no token can write.
  mend:
    # Pushes only: a fork's pull request can come from a branch named main, and must not meet the key.
    if: github.event.workflow_run.conclusion == 'failure' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
    outputs:
      artifact: ${{ steps.agent.outputs.artifact-name }}
      base-commit: ${{ steps.agent.outputs.base-commit }}
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Set the project up
        run: pip install --editable . pytest
      - name: Fetch the end of the failed log
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          RUN_ID: ${{ github.event.workflow_run.id }}
        run: gh run view "$RUN_ID" --log-failed | tail -n 300 >"$RUNNER_TEMP/failed.log"
      - id: agent
        uses: OWNER/latchwork@REF
        with:
          prompt: The build is red, and its log is attached. Find the cause and fix it.
          model: anthropic/CHEAP_MODEL
          escalate: anthropic/STRONG_MODEL
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          verify: pytest -q
          require: proved
          session-id: mend-${{ github.run_id }}
          resume: true
          args: |
            --attach ${{ runner.temp }}/failed.log
            --test-edits strict
            --require-changes
            --max-cost 5
            --timeout 20m

  # The token that can push lives here, on another machine, which runs none of the model's code.
  propose:
    needs: mend
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ needs.mend.outputs.base-commit }}
      - uses: actions/download-artifact@v7
        with:
          name: ${{ needs.mend.outputs.artifact }}
          path: ${{ runner.temp }}/export
      - name: Apply the work
        run: |
          # A session that was resumed has its earlier work in patches of their own.
          for patch in "$RUNNER_TEMP"/export/{earlier-{?,??},changes}.patch; do
            [ ! -s "$patch" ] || git apply --index "$patch"
          done
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          branch="mend/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          git switch --create "$branch"
          git -c user.name=latchwork -c user.email=latchwork@example.invalid commit -m "Fix the build"
          git push origin "$branch"
          gh pr create --base main --head "$branch" --title "Fix the build" \
            --body "Written by a model. Its report: $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
