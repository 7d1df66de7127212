"""A small HTTP server on loopback, for standing in for other services."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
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

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                raw = self.rfile.read(int(self.headers.get("content-length", 0)))
                url = urlsplit(self.path)
                reply = outer.answer(
                    url.path, dict(parse_qsl(url.query)), json.loads(raw or "null"), self.headers
                )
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
                    self.wfile.write(body)

            do_GET = do_POST = respond

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
