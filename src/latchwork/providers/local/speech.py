"""Keeps the markup of tool calls out of a reply's streamed text."""

_OPENING = "<tool_call>"


class Speech:
    """The engine streams a call's opening tag as text, and only later says that it was a call."""

    def __init__(self) -> None:
        self.said = ""
        self.withheld = ""

    def add(self, fragment: str) -> str:
        """The part of the text so far that has now become safe to show."""
        text = self.withheld + fragment
        cut = text.find(_OPENING)
        if cut < 0:
            last = text.rfind("<")
            cut = last if last >= 0 and _OPENING.startswith(text[last:]) else len(text)
        self.said += text[:cut]
        self.withheld = text[cut:]
        return text[:cut]
