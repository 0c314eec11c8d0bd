"""Has the model summarise the older part of a conversation."""

from collections.abc import Sequence

from latchwork.agent.estimate import LIKELY_BYTES_PER_TOKEN
from latchwork.agent.sender import Sender
from latchwork.errors import Ending
from latchwork.messages import Message, Reply, Request, ToolResult, UserMessage
from latchwork.providers.base import ProviderError
from latchwork.wording import ends_of

_SYSTEM = "You write handover notes for a coding agent whose conversation has grown too long."
_ASK = (
    "Summarise this transcript in at most {words} words: what was done and learnt, which files were changed,"
    " what failed and why, and what is left. The task is kept separately. Reply with the summary alone."
)
_LONGEST_ENTRY = 2000
_MOST_TOKENS = 3000


async def summarise(
    sender: Sender, messages: Sequence[Message], input_tokens: int, summary_tokens: int
) -> str:
    """The request offers no tools. Empty if no summary can be had: the task itself is never at stake."""
    summary_tokens = min(summary_tokens, _MOST_TOKENS)
    transcript = "\n".join(map(_entry, messages))
    for share in (0.8, 0.3):
        shown = ends_of(transcript, int(input_tokens * share * LIKELY_BYTES_PER_TOKEN))
        text = f"<transcript>\n{shown}\n</transcript>\n\n{_ASK.format(words=max(20, summary_tokens // 2))}"
        try:
            reply = await sender.send(Request(_SYSTEM, (UserMessage(text),)))
        except ProviderError as error:
            if error.ending is not Ending.CONTEXT_OVERFLOW:
                raise
        else:
            text = "" if reply.stop == "refusal" else reply.text.strip()
            return ends_of(text, int(summary_tokens * LIKELY_BYTES_PER_TOKEN))
    return ""


def _entry(message: Message) -> str:
    if isinstance(message, Reply):
        calls = [f"{call.name}({ends_of(call.arguments, 400)})" for call in message.calls]
        return f"agent: {' '.join([ends_of(message.text, _LONGEST_ENTRY), *calls]).strip()}"
    if isinstance(message, ToolResult):
        return f"result: {ends_of(message.text, _LONGEST_ENTRY)}"
    return f"user: {message.text}"  # an earlier summary is one of these
