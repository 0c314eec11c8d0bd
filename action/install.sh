#!/usr/bin/env bash
# Installs the action's own copy of latchwork into a venv that is on nobody's PATH.
set -euo pipefail

folder="$(mktemp -d "$RUNNER_TEMP/latchwork-XXXXXXXX")"
python="$folder/venv/bin/python"

# The builds of setup-python find libpython by themselves only where GitHub's own runners keep them.
library=""
if ! "$LATCHWORK_PYTHON" -I -c "" 2>/dev/null; then
    library="$(dirname "$(dirname "$LATCHWORK_PYTHON")")/lib"
    export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$library"
fi

# -I keeps the job's PYTHONPATH, and modules in its checkout, out of our Python.
"$LATCHWORK_PYTHON" -I -m venv "$folder/venv"

# This job holds a key, so only the locked wheels are installed, and none of them runs code to be built.
pip=("$python" -I -m pip install --quiet --disable-pip-version-check)
"${pip[@]}" --require-hashes --only-binary :all: --requirement "$GITHUB_ACTION_PATH/action/requirements.txt"
"${pip[@]}" --no-deps --no-build-isolation --no-index "$GITHUB_ACTION_PATH"

if [ -n "$library" ]; then
    # The later steps get the library's folder from this script, so the job's other steps are not affected.
    ln -sf "$(realpath "$python")" "${python}3"
    rm "$python"
    # shellcheck disable=SC2016 # The new script expands these.
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}"%q exec %q "$@"\n' \
        "$library" "${python}3" >"$python"
    chmod +x "$python"
fi
echo "folder=$folder" >>"$GITHUB_OUTPUT"
