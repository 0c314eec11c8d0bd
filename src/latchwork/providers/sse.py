"""Server-sent events, from bytes that may be split anywhere."""

from latchwork.providers.limits import MAX_EVENT_BYTES, too_large


class EventParser:
    """Gives each event's data. Names are dropped: every protocol repeats them in the data."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False
        self._at_start = True

    def feed(self, chunk: bytes) -> list[str]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        # Unlike str, bytes break only at CR, LF and CRLF.
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if len(self._line) + len(self._data) > MAX_EVENT_BYTES:
                raise too_large(f"one streamed event is over {MAX_EVENT_BYTES >> 20} MiB")
            if piece.endswith((b"\n", b"\r")) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> str | None:
        line = self._line.rstrip(b"\r\n")
        self._line.clear()
        if self._at_start:
            line = line.removeprefix(b"\xef\xbb\xbf")
            self._at_start = False
        if not line:
            event = self._data[:-1].decode(errors="replace")
            self._data.clear()
            return event
        name, _, value = line.partition(b":")
        # llama-server has sent its errors in a field of their own.
        if name == b"error":
            self._data += b'{"error":' + value + b"}\n"
        elif name == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        return None
