import gc
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import OF_THE_KERNEL, TOOLCHAINS

# A worker holds thousands of tests, and at the usual rate spends much of its time going through them.
gc.set_threshold(50_000)

CI_ONLY = ("model", "toolchains", "tools", "versions")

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


def mark_by_needs(item):
    programs = {program for mark in item.iter_markers("needs") for program in mark.args}
    if missing := sorted(program for program in programs if not shutil.which(program)):
        item.add_marker(pytest.mark.skip(reason=f"not installed: {', '.join(missing)}"))
    if programs & TOOLCHAINS and not any(map(item.get_closest_marker, CI_ONLY)):
        item.add_marker("toolchains")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        mark_by_needs(item)
    for marker in CI_ONLY:
        if marker not in config.getoption("markexpr"):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("LATCHWORK_NO_SKIPS") and OF_THE_KERNEL not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"skipped where everything should be installed: {report.longrepr}"
    return report
