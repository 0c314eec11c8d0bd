import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import OF_THE_KERNEL

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def pytest_collection_modifyitems(config, items):
    if "model" not in config.getoption("markexpr"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("model")])
        items[:] = [item for item in items if not item.get_closest_marker("model")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("LATCHWORK_NO_SKIPS") and OF_THE_KERNEL not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped where everything should be installed: {report.longrepr}"
    return report
