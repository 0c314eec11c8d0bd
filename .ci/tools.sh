# shellcheck shell=bash
# Installs whichever of the programs that the full test suite needs are missing, and puts them on PATH.
# Source it: `. .ci/tools.sh`. Debian's packages need root; the rest needs micromamba and npm.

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

mkdir -p "$LATCHWORK_CI_CACHE/bin" "$LATCHWORK_CI_CACHE/js" &&
    from_debian rg ripgrep &&
    from_debian bwrap bubblewrap &&
    from_debian shellcheck shellcheck &&
    from_debian make make &&
    from_debian cargo cargo &&
    from_debian node nodejs &&
    from_debian npm npm &&
    javascript_runners &&
    from_conda go go-nocgo &&
    from_conda actionlint actionlint &&
    from_conda llama-server 'llama.cpp=*=cpu*'
