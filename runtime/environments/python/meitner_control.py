"""Answers on the main thread until a function is loaded. Only then is it known which server can run it."""

import signal
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

from meitner_dispatch import exit_at_once
from meitner_forms import LOAD_PATHS, Loader, Server


def wait_for_function(listener: socket.socket, loader: Loader) -> Server:
    """Takes one request from each connection, and returns the server for the first function that loads."""

    class Handler(BaseHTTPRequestHandler):
        # A silent connection holds up the load for no longer than this.
        timeout = 10

        def do_GET(self) -> None:
            self.answer(*((200, "") if self.path == "/healthz" else (500, "no function is loaded")))

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
            self.answer(*(loader.load(self.path, body) if self.path in LOAD_PATHS else (500, "no function is loaded")))

        def answer(self, status: int, text: str) -> None:
            body = text.encode(errors="replace")
            self.send_response_only(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    # A container's first process ignores the signals that it does not handle.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, exit_at_once)
    while loader.server is None:
        connection, address = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        # A caller that hangs up, or does not speak HTTP, is no reason to stop.
        with connection, suppress(OSError, ValueError):
            Handler(connection, address, None)  # type: ignore[arg-type]
    return loader.server
