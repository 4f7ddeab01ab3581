"""An HTTP server on loopback that accepts every POST."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from support.loopback import serving


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: bytes


@contextmanager
def inbox(receive):
    """Yields its URL, and calls `receive` with each `Post`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            receive(Post(self.path, headers, self.rfile.read(int(headers["content-length"]))))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    with serving(Handler) as port:
        yield f"http://127.0.0.1:{port}"
