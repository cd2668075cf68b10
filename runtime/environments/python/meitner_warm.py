"""Serves a throwaway function, so that a pod's first real request finds its modules imported and its caches filled."""

import gc
import socket
from pathlib import Path

from meitner_dispatch import WsgiServer
from meitner_flask import ViewApp
from meitner_forms import infer_form

REQUESTS = [
    b"GET /?a=1 HTTP/1.1\r\nHost: localhost\r\nX-Meitner-Params: a=1\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    b"Content-Type: application/json\r\nContent-Length: 2\r\n\r\n{}",
]


def warm(volume: Path) -> None:
    """It uses an app and a server of its own, so the real function finds no trace of it."""
    infer_form(warm)
    listener = socket.create_server(("127.0.0.1", 0))
    server = WsgiServer(listener, {})
    server.app = ViewApp(volume).serving(lambda request: [request.args.get("a"), request.get_json(silent=True)], True)
    with socket.create_connection(listener.getsockname()) as client:
        client.sendall(b"".join(REQUESTS))
        server.start()
        for _ in REQUESTS:
            server.run_next()
        while client.recv(4096):
            pass
    server.drain()
    # Most of what exists by now lives for good, and a collection that looked at it would delay a request.
    gc.freeze()
