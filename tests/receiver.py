"""A local stand-in for whatever receives alerts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG = "hang"


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = receiver.answers.pop(0) if receiver.answers else receiver.judge(self.path, json.loads(body))
        receiver.attempts.append(Received(self.path, dict(self.headers), body, status))
        if status == HANG:
            receiver.closing.wait()
            return
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "120")
        self.end_headers()
        self.wfile.write(self.path.encode() + body)  # a receiver that echoes our secrets back

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Gives the statuses in `answers` first, then whatever `judge` says."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers, self.attempts, self.closing = [], [], threading.Event()
        self.judge = lambda path, payload: 200
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def taken(self):
        return [attempt for attempt in self.attempts if attempt.status in (200, 202)]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
