"""Runs waitress so that a function sees one thread until its requests overlap, and drains on a signal.

Fission's server has one thread, and code written for it relies on that: it keeps an SQLite connection from
its import, or sets a signal handler. So requests run on the main thread whenever that is free.
"""

import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any
from wsgiref.util import is_hop_by_hop

from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server

from meitner_background import wait_until
from meitner_request import IS_WHOLE, PARAMS, WAIT_UNTIL, Environ, WsgiApp, is_rewritten, path_params, scheme, send_text

MAX_OVERLAPPING_REQUESTS = 512


class WsgiServer:
    """Serves `app`, less the POSTs to the paths of `loaders`, which take a path and a body and return an answer."""

    def __init__(
        self, app: WsgiApp, listener: socket.socket, loaders: Mapping[str, Callable[[str, bytes], tuple[int, str]]]
    ) -> None:
        self.app = app
        self._loaders = loaders
        self._main_is_free = threading.Lock()
        self._main_is_held = False
        self._main_tasks: SimpleQueue[HTTPChannel | None] = SimpleQueue()
        self._overflow = ThreadPoolExecutor(MAX_OVERLAPPING_REQUESTS)
        self._draining = False
        self._sockets: dict[int, Any] = {}
        dispatcher: Any = self
        self._waitress: Any = create_server(
            self._call,
            self._sockets,
            _dispatcher=dispatcher,
            sockets=[listener],
            ident=None,
            connection_limit=4096,
            # The router closes idle connections first, so it never sends on one that we are closing.
            channel_timeout=600,
            # Only the router calls, and functions read its X-Forwarded-* headers.
            clear_untrusted_proxy_headers=False,
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            # The function's module may have set a handler of its own.
            if signal.getsignal(number) is exit_at_once:
                signal.signal(number, self._drain)

    def run(self) -> None:
        threading.Thread(target=self._move_bytes, daemon=True).start()
        while task := self._main_tasks.get():
            self._main_is_held = True
            serve(task)
            self._free_main_thread()

    def add_task(self, task: HTTPChannel) -> None:
        """waitress calls this with each request that it has read."""
        if self._main_is_free.acquire(blocking=False):
            self._main_tasks.put(task)
        else:
            self._overflow.submit(serve, task)

    def _call(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path in self._loaders and environ["REQUEST_METHOD"] == "POST":
            return send_text(start_response, *self._loaders[path](path, environ["wsgi.input"].read()))
        if path == "/healthz" and "HTTP_X_FISSION_FULL_URL" not in environ:
            return send_text(start_response, 200, "")
        add_request_details(environ)

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            # waitress refuses these, and event streams often set `Connection: keep-alive`.
            return start_response(status, [header for header in headers if not is_hop_by_hop(header[0])], exc_info)

        body = self.app(environ, start)
        # This comes before the answer is sent, as the next request can follow that at once.
        if isinstance(body, list) or environ.get(IS_WHOLE):
            self._free_main_thread()
        return body

    def _free_main_thread(self) -> None:
        if threading.current_thread() is threading.main_thread() and self._main_is_held:
            self._main_is_held = False
            self._main_is_free.release()

    def _drain(self, *_: object) -> None:
        self._draining = True
        self._waitress.pull_trigger()

    def _move_bytes(self) -> None:
        channels = self._waitress.active_channels
        while not self._draining or any(is_busy(channel) for channel in channels.values()):
            self._waitress.accepting = not self._draining
            wasyncore.loop(timeout=1, use_poll=True, map=self._sockets, count=1)
        self._main_tasks.put(None)


def exit_at_once(*_: object) -> None:
    """The signal handler of a server that has no function yet."""
    os._exit(0)


def add_request_details(environ: Environ) -> None:
    environ[WAIT_UNTIL] = wait_until
    environ[PARAMS] = params = path_params(environ.get("HTTP_X_MEITNER_PARAMS", ""))
    for name, value in params.items():
        # waitress drops a header with an underscore in its name.
        if "_" in name and value.isprintable():
            environ.setdefault(
                f"HTTP_X_FISSION_PARAMS_{name.upper().replace('-', '_')}", value.encode().decode("latin-1")
            )
    if not is_rewritten(environ.get("HTTP_HOST", ""), environ["SERVER_PORT"]):
        environ["wsgi.url_scheme"] = scheme(environ.get("HTTP_X_FORWARDED_PROTO"), environ.get("HTTP_FORWARDED"))


def is_busy(channel: Any) -> bool:
    return bool(channel.request or channel.requests or channel.total_outbufs_len)


def serve(task: HTTPChannel) -> None:
    try:
        task.service()
    except BaseException:
        # Such as sys.exit() in the function, which must not leave its caller waiting.
        traceback.print_exc()
        task.cancel()
        task.server.pull_trigger()
