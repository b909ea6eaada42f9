"""A loopback proxy before the S3 server, which can spoil any request."""

import contextlib
import http.client
import http.server
import socket
import threading
from dataclasses import dataclass, field


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut: bool = False  # the connection breaks halfway through the body


def refusal(status, code, message="", **headers):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, body.encode(), headers)


class Request(http.server.BaseHTTPRequestHandler):
    """What a rule receives: `command`, `path`, `headers`, `body` and `forward`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)
        with contextlib.closing(upstream):
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, self.body, headers)
            reply = upstream.getresponse()
            kept = {k: v for k, v in reply.getheaders() if k != "Transfer-Encoding"}
            return Reply(reply.status, reply.read(), kept)

    def answer(self):
        size = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(size)
        reply = self.server.rule(self) if len(self.body) == size else None
        self.close_connection = reply is None or reply.cut
        if reply is None:
            return
        self.send_response_only(reply.status)
        length = {"Content-Length": len(reply.body)}
        headers = length | reply.headers if self.command == "HEAD" else reply.headers | length
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: len(reply.body) // 2] if reply.cut else reply.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()


class Proxy(http.server.ThreadingHTTPServer):
    """`rule(request)` returns a Reply, or None to drop the connection."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, upstream_port, tls=None):
        super().__init__(("127.0.0.1", 0), Request)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.upstream_port = upstream_port
        self.rule = Request.forward
        self.endpoint = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
