import asyncio
import contextlib
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from latchwork.config.settings import ModelSettings
from latchwork.core.errors import ExitReason
from latchwork.core.messages import Request, ToolSpec, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.factory import open_model
from latchwork.providers.local.model import LocalModel
from latchwork.providers.resolve import resolve_model
from tests.models.support import QUESTION, TINY, Heard, engines, eventually

pytestmark = [pytest.mark.model, pytest.mark.anyio]

ESSAY = Request("", (UserMessage("Write a very long essay on the history of Rome."),))


def opened(name, window=None, limit=None):
    return contextlib.aclosing(LocalModel(str(name), window, limit))


async def ask_once(name):
    heard = Heard()
    async with opened(name) as model:
        reply = await model.send(QUESTION, heard)
    assert "Paris" in reply.text
    return [label.split()[0] for label, _, _ in heard.steps]


async def test_a_reply_streams_and_the_next_request_reuses_its_prompt(tiny_gguf, capfd):
    heard = Heard()
    async with opened(tiny_gguf) as model:
        reply = await model.send(QUESTION, heard)
        longer = replace(QUESTION, messages=(*QUESTION.messages, reply, UserMessage("And of Italy?")))
        second = await model.send(longer, Heard())
        assert await model.context_window() == 8192

    assert "Paris" in reply.text
    assert len(heard.fragments) > 1
    assert "".join(heard.fragments) == reply.text
    assert reply.usage.input_tokens > 0 < reply.usage.output_tokens
    assert second.usage.cache_read_tokens > 0
    assert capfd.readouterr() == ("", "")
    eventually(lambda: not engines(tiny_gguf))


async def test_a_hub_model_is_quantised_once_works_offline_and_survives_a_damaged_cache(
    tmp_path, monkeypatch
):
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "quantising" in await ask_once(TINY)

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert await ask_once(TINY) == ["loading"]

    next(tmp_path.rglob("*.uqff")).write_bytes(b"damaged")
    assert await ask_once(TINY) == ["loading", "quantising"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The tiny model, waiting for a template."""
    from huggingface_hub import snapshot_download

    (folder := tmp_path / "model").mkdir()
    for file in Path(snapshot_download(TINY, allow_patterns=["*.json", "model.safetensors"])).iterdir():
        (folder / file.name).symlink_to(file)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return folder


async def test_a_folder_s_own_template_is_handed_the_tools(folder):
    (folder / "chat_template.jinja").write_text("{{ raise_exception('offered ' ~ tools[0].function.name) }}")
    request = replace(QUESTION, tools=(ToolSpec("look_up", "Look it up.", {"type": "object"}),))

    for _weights in ("freshly quantised", "from the cache"):
        async with opened(folder) as model:
            with pytest.raises(ProviderError, match="offered look_up"):
                await model.send(request, Heard())


async def test_an_engine_that_locks_up_saving_its_weights_is_started_again_without_saving(folder):
    class Freezing(Heard):
        def progress(self, label, done=None, total=None):
            super().progress(label)
            if "first run only" in label:
                for pid in engines(folder):
                    os.kill(pid, signal.SIGSTOP)

    heard = Freezing()
    # Quantising is silent for longer than this, but busy.
    async with contextlib.aclosing(LocalModel(str(folder), None, None, idle_timeout=2)) as model:
        assert "Paris" in (await model.send(QUESTION, heard)).text
    assert [label.split()[0] for label, _, _ in heard.steps] == ["loading", "quantising"] * 2


async def test_the_effort_reaches_the_template(folder):
    said = "'thinks' if enable_thinking else 'does not think'"
    (folder / "chat_template.jinja").write_text("{{ raise_exception('it ' ~ (" + said + ")) }}")

    for effort, heard in [("none", "it does not think"), ("max", "it thinks")]:
        settings = ModelSettings(name=f"local/{folder}", effort=effort)
        async with contextlib.aclosing(open_model(resolve_model(settings, {}), settings)) as model:
            with pytest.raises(ProviderError, match=heard):
                await model.send(QUESTION, Heard())


async def test_the_lower_of_the_two_output_limits_cuts_the_reply(tiny_gguf):
    async with opened(tiny_gguf, limit=6) as model:
        by_setting = await model.send(replace(ESSAY, max_output_tokens=50), Heard())
        by_request = await model.send(replace(ESSAY, max_output_tokens=3), Heard())

    assert (by_setting.stop, by_setting.usage.output_tokens) == ("length", 6)
    assert (by_request.stop, by_request.usage.output_tokens) == ("length", 3)


@pytest.mark.parametrize(
    ("setting", "words", "window"),
    [(None, 9000, 8192), (None, 8180, 8192), (100, 200, 100)],
    ids=["far past", "past only with the template", "past the setting"],
)
async def test_an_overflow_names_the_window_and_keeps_the_model_loaded(tiny_gguf, setting, words, window):
    heard = Heard()
    async with opened(tiny_gguf, setting) as model:
        with pytest.raises(ProviderError) as caught:
            await model.send(Request("", (UserMessage(" word" * words),)), Heard())
        assert "Paris" in (await model.send(QUESTION, heard)).text

    assert (caught.value.reason, caught.value.meta) == (ExitReason.CONTEXT_OVERFLOW, {"window": window})
    assert heard.steps == []


async def test_cancelling_a_reply_ends_the_engine_and_the_next_request_starts_afresh(tiny_gguf):
    heard = Heard()
    async with opened(tiny_gguf) as model:
        sending = asyncio.create_task(model.send(ESSAY, heard))
        await asyncio.wait_for(heard.speaking.wait(), 120)
        assert engines(tiny_gguf)

        sending.cancel()

        with pytest.raises(asyncio.CancelledError):
            await sending
        eventually(lambda: not engines(tiny_gguf))
        assert "Paris" in (await model.send(QUESTION, Heard())).text
