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

javascript_runners() {
    local prefix="$LATCHWORK_CI_CACHE/js"
    [ -x "$prefix/node_modules/.bin/jest" ] && [ -x "$prefix/node_modules/.bin/vitest" ] && return
    npm install --prefix "$prefix" --no-audit --no-fund --loglevel=error jest@30 vitest@3 vite@7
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
    javascript_runners &&
    mcp_servers &&
    from_conda go go-nocgo &&
    from_conda actionlint actionlint &&
    from_conda llama-server 'llama.cpp=*=cpu*'
