"""The real command meets the end of llama-server's window. A script fills it, as the tiny model cannot."""

import pytest

from tests.support.command import WIRE_MODELS, Project
from tests.support.programs import needs
from tests.support.projects import shell
from tests.support.server import calls, say

pytestmark = [pytest.mark.model, needs("llama-server")]


def go_on_after(command, tmp_path, server_url, model):
    """What became of each request and compaction, up to the real model's first reply."""
    project = Project(tmp_path)
    script = [
        calls(shell(command), usage=None),
        calls(shell("echo ok"), usage=None),
        say("Done.", usage=None),
    ]
    project.run(script).ended()
    flags = ("-m", model, "--base-url", server_url, "--set", "model.max_output_tokens=24", "--jsonl")
    ran = project.resume("last", [], "What is the capital of France?", *flags, "--max-iterations", "1")

    assert ran.json["code"] in (None, "AGENT_E_MAX_ITERATIONS"), ran.stderr
    assert ran.json["iterations"] == 1
    assert not ran.json["usage"]["estimated"]
    return [
        event.get("outcome", event["type"])
        for event in ran.events
        if event["type"] in ("settle", "compaction")
    ]


@pytest.mark.parametrize("model", WIRE_MODELS)
def test_a_real_overflow_is_compacted_and_the_run_goes_on(tmp_path, server_url, model):
    # Each digit is a token, so this looks small enough to send, and is not.
    story = go_on_after("seq 1000 1400", tmp_path, server_url, model)
    assert story == ["released", "compaction", "settled"]


def test_the_window_is_learnt_from_the_server_before_anything_overflows(tmp_path, server_url):
    story = go_on_after("yes some plain words | head -500", tmp_path, server_url, "llamacpp/tiny")
    assert story == ["compaction", "settled"]
