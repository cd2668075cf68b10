"""Runs WSGI apps on uvicorn so that a function sees one thread until its requests overlap, and drains on a signal.

Fission's server has one thread, and code written for it relies on that: it keeps an SQLite connection from
its import, or sets a signal handler. So requests run on the main thread, and uvicorn on another. Requests that the main
thread keeps waiting get threads of their own.
"""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

import meitner_wsgi
from meitner_background import wait_until
from meitner_invoke import LazyClient, invoke
from meitner_request import (
    CLIENT,
    INVOKE,
    PARAMS,
    UVICORN_OPTIONS,
    WAIT_UNTIL,
    Environ,
    Message,
    Receive,
    Send,
    WsgiApp,
    is_rewritten,
    path_params,
    scheme,
    send_text,
)

MAX_OVERLAPPING_REQUESTS = 512
# For how many seconds one request may keep others from the main thread. Quick ones are fastest one after the other.
PATIENCE = 0.001
# The same for one that has answered, and cleans up. Its client's next request does not overlap with it.
PATIENCE_AFTER_ANSWER = 0.25

# uvicorn knows no status above 599.
STATUS_LINE.update({status: b"HTTP/1.1 %d \r\n" % status for status in range(600, 1000)})


class WsgiServer:
    """Serves `app`, less the POSTs to the paths of `loaders`, which take a path and a body and return an answer."""

    def __init__(self, listener: socket.socket, loaders: Mapping[str, Callable[[str, bytes], tuple[int, str]]]) -> None:
        self.app: WsgiApp = lambda _, start_response: send_text(start_response, 500, "no function is loaded")
        self._listener = listener
        self._loaders = loaders
        self._waiting: SimpleQueue[meitner_wsgi.Call | None] = SimpleQueue()
        # The loop counts the calls that it has left to the main thread, and that thread those that it has finished.
        self._given = 0
        self._finished = 0
        self._running: meitner_wsgi.Call | None = None
        self._last_seen: meitner_wsgi.Call | None = None
        self._is_watching = False
        self._overflow = ThreadPoolExecutor(MAX_OVERLAPPING_REQUESTS)
        self._loop = uvloop.new_event_loop()
        config = uvicorn.Config(self._answer, http="httptools", ws="none", lifespan="off", **UVICORN_OPTIONS)
        self._uvicorn = uvicorn.Server(config)
        config.load()

    def drain_on_signals(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            # The function's module may have set a handler of its own.
            if signal.getsignal(number) is exit_at_once:
                signal.signal(number, self.drain)

    def run(self) -> None:
        self.start()
        while self.run_next():
            pass

    def start(self) -> None:
        threading.Thread(target=self._move_bytes, daemon=True).start()

    def run_next(self) -> bool:
        """Waits for a request and runs it on this thread, unless the server has drained."""
        call = self._running = self._waiting.get()
        if call is None:
            return False
        call.run()
        self._running = None
        self._finished += 1
        return True

    def drain(self, *_: object) -> None:
        self._uvicorn.should_exit = True

    def _move_bytes(self) -> None:
        try:
            self._loop.run_until_complete(self._uvicorn.serve([self._listener]))
        finally:
            self._waiting.put(None)
            self._loop.close()

    async def _answer(self, scope: Message, receive: Receive, send: Send) -> None:
        environ = meitner_wsgi.to_environ(scope)
        if "CONTENT_LENGTH" in environ or "HTTP_TRANSFER_ENCODING" in environ:
            try:
                await meitner_wsgi.read_body(environ, receive)
            except meitner_wsgi.BodyTooLarge:
                return await meitner_wsgi.send_text(send, 413, "the body is larger than 1 GiB")
            except meitner_wsgi.ClientGone:
                return
        call = meitner_wsgi.Call(self._call, environ, self._loop)
        self._given += 1
        self._waiting.put(call)
        if self._given - self._finished > 1 and not self._is_watching:
            self._watch_main_thread()
        await call.relay(receive, send)

    def _watch_main_thread(self) -> None:
        """Gives the waiting calls threads of their own, if the main one is in the same call as at the last look."""
        call = self._running
        if call and call is self._last_seen:
            is_cleaning_up = call.answered_at and time.monotonic() < call.answered_at + PATIENCE_AFTER_ANSWER
            with suppress(Empty):
                while not is_cleaning_up and (waiting := self._waiting.get_nowait()):
                    self._given -= 1
                    self._overflow.submit(waiting.run)
        self._last_seen = call
        self._is_watching = not self._waiting.empty()
        if self._is_watching:
            self._loop.call_later(PATIENCE, self._watch_main_thread)

    def _call(self, environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path in self._loaders and environ["REQUEST_METHOD"] == "POST":
            return send_text(start_response, *self._loaders[path](path, environ["wsgi.input"].read()))
        if path == "/healthz" and "HTTP_X_FISSION_FULL_URL" not in environ:
            return send_text(start_response, 200, "")
        add_request_details(environ)
        return self.app(environ, start_response)


def exit_at_once(*_: object) -> None:
    """The signal handler of a server that has no function yet."""
    os._exit(0)


def add_request_details(environ: Environ) -> None:
    environ[WAIT_UNTIL] = wait_until
    context = (environ.get("HTTP_BAGGAGE", ""), environ.get("HTTP_TRACEPARENT", ""), environ.get("HTTP_TRACESTATE", ""))
    environ[INVOKE] = partial(invoke, context)
    environ[CLIENT] = LazyClient(context)
    environ[PARAMS] = params = path_params(environ.get("HTTP_X_MEITNER_PARAMS", ""))
    for name, value in params.items():
        # A header with an underscore in its name was dropped.
        if "_" in name and value.isprintable():
            environ.setdefault(
                f"HTTP_X_FISSION_PARAMS_{name.upper().replace('-', '_')}", value.encode().decode("latin-1")
            )
    if not is_rewritten(environ.get("HTTP_HOST", ""), environ["SERVER_PORT"]):
        environ["wsgi.url_scheme"] = scheme(environ.get("HTTP_X_FORWARDED_PROTO"), environ.get("HTTP_FORWARDED"))
