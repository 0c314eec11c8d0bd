name: latchwork
description: Run one coding job. The step passes only if the job is done and its check, if any, is green.

inputs:
  prompt:
    description: What to do.
  prompt-file:
    description: A file that holds the prompt, in place of `prompt`.
  verify:
    description: The shell command that must pass. By default it is detected.
  model:
    description: PROVIDER/NAME.
  api-key:
    description: The key of that model's provider. Take it from a secret.
  args:
    description: More flags of `agent run`, one a line, each followed by its value without quotes.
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
  session:
    description: The session's id. Empty if none was started.
    value: ${{ steps.publish.outputs.session }}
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

    - id: run
      shell: bash
      env:
        LATCHWORK_FOLDER: ${{ steps.install.outputs.folder }}
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_PROMPT_FILE: ${{ inputs.prompt-file }}
        INPUT_VERIFY: ${{ inputs.verify }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_API_KEY: ${{ inputs.api-key }}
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

    - if: always() && steps.publish.outputs.export-dir != '' && inputs.upload-artifact != 'false'
      uses: actions/upload-artifact@v7
      with:
        name: ${{ steps.publish.outputs.artifact-name }}
        path: ${{ steps.publish.outputs.export-dir }}
