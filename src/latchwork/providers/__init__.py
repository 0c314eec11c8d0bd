"""Talking to models."""

import sys

# Wherever click is installed, httpx loads its own command line, and click and pygments with it.
# This makes that import fail, which httpx expects and handles.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
