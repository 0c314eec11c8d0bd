# shellcheck shell=bash
# Installs whichever of the programs that the full test suite needs are missing, and puts them on PATH.
# Source it: `. .ci/tools.sh`. Debian's packages need root; the rest needs micromamba, npm and Python.

export LATCHWORK_CI_CACHE="${LATCHWORK_CI_CACHE:-$HOME/.cache/latchwork-ci}"
export PATH="$LATCHWORK_CI_CACHE/bin:$LATCHWORK_CI_CACHE/js/node_modules/.bin:$PATH"

# from_debian PROGRAM PACKAGE
from_debian() {
    command -v "$1" >/dev/null && return
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2"
}

# from_conda PROGRAM SPEC. Only the program is linked, so that the rest of its prefix shadows nothing.
from_conda() {
    command -v "$1" >/dev/null && return
    local prefix="$LATCHWORK_CI_CACHE/conda/$1"
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "$2" &&
        ln -sf "$prefix/bin/$1" "$LATCHWORK_CI_CACHE/bin/$1"
}

# from_npm FOLDER PACKAGE... The list is kept in the folder, so that a change to it installs again.
from_npm() {
    local prefix="$LATCHWORK_CI_CACHE/$1"
    shift
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$*" ] && return
    mkdir -p "$prefix" &&
        npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund --loglevel=error "$@" &&
        echo "$*" >"$prefix/installed"
}

# from_pypi FOLDER REQUIREMENT...
from_pypi() {
    local prefix="$LATCHWORK_CI_CACHE/$1"
    shift
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$*" ] && return
    python3 -m venv --clear "$prefix" &&
        "$prefix/bin/pip" install --quiet --disable-pip-version-check "$@" &&
        echo "$*" >"$prefix/installed"
}

# The tests marked `versions` try each of these, beside the runners that are on PATH.
other_runner_versions() {
    from_npm versions/js-old jest@29 vitest@3 vite@6 mocha@10 &&
        from_npm versions/js-new vitest@4 &&
        from_npm versions/js-next vitest@5 mocha@12 &&
        from_pypi versions/py-old 'pytest==8.*' 'django==4.2.*'
}

# The tests marked `tools` run these in the sandbox. They are on PATH for those tests alone.
package_managers() {
    local folder="$LATCHWORK_CI_CACHE/managers"
    from_pypi managers/py uv poetry hatch pipenv tox &&
        from_npm managers/js pnpm@10 yarn@1 &&
        from_npm managers/yarn4 @yarnpkg/cli-dist@4 &&
        mkdir -p "$folder/bin" &&
        ln -sf "$folder"/py/bin/{uv,uvx,poetry,hatch,pipenv,tox} "$folder/bin/" &&
        ln -sf "$folder"/js/node_modules/.bin/{pnpm,yarn} "$folder/bin/" &&
        ln -sf "$folder/yarn4/node_modules/.bin/yarn" "$folder/bin/yarn4"
}

# A real gateway for the tests marked `tools`. With pip, its many dependencies would take minutes.
litellm_proxy() {
    local prefix="$LATCHWORK_CI_CACHE/litellm" requirement='litellm[proxy]==1.108.22'
    [ "$(cat "$prefix/installed" 2>/dev/null)" = "$requirement" ] || {
        python3 -m venv --clear --without-pip "$prefix" &&
            "$LATCHWORK_CI_CACHE/managers/bin/uv" pip install --quiet --python "$prefix" "$requirement" &&
            echo "$requirement" >"$prefix/installed"
    } || return
    ln -sf "$prefix/bin/litellm" "$LATCHWORK_CI_CACHE/managers/bin/"
}

# Harbor for the tests marked `tools`, on the oldest Python that it supports. They bring latchwork itself.
harbor_host() {
    local prefix="$LATCHWORK_CI_CACHE/harbor" project
    project="$(dirname "${BASH_SOURCE[0]}")/../pyproject.toml"
    [ -x "$prefix/bin/python3.12" ] ||
        micromamba create -q -y -p "$prefix" -c conda-forge python=3.12 pip || return
    "$LATCHWORK_CI_CACHE/managers/bin/uv" pip install --quiet --compile-bytecode \
        --python "$prefix/bin/python3.12" --requirements "$project" --extra harbor &&
        ln -sf "$prefix/bin/harbor" "$LATCHWORK_CI_CACHE/managers/bin/"
}

# The reference MCP servers, each in a prefix of its own, so that it shares no library with us.
mcp_servers() {
    local js="$LATCHWORK_CI_CACHE/mcp-js" py="$LATCHWORK_CI_CACHE/mcp-py"
    [ -x "$js/node_modules/.bin/mcp-server-everything" ] || {
        mkdir -p "$js" && npm install --prefix "$js" --no-audit --no-fund --loglevel=error \
            @modelcontextprotocol/server-everything@2026.8.31
    } || return
    [ -x "$py/bin/mcp-server-time" ] || {
        python3 -m venv --clear "$py" &&
            "$py/bin/pip" install --quiet --disable-pip-version-check mcp-server-time
    } || return
    ln -sf "$js/node_modules/.bin/mcp-server-everything" "$py/bin/mcp-server-time" "$LATCHWORK_CI_CACHE/bin/"
}

mkdir -p "$LATCHWORK_CI_CACHE/bin" "$LATCHWORK_CI_CACHE/js" &&
    from_debian rg ripgrep &&
    from_debian bwrap bubblewrap &&
    from_debian shellcheck shellcheck &&
    from_debian make make &&
    from_debian cargo cargo &&
    from_debian node nodejs &&
    from_debian npm npm &&
    from_debian cmake cmake &&
    from_npm js jest@30 vitest@3 vite@7 mocha@11 &&
    other_runner_versions &&
    package_managers &&
    litellm_proxy &&
    harbor_host &&
    mcp_servers &&
    from_conda go go-nocgo &&
    from_conda actionlint actionlint &&
    from_conda llama-server 'llama.cpp=*=cpu*'
