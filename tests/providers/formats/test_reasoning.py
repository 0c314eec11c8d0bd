import pytest

from latchwork.core.messages import Reply
from latchwork.providers.formats.text_calls import separate_reasoning
from tests.support.server import say
from tests.support.server_clients import connect, each_wire


@pytest.mark.parametrize(
    "text",
    [
        "\n<think>Hm.</think>\n\nYes.",
        "<seed:think>Hm.</seed:think>Yes.",
        "[THINK]Hm.[/THINK]Yes.",
        "\u25c1think\u25b7Hm.\u25c1/think\u25b7Yes.",
        "Hm.</think>Yes.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>",
    ],
)
def test_each_vendors_reasoning_is_moved_out_of_the_answer(text):
    assert separate_reasoning(Reply(text)) == Reply("Yes.", reasoning="Hm.")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>It never ends", ""),
        ("<think>One.</think><thinking>Two.</thinking>Yes.", "Yes."),
        ("They ask about `<think>` and `</think>` tags.\n</think>\nYes.", "Yes."),
        ('A 3" nail.</think>\nYes.', "Yes."),
    ],
)
def test_no_part_of_unusual_reasoning_stays_in_the_answer(text, answer):
    assert separate_reasoning(Reply(text)).text == answer


@pytest.mark.parametrize(
    "text",
    [
        "It splits at `</think>`.",
        "It splits `a</think>b` in two.",
        "The tag </think> ends it.",
        '{"sample": "a</think>b"}',
        "Like this:\n```\n</think>\n```",
        'Use <reasoning kind="x">why</reasoning> there.',
    ],
)
def test_an_answer_that_mentions_the_tags_is_left_whole(text):
    assert separate_reasoning(Reply(text)) == Reply(text)


@pytest.mark.anyio
@each_wire
async def test_reasoning_in_the_text_is_separated_on_each_wire(provider):
    async with connect(provider, say("Hm.</think>Yes.")) as client:
        reply = await client.send()
    assert (reply.text, reply.reasoning) == ("Yes.", "Hm.")
