"""`--model local` alone: which model it is, what it says of its needs, and when it refuses."""

import importlib.util
import resource

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import AgentError, ExitReason
from latchwork.providers.factory import require_runnable
from latchwork.providers.local import resources
from latchwork.providers.presets import BEST_LOCAL_MODEL
from latchwork.providers.resolve import resolve_model

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mistralrs"), reason="needs the local extra")

SMALLER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(*, memory=64, disk=100, downloaded=False, quantised=False):
        monkeypatch.setattr(resources, "free_memory", lambda: memory)
        monkeypatch.setattr(resources, "free_disk", lambda: disk)
        monkeypatch.setattr(resources, "downloaded_weights", lambda _name: tmp_path if downloaded else None)
        monkeypatch.setattr(resources, "is_quantised", lambda _weights: quantised)

    return set_up


def refusal(name):
    try:
        require_runnable(resolve_model(ModelSettings(name=name), {}))
    except AgentError as error:
        return error
    return None


@pytest.mark.parametrize("name", ["local", "Local", "local/"])
def test_local_alone_is_the_best_measured_model(name):
    assert resolve_model(ModelSettings(name=name), {}).name == f"local/{BEST_LOCAL_MODEL}"


def test_with_no_key_and_no_model_the_error_offers_it():
    with pytest.raises(AgentError) as caught:
        resolve_model(ModelSettings(), {})

    assert any("--model local," in step for step in caught.value.next_steps)


def test_too_little_memory_is_refused_with_a_model_that_fits(machine):
    machine(memory=10)

    error = refusal("local")

    assert error.reason is ExitReason.CONFIG
    assert "10.0 GB is free" in error.cause
    assert error.next_steps[0].endswith(f"--model local/{SMALLER}")


def test_a_model_that_does_not_fit_either_is_not_offered(machine):
    machine(memory=2)

    assert not any(SMALLER in step for step in refusal("local").next_steps)


def test_too_little_disk_is_refused_only_before_the_download(machine):
    machine(disk=3)
    assert "of disk" in refusal("local").cause

    machine(disk=3, downloaded=True)
    assert refusal("local") is None


def test_kept_weights_need_less_memory(machine):
    machine(memory=10, downloaded=True, quantised=True)

    assert refusal("local") is None


def test_a_model_that_is_named_in_full_is_tried_on_any_machine(machine):
    machine(memory=1)

    assert refusal(f"local/{BEST_LOCAL_MODEL}") is None


def test_the_download_is_announced_only_while_it_is_ahead(machine):
    machine()
    assert "downloads 6.2 GB" in resources.describe_needs(BEST_LOCAL_MODEL)

    machine(downloaded=True, quantised=True)
    assert "download" not in resources.describe_needs(BEST_LOCAL_MODEL)


@pytest.mark.parametrize(
    ("groups", "limit_file"),
    [
        ("0::/jobs/one\n", "/sys/fs/cgroup/jobs/memory.max"),
        ("4:memory:/one\n0::/\n", "/sys/fs/cgroup/memory/one/memory.limit_in_bytes"),
    ],
)
def test_a_container_s_limit_counts_as_the_free_memory(monkeypatch, groups, limit_file):
    files = {"/proc/self/cgroup": groups, limit_file: "300000000\n", "/sys/fs/cgroup/memory.max": "max\n"}
    monkeypatch.setattr(resources, "_read", lambda path: files.get(str(path), ""))

    assert resources.free_memory() == 0.3


def test_the_user_s_limit_counts_as_the_free_memory(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _kind: (200_000_000, resource.RLIM_INFINITY))

    assert resources.free_memory() == 0.2
