"""Images that a model will not take: the user's end the run, while a tool's are left out."""

from collections.abc import Container, Mapping
from dataclasses import replace

from latchwork.errors import SESSION, Ending
from latchwork.messages import Message, Request, ToolResult, UserMessage
from latchwork.providers.base import ProviderError

_NOTE = "[You cannot be shown this image. Go on without it.]"


def has_attached_images(request: Request) -> bool:
    return any(isinstance(message, UserMessage) and message.images for message in request.messages)


def results_with_images(request: Request) -> set[ToolResult]:
    return {message for message in request.messages if isinstance(message, ToolResult) and message.images}


def without_images(request: Request, results: Container[ToolResult]) -> Request:
    def blinded(message: Message) -> Message:
        if isinstance(message, ToolResult) and message.images and message in results:
            return replace(message, text=f"{message.text}\n{_NOTE}".lstrip(), images=())
        return message

    return replace(request, messages=tuple(map(blinded, request.messages)))


def attachment_refused(model: str, why: str, meta: Mapping[str, object], lost: bool = False) -> ProviderError:
    steps = [
        f"use a model that takes images: agent resume {SESSION} --model PROVIDER/NAME",
        "or start again without the image",
    ]
    cause = f"{model} does not take the attached image: {why}"
    return ProviderError(Ending.REQUEST_REJECTED, cause, steps, meta, lost=lost)
