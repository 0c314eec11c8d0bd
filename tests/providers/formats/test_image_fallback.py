import pytest

from latchwork.core.errors import ExitReason
from latchwork.core.messages import Reply, Request, ToolCall, ToolResult, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.providers.local.model import LocalModel
from tests.support.pictures import picture
from tests.support.server import forever, http_error, say
from tests.support.server_clients import connect, each_wire, stream

pytestmark = pytest.mark.anyio

ATTACHED = UserMessage("Look.", (picture(),))
READ = (
    Reply("", (ToolCall("c1", "read_file", "{}"), ToolCall("c2", "read_file", "{}"))),
    ToolResult("c1", "read_file", "[a.png]", images=(picture(4, 4),)),
    ToolResult("c2", "read_file", "text"),
)
REFUSALS = [
    (500, "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj"),
    (500, "this model is missing data required for image input"),
    (400, "Invalid content type. image_url is only supported by certain models."),
    (400, "m is not a multimodal model"),
    (400, "messages[1].content must be a string"),
    (404, "No endpoints found that support image input"),
]


def refusal(status, message):
    return http_error(status, {"error": {"message": message}})


@each_wire
async def test_images_keep_their_order_and_part_no_call_from_its_result(provider):
    async with connect(provider, say("ok")) as client:
        await client.send(ATTACHED, *READ, UserMessage("A reminder."))
    [request] = client.server.requests
    assert (request.images, request.results) == ([picture(), picture(4, 4)], ["[a.png]", "text"])
    assert request.last.endswith("A reminder.")


@pytest.mark.parametrize(("status", "message"), REFUSALS)
async def test_a_refused_attachment_is_named_and_not_worth_retrying(status, message):
    async with connect("openai-compatible", forever(refusal(status, message))) as client:
        error = await client.failure(ATTACHED, *READ)
    assert (error.reason, error.retryable) == (ExitReason.REQUEST_REJECTED, False)
    assert "does not take the attached image" in error.cause
    assert message in error.cause


@pytest.mark.parametrize(("status", "message"), [(404, "no model m-vision"), (500, "bad container image")])
async def test_other_errors_are_not_blamed_on_an_attachment(status, message):
    async with connect("openai-compatible", refusal(status, message), model="m-vision") as client:
        error = await client.failure(ATTACHED)
    assert "attached" not in error.cause
    assert error.retryable == (status == 500)


@each_wire
@pytest.mark.parametrize(("status", "message"), [REFUSALS[0], (400, "no reason")])
async def test_a_tools_refused_image_is_left_out_from_then_on(provider, status, message):
    async with connect(provider, refusal(status, message), say("a"), say("b")) as client:
        await client.send(ATTACHED, *READ)
        await client.send(ATTACHED, *READ)
    assert [len(request.images) for request in client.server.requests] == [2, 1, 1]
    assert "cannot be shown this image" in client.server.requests[-1].results[0]


async def test_a_refusal_that_may_have_been_billed_is_retried_by_the_caller():
    refused = stream({"error": {"message": "This model does not support images."}})
    async with connect("openai-compatible", refused, say("ok")) as client:
        error = await client.failure(*READ)
        assert (error.lost, error.retryable) == (True, True)
        await client.send(*READ)
    assert client.server.requests[-1].images == []


async def test_the_embedded_engine_refuses_an_attachment_before_loading(tmp_path):
    with pytest.raises(ProviderError, match="attached image: the embedded engine reads only text"):
        await LocalModel(str(tmp_path / "absent"), None, None).send(Request("", (ATTACHED,)), None)
