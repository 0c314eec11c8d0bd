import shutil

import pytest

# Begins the reason for a skip that nothing installable would mend, which CI therefore allows.
OF_THE_KERNEL = "this kernel lacks"


def needs(*programs):
    """Mark a test as needing other programs on PATH."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")
