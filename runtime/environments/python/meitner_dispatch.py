"""Runs waitress so that a function sees one thread until its requests overlap, and drains on a signal.

Fission's server has one thread, and code written for it relies on that: it keeps an SQLite connection from
its import, or sets a signal handler. So loads and requests run on the main thread whenever that is free.
"""

import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from flask import Flask
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.server import create_server

MAX_OVERLAPPING_REQUESTS = 512


class Server:
    def __init__(self, app: Flask, host: str, port: int) -> None:
        self._main_is_free = threading.Lock()
        self._main_is_held = False
        self._main_tasks: SimpleQueue[HTTPChannel | None] = SimpleQueue()
        self._overflow = ThreadPoolExecutor(MAX_OVERLAPPING_REQUESTS)
        self._draining = False
        self._sockets: dict[int, Any] = {}
        dispatcher: Any = self
        self._waitress: Any = create_server(
            app,
            self._sockets,
            _dispatcher=dispatcher,
            host=host,
            port=port,
            ident=None,
            connection_limit=4096,
            # The router closes idle connections first, so it never sends on one that we are closing.
            channel_timeout=600,
            # Only the router calls, and functions read its X-Forwarded-* headers.
            clear_untrusted_proxy_headers=False,
        )
        self.port = int(self._waitress.effective_port)  # type: ignore[union-attr]
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._drain)

    def run(self) -> None:
        threading.Thread(target=self._move_bytes, daemon=True).start()
        while task := self._main_tasks.get():
            self._main_is_held = True
            serve(task)
            self.function_returned()

    def add_task(self, task: HTTPChannel) -> None:
        """waitress calls this with each request that it has read."""
        if self._main_is_free.acquire(blocking=False):
            self._main_tasks.put(task)
        else:
            self._overflow.submit(serve, task)

    def function_returned(self) -> None:
        """Frees the main thread before its answer is sent, as the next request can follow that at once."""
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
