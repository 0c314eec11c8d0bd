name: latchwork
description: Run one coding job. The step passes only if the job is done and its check, if any, is green.

inputs:
  prompt:
    description: What to do.
  prompt-file:
    description: A file that holds the prompt, in place of `prompt`.
  verify:
    description: The shell command that must pass. By default it is detected.
  require:
    description: passed or proved. With weaker evidence than this, the step fails.
  model:
    description: PROVIDER/NAME.
  attempts:
    description: How many attempts that model may make, each from the same files.
  escalate:
    description: Stronger models, one a line. Each makes one more attempt if those before it failed.
  commit:
    description: true to commit completed work on the current branch. Nothing is pushed.
    default: "false"
  branch:
    description: A new branch to commit completed work to. Nothing is pushed.
  session-id:
    description: The id of the session, or of the first attempt. By default it is generated.
  resume:
    description: true to have a re-run of the job go on with the same session and money cap, or else fail.
    default: "false"
  api-key:
    description: The key of the provider of `model`. Take it from a secret.
  args:
    description: More flags of `agent run`, one a line, each followed by its value.
  workspace:
    description: The folder to work in.
    default: .
  upload-artifact:
    description: Whether to upload the session's export, which holds all that the model read.
    default: "true"
  artifact-name:
    description: The artifact's name. By default it is made from the session's id.
  python-version:
    description: The Python that latchwork itself runs on. The job's own stays as it is.
    default: "3.13"

outputs:
  status:
    description: completed, failed, incomplete, pending, cancelled or error.
    value: ${{ steps.publish.outputs.status }}
  code:
    description: The ending's AGENT_E_ code. Empty on success.
    value: ${{ steps.publish.outputs.code }}
  exit-code:
    description: The command's exit status.
    value: ${{ steps.publish.outputs.exit-code }}
  verified:
    description: true if the check was seen to pass, else false.
    value: ${{ steps.publish.outputs.verified }}
  evidence:
    description: What the check shows about the change. It is none, review, passed or proved.
    value: ${{ steps.publish.outputs.evidence }}
  evidence-reason:
    description: One sentence that says why. Give it to a script only through `env`.
    value: ${{ steps.publish.outputs.evidence-reason }}
  session:
    description: The id of the session whose work is in place. Empty if none was started.
    value: ${{ steps.publish.outputs.session }}
  commit:
    description: The commit that was made for `commit` or `branch`. Empty if none was.
    value: ${{ steps.publish.outputs.commit }}
  base-commit:
    description: The commit that the export's patches apply to. Empty if there is none.
    value: ${{ steps.publish.outputs.base-commit }}
  answer:
    description: The model's answer, cut to about 20,000 characters. Give it to a script only through `env`.
    value: ${{ steps.publish.outputs.answer }}
  iterations:
    description: The number of the model's replies.
    value: ${{ steps.publish.outputs.iterations }}
  tokens:
    description: The number of tokens used.
    value: ${{ steps.publish.outputs.tokens }}
  cost-usd:
    description: What the run cost. Empty if the price is not known.
    value: ${{ steps.publish.outputs.cost-usd }}
  changed:
    description: The number of changed files.
    value: ${{ steps.publish.outputs.changed }}
  changed-files:
    description: A JSON array of as many of their names as fit in 20,000 characters.
    value: ${{ steps.publish.outputs.changed-files }}
  export-dir:
    description: The folder with the whole result.json and, if a session was started, the rest of its export.
    value: ${{ steps.publish.outputs.export-dir }}
  artifact-name:
    description: The name under which that folder is uploaded.
    value: ${{ steps.publish.outputs.artifact-name }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - id: install
      shell: bash
      env:
        LATCHWORK_PYTHON: ${{ steps.python.outputs.python-path }}
      run: exec "$GITHUB_ACTION_PATH/action/install.sh"

    - id: name
      if: inputs.resume != 'false' && inputs.resume != ''
      shell: bash
      env:
        JOB_INDEX: ${{ strategy.job-index }}
        INPUT_SESSION_ID: ${{ inputs.session-id }}
      run: exec "$GITHUB_ACTION_PATH/action/name.sh"

    # An artifact is used because triggers such as workflow_run may not write to the cache.
    - id: download
      if: steps.name.outputs.previous != ''
      continue-on-error: true # the next step reports it
      uses: actions/download-artifact@v7
      with:
        name: ${{ steps.name.outputs.previous }}
        path: ${{ steps.install.outputs.folder }}/saved

    - id: run
      shell: bash
      env:
        LATCHWORK_FOLDER: ${{ steps.install.outputs.folder }}
        LATCHWORK_THIS: ${{ steps.name.outputs.this }}
        LATCHWORK_PREVIOUS: ${{ steps.name.outputs.previous }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_PROMPT_FILE: ${{ inputs.prompt-file }}
        INPUT_VERIFY: ${{ inputs.verify }}
        INPUT_REQUIRE: ${{ inputs.require }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_API_KEY: ${{ inputs.api-key }}
        INPUT_ATTEMPTS: ${{ inputs.attempts }}
        INPUT_ESCALATE: ${{ inputs.escalate }}
        INPUT_COMMIT: ${{ inputs.commit }}
        INPUT_BRANCH: ${{ inputs.branch }}
        INPUT_SESSION_ID: ${{ inputs.session-id }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_WORKSPACE: ${{ inputs.workspace }}
      run: exec "$GITHUB_ACTION_PATH/action/run.sh"

    - id: publish
      if: always() && steps.run.outcome != 'skipped'
      shell: bash
      env:
        LATCHWORK_FOLDER: ${{ steps.install.outputs.folder }}
        INPUT_ARTIFACT_NAME: ${{ inputs.artifact-name }}
        INPUT_API_KEY: ${{ inputs.api-key }} # so that the reports mask it
      run: exec "$LATCHWORK_FOLDER/venv/bin/python" -I "$GITHUB_ACTION_PATH/action/publish.py"

    - id: save
      if: always() && steps.publish.outputs.saved-dir != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.name.outputs.this }}
        path: ${{ steps.publish.outputs.saved-dir }}

    - if: always() && steps.publish.outputs.export-dir != '' && inputs.upload-artifact != 'false'
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.publish.outputs.artifact-name }}
        path: ${{ steps.publish.outputs.export-dir }}
