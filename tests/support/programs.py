import pytest

# Begins the reason for a skip that nothing installable would mend, which CI therefore allows.
OF_THE_KERNEL = "this kernel lacks"
# A test that needs one of these is slow, and runs only under `-m toolchains`.
TOOLCHAINS = {"cargo", "ctest", "go", "jest", "mocha", "vitest"}


def needs(*programs):
    """Mark a test as needing other programs on PATH."""
    return pytest.mark.needs.with_args(*programs)
