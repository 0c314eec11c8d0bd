"""The module that pytest loads. It stands before the real plugin, whose failure to load would stop pytest."""

import contextlib
import os

# `python_site.py` put this module first in the variable. It is taken out again, because a pytest that the
# tests start may have another import path.
_first, _, _theirs = os.environ.get("PYTEST_PLUGINS", "").partition(",")
if _first == __name__:
    del os.environ["PYTEST_PLUGINS"]
    if _theirs:
        os.environ["PYTEST_PLUGINS"] = _theirs

with contextlib.suppress(Exception):
    from latchwork_pytest import pytest_configure  # noqa: F401
