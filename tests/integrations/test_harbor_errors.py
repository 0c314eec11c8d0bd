from latchwork.core.errors import ExitReason
from latchwork.integrations.harbor_errors import ERROR_NAMES, error_name


def test_every_ending_is_mapped():
    assert set(ERROR_NAMES) == set(ExitReason)


def test_only_success_and_the_agents_own_failures_are_no_error():
    assert [code for code in range(256) if not error_name(code)] == [0, *range(20, 28), *range(30, 35)]
