import shutil

import pytest


def needs(*programs):
    """Mark a test as needing other programs on PATH."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")
