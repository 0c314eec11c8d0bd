"""A request as the engine takes it.

The engine passes only a role and a text of each message to the model's chat template. So past calls
are written out as text, and so are the tools themselves when the template has no place for them.
"""

import json
import re
from typing import Any

from latchwork.messages import Message, Reply, Request, ToolCall, ToolResult

_HOW_TO_CALL = """\
You have these tools:
<tools>{tools}</tools>

The arguments that each tool needs:
{needs}

Act by calling a tool. Write the call exactly like this, with no other text:
<tool_call>[{{"name": "tool_name", "arguments": {{"parameter": "value"}}}}]</tool_call>"""

# A model that was not trained on tool results repeats them, or its call, unless told what comes next.
_AFTER_SUCCESS = (
    "Do not repeat a call. If the task is done, answer in one plain sentence, without a call. "
    "Otherwise take the next step."
)
_AFTER_ERROR = "That did not work. Put it right with a different call."


class Conversation:
    def __init__(self, request: Request, template: str) -> None:
        self._request = request
        self._template_lists_tools = bool(re.search(r"\{[{%][^}]*\btools\b", template))
        # Other templates with a tool role insist on the ids of calls, which the engine drops.
        self._template_shows_results = "<tool_response>" in template

    def tools(self) -> list[dict[str, Any]]:
        return [{"type": "function", "function": vars(tool)} for tool in self._request.tools]

    def messages(self) -> list[dict[str, str]]:
        messages = [{"role": "system", "content": system}] if (system := self._system()) else []
        history = self._request.messages
        for index, message in enumerate(history):
            role, text = self._turn(message, history[index + 1] if index + 1 < len(history) else None)
            if role != "tool" and messages and messages[-1]["role"] == role:
                messages[-1]["content"] += f"\n\n{text}"  # many templates insist that roles alternate
            else:
                messages.append({"role": role, "content": text})
        return messages

    def _system(self) -> str:
        if self._template_lists_tools or not self._request.tools:
            return self._request.system
        # From the schemas alone, a small model gives one tool the arguments of the next.
        needs = "\n".join(
            f"{tool.name}: {json.dumps(dict.fromkeys(tool.parameters.get('required', ()), '...'))}"
            for tool in self._request.tools
        )
        how = _HOW_TO_CALL.format(tools=json.dumps(self.tools(), ensure_ascii=False), needs=needs)
        return f"{self._request.system}\n\n{how}".strip()

    def _turn(self, message: Message, following: Message | None) -> tuple[str, str]:
        if isinstance(message, Reply):
            return "assistant", message.text + self._calls(message.calls)
        if not isinstance(message, ToolResult):
            return "user", message.text
        if self._template_shows_results:
            return "tool", message.text
        text = f"Result of {message.name}:\n{message.text}"
        is_last_word = following is None or isinstance(following, Reply)
        advice = _AFTER_ERROR if message.is_error else _AFTER_SUCCESS
        return "user", f"{text}\n\n{advice}" if is_last_word else text

    def _calls(self, calls: tuple[ToolCall, ...]) -> str:
        written = [f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in calls]
        if self._template_lists_tools:
            return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in written)
        return f"<tool_call>[{', '.join(written)}]</tool_call>" if written else ""
