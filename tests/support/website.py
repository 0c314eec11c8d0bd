"""A web server on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.seen.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            if body is None:
                self.rfile.read()  # until the client leaves
            else:
                self.wfile.write(body)


def page(body, kind="text/html", **headers):
    """With a body of None, it never ends."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return 200, {"content-type": kind, **headers}, body.encode() if isinstance(body, str) else body


def redirect(location):
    return 302, {"location": location, "set-cookie": "visitor=1"}, b""


@contextlib.contextmanager
def website(pages, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False) as server:
        server.socket.bind(server.server_address)  # its own way looks up our name
        server.server_activate()
        server.pages, server.seen, server.port = pages, [], server.socket.getsockname()[1]
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
