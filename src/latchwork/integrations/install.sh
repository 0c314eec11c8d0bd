#!/bin/sh
# Installs the wheel $1 into ./venv. It writes only in the current folder, to leave the task as it was.
set -eu
export UV_NO_CACHE=1 UV_PYTHON_INSTALL_DIR="$PWD/python"

if command -v uv >/dev/null; then
    uv=uv
elif python3 -m pip install --quiet --no-cache-dir --only-binary :all: --target "$PWD/uv" uv; then
    uv=$PWD/uv/bin/uv
else
    curl --fail --silent --show-error --location --output get-uv.sh https://astral.sh/uv/install.sh
    UV_UNMANAGED_INSTALL="$PWD/uv" sh get-uv.sh
    uv=$PWD/uv/uv
fi

# If the image has no such Python, uv downloads one.
rm -rf venv
"$uv" venv --quiet --no-project --python '>=3.11' venv
"$uv" pip install --quiet --python venv/bin/python "$1"
venv/bin/latchwork --version
