"""A model server on loopback that speaks all three wires and answers from a script.

    with ScriptedServer([call("read_file", path="a.py"), finish()]) as server:
        ...  # point a client at server.url

A script is a list of steps, or a function from a request to a step. A list may hold such functions.
"""

import contextlib
import itertools
import socket
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler

from tests.support import server_steps as steps
from tests.support.server_requests import WIRES, Received
from tests.support.server_rules import objection
from tests.support.server_steps import (
    call,
    calls,
    cut,
    finish,
    forever,
    held,
    http_error,
    raw,
    raw_call,
    say,
    silent,
)
from tests.support.server_streams import Fragment, completion, events

__all__ = [
    "Received",
    "ScriptedServer",
    "call",
    "calls",
    "cut",
    "finish",
    "forever",
    "held",
    "http_error",
    "raw",
    "raw_call",
    "say",
    "silent",
]


class ScriptedServer:
    def __init__(self, script, *, split=True, tls=None, unstreamed=False):
        """`split` breaks streams at awkward bytes; `tls` is a server-side SSLContext.

        `unstreamed` also answers Chat requests that ask for no stream, which latchwork never sends.
        """
        self.requests = []
        self.rejections = []
        self.connections = 0
        self.split = split
        self.unstreamed = unstreamed
        self.stopping = threading.Event()
        self._tls = tls
        self._script = deque(script if isinstance(script, list | tuple) else [forever(script)])
        self._changed = threading.Condition()
        self._open = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        socket.create_connection(("127.0.0.1", self.port)).close()  # wakes accept() on every system
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def wait_for_requests(self, count, timeout=60):
        with self._changed:
            if not self._changed.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"{len(self.requests)} of {count} requests arrived")

    def take_step(self, request):
        """Record a request. Returns its number, and the step or function that answers it."""
        problem = objection(request, self.unstreamed)
        with self._changed:
            self.requests.append(request)
            self._changed.notify_all()
            if problem or not self._script:
                return len(self.requests), self.reject(problem or "the script has run out")
            step = self._script[0]
            return len(self.requests), step.step if isinstance(
                step, steps.Forever
            ) else self._script.popleft()

    def reject(self, problem):
        self.rejections.append(problem)
        error = {"type": "invalid_request_error", "message": problem}
        return http_error(400, {"type": "error", "error": error})

    def _accept(self):
        while True:
            connection, address = self._listener.accept()
            if self.stopping.is_set():
                connection.close()
                return
            self.connections += 1
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _serve(self, connection, address):
        with contextlib.suppress(OSError):  # the client may leave at any moment
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            self._open.add(connection)
            _Handler(connection, address, self)
        self._open.discard(connection)
        connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send_whole(http_error(404))

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        path = self.path.partition("?")[0]
        wire = next((wire for ending, wire in WIRES.items() if path.endswith(ending)), None)
        if wire is None:
            self._send_whole(http_error(404))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(wire, self.path, headers, body)
        number, step = self.server.take_step(request)
        self._play(self._resolve(step, request), request, number)

    def _resolve(self, step, request):
        while callable(step) or isinstance(step, steps.Held):
            if isinstance(step, steps.Held):
                self._wait_for(step.until)
                step = step.step
                continue
            try:
                step = step(request)
            except Exception as error:
                step = self.server.reject(f"the script raised {error!r}")
        return step

    def _wait_for(self, event):
        while not event.wait(0.05):
            if self.server.stopping.is_set():
                raise ConnectionAbortedError

    def _play(self, step, request, number):
        match step:
            case steps.Whole():
                self._send_whole(step)
            case steps.Answer() if not request.body.get("stream"):
                self._send_whole(raw(completion(step, request, number), "application/json"))
            case steps.Cut() if not request.body.get("stream"):
                body = completion(step.answer, request, number)
                self._send_whole(raw(body[: len(body) // 2], "application/json"))
            case steps.Answer():
                self._start_stream()
                self._send_chunks(b"".join(events(step, request, number)), end=True)
            case steps.Cut():
                self._start_stream()
                self._send_chunks(_cut_short(events(step.answer, request, number)), end=step.cleanly)
                self.close_connection = True
            case steps.Silent():
                self._stay_silent(step, events(say("Let me see"), request, number))
            case _:
                self._send_whole(self.server.reject(f"not a step: {step!r}"))

    def _stay_silent(self, step, stream):
        if step.after_first_chunk or step.pings:
            self._start_stream()
        if step.after_first_chunk:
            first = next(index for index, event in enumerate(stream) if isinstance(event, Fragment))
            self._send_chunks(b"".join(stream[: first + 1]))
        while not self.server.stopping.wait(0.01 if step.pings else None):
            self._send_chunks(b': keep-alive\n\nevent: ping\ndata: {"type": "ping"}\n\n')
        self.close_connection = True

    def _send_whole(self, step):
        self._send_head(step.status, {**step.headers, "content-length": str(len(step.body))})
        self.wfile.write(step.body)

    def _start_stream(self):
        self._send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})

    def _send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_chunks(self, data, end=False):
        pieces = _awkward_pieces(data) if self.server.split else [data]
        chunks = [b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces if piece]
        self.wfile.write(b"".join(chunks) + (b"0\r\n\r\n" if end else b""))


def _cut_short(stream):
    last = max((index for index, event in enumerate(stream) if isinstance(event, Fragment)), default=0)
    return b"".join(stream[:last]) + stream[last][: len(stream[last]) // 2]


def _awkward_pieces(data):
    """Split inside a field's name, an event's blank line and a multi-byte character, and here and there."""
    inside_character = next((index for index, byte in enumerate(data[:4096]) if 0x80 <= byte < 0xC0), 0)
    places = {0, 3, data.find(b"\n\n") + 1, inside_character, len(data) - 1, len(data)}
    places.update(range(0, len(data), len(data) // 5 + 1))
    return [data[start:end] for start, end in itertools.pairwise(sorted(places))]
