# When the workflow named CI fails on main, have the build mended and open a pull request.
#
# Copy it to .github/workflows/, replace OWNER/latchwork@REF and MODEL, and add the secret ANTHROPIC_API_KEY.
# The repository's settings must let Actions create pull requests. One that is opened with the job's own
# token does not start your CI by itself; use a GitHub App's token in `propose` if it should.
name: Mend a red build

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
          prompt: The build is red, and its log is attached. Find the cause and mend it.
          model: anthropic/MODEL
          api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          args: |
            --attach ${{ runner.temp }}/failed.log
            --verify pytest -q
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
          ref: ${{ github.event.workflow_run.head_sha }}
      - uses: actions/download-artifact@v7
        with:
          name: ${{ needs.mend.outputs.artifact }}
          path: ${{ runner.temp }}/export
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          branch="mend/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          git switch --create "$branch"
          git apply --index "$RUNNER_TEMP/export/changes.patch"
          git -c user.name=latchwork -c user.email=latchwork@example.invalid commit -m "Mend the build"
          git push origin "$branch"
          gh pr create --base main --head "$branch" --title "Mend the build" \
            --body "Written by a model. Its report: $GITHUB_SERVER_URL/$GITHUB_REPOSITORY/actions/runs/$GITHUB_RUN_ID"
