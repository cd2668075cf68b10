"""A server to which functions report each call before they answer it. So its record owes nothing to the store."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.http import http_url


@dataclass
class Call:
    # The id of the job or the run.
    work: str
    # `job`, or the name of the run's state.
    step: str
    # When the function began, as `time.time` gives it. All nodes share one clock.
    began: float
    # The results of the run's earlier steps, as the call got them, and the random text that is its own.
    given: dict[str, str]
    result: str
    # The addresses of the router and of the function's pod.
    addresses: list[str]


class CallLog(ThreadingHTTPServer):
    """As a context, it listens at `url` for a POST of each Call, as JSON."""

    request_queue_size = 256

    def __init__(self, host: str) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), _Handler)
        self.url = http_url(host, self.server_port)
        self.calls: list[Call] = []
        self._held: dict[str, threading.Event] = {}

    def add(self, call: Call) -> None:
        self.calls.append(call)
        if released := self._held.get(call.step):
            released.wait()

    def work_at(self, step: str) -> set[str]:
        """The ids of the jobs or runs for which that step has been called."""
        return {call.work for call in self.calls if call.step == step}

    @contextmanager
    def holding(self, step: str) -> Iterator[None]:
        """The calls of that step do not end meanwhile."""
        released = self._held[step] = threading.Event()
        try:
            yield
        finally:
            released.set()

    def __enter__(self) -> "CallLog":
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: CallLog

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def do_POST(self) -> None:
        self.server.add(Call(**json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response_only(204)
        self.end_headers()
