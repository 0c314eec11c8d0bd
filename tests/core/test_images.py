from base64 import b64decode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latchwork.agent.tokens import FEWEST_BYTES_PER_TOKEN, tokens_in
from latchwork.core.images import as_image, dimensions
from latchwork.core.messages import Image, ToolResult, UserMessage
from latchwork.session.conversation import stub
from tests.support.pictures import picture, png

# Three pixels by two. WebP has a lossy, a lossless and an extended form.
SAMPLES = [
    ("image/png", png()),
    (
        "image/jpeg",
        b64decode(
            "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIs"
            "IxwcKDcpLDAxNDQ0Hyc5PTgyPC4zNDL/wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAACP/EABQQAQAA"
            "AAAAAAAAAAAAAAAAAAD/2gAIAQEAAD8AP7//2Q=="
        ),
    ),
    ("image/gif", b64decode("R0lGODdhAwACAIAAAAAAAAAAACwAAAAAAwACAAAIBgABCBwYEAA7")),
    ("image/webp", b64decode("UklGRiQAAABXRUJQVlA4IBgAAAAwAQCdASoDAAIAAUAmJaQAA3AA/v02aAA=")),
    ("image/webp", b64decode("UklGRhoAAABXRUJQVlA4TA4AAAAvAkAAAAcQEf0PRET/Aw==")),
    (
        "image/webp",
        b64decode(
            "UklGRkYAAABXRUJQVlA4WAoAAAAQAAAAAgAAAQAAQUxQSAcAAAAAAAAAAAAAAFZQOCAYAAAAMAEAnQEqAwACAAFA"
            "JiWkAANwAP79NmgA"
        ),
    ),
]


@pytest.mark.parametrize(("kind", "data"), SAMPLES, ids=[kind for kind, _ in SAMPLES])
def test_each_kind_is_recognised_whole_and_refused_when_cut(kind, data):
    image = as_image(data)
    assert (image.media_type, b64decode(image.data), dimensions(data)) == (kind, data, (3, 2))
    with pytest.raises(ValueError, match="damaged"):
        as_image(data[:-9])


def test_text_that_begins_like_a_gif_is_not_one():
    assert as_image(b"GIF89a is a format.") is None


@given(st.sampled_from(SAMPLES), st.integers(0, 200), st.binary())
def test_a_damaged_file_has_a_size_or_none(sample, length, tail):
    size = dimensions(sample[1][:length] + tail)
    assert size is None or (len(size) == 2 and min(size) > 0)


@pytest.mark.parametrize(
    ("image", "least"),
    [(picture(), 1120), (picture(1920, 1080), 1920 * 1080 // 750), (Image("image/png", "?a"), 10_000)],
)
def test_the_caps_count_an_image_on_the_high_side(image, least):
    assert least < tokens_in([UserMessage("", (image,))], FEWEST_BYTES_PER_TOKEN) < 11_000


def test_a_stub_drops_an_image_unless_there_is_room_for_it():
    result = ToolResult("c", "read_file", "[a.png]", images=(picture(),))
    assert stub(result, 20_000) is result
    for keep in (0, 1000):
        assert stub(result, keep) == ToolResult("c", "read_file", "[a.png]\n[image dropped to save room]")
