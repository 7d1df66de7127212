"""A small HTTP server on loopback, for standing in for other services."""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Http:
    status: int = 200
    body: object = field(default_factory=lambda: {"error": {"message": "scripted"}})
    headers: dict = field(default_factory=dict)


class Loopback:
    """Subclasses give `answer(path, params, body, headers) -> Http`."""

    def __init__(self):
        outer = self
        self.hung_up = threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                raw = self.rfile.read(int(self.headers.get("content-length", 0)))
                url, outer.last_body = urlsplit(self.path), raw
                reply = outer.answer(
                    url.path, dict(parse_qsl(url.query)), json.loads(raw or "null"), self.headers
                )
                if isinstance(reply.body, Iterator):
                    self.stream(reply)
                    return
                body = (
                    reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
                )
                # The service may have given up waiting.
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    headers = {"Content-Type": "application/json", "Content-Length": len(body)}
                    for name, value in (headers | reply.headers).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(b"" if self.command == "HEAD" else body)

            def stream(self, reply):
                """Each piece as it comes. None among them breaks the connection off."""
                self.protocol_version = "HTTP/1.1"
                self.send_response(reply.status)
                headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
                for name, value in (headers | {"Connection": "close"} | reply.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                try:
                    for piece in chain(reply.body, [b""]):
                        if piece is None:
                            return
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                except ConnectionError:
                    outer.hung_up.set()

            do_GET = do_HEAD = do_POST = do_DELETE = respond

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 512

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
