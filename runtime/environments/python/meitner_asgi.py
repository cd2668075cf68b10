"""Runs an ASGI app on uvicorn, on the main thread. The package's own uvicorn is used if it has one."""

import asyncio
import signal
import socket
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

import uvicorn

import meitner_lines
from meitner_background import busy, wait_until
from meitner_invoke import LazyClient, invoke
from meitner_loader import CannotServe
from meitner_request import (
    CLIENT,
    INVOKE,
    PARAMS,
    UVICORN_OPTIONS,
    WAIT_UNTIL,
    Message,
    Receive,
    Send,
    client_path,
    forwarded,
    is_rewritten,
    path_params,
    scheme,
)


class AsgiServer:
    """Making one runs the app's startup, so that a failure there is a failure to load."""

    def __init__(self, app: Callable[..., Any], listener: socket.socket) -> None:
        self._app = app
        self._port = listener.getsockname()[1]
        self._startup_failure = ""
        config = uvicorn.Config(self._call, h11_max_incomplete_event_size=128 << 10, **UVICORN_OPTIONS)
        self._uvicorn = uvicorn.Server(config)
        # uvicorn drains on these, and then raises them again.
        previous = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGTERM, signal.SIGINT)}
        self._loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self._loop)
        self._serving = self._loop.create_task(self._serve(listener))
        try:
            self._loop.run_until_complete(self._wait_for_startup())
        except Exception:
            for number, handler in previous.items():
                signal.signal(number, handler)
            raise

    def run(self) -> None:
        self._loop.run_until_complete(self._serving)
        self._loop.run_until_complete(background_work())

    async def _serve(self, listener: socket.socket) -> None:
        try:
            await self._uvicorn.serve([listener])
        except SystemExit:
            # This is how it says that the startup failed.
            return

    async def _wait_for_startup(self) -> None:
        while not self._uvicorn.started and not self._serving.done():
            await asyncio.sleep(0.001)
        if self._serving.done():
            self._serving.result()
            lines = self._startup_failure.strip().splitlines() or ["it gave no reason"]
            raise CannotServe("\n".join([f"the app's startup failed: {lines[-1]}", *lines[:-1]]))

    async def _call(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._run_lifespan(scope, receive, send)
        add_request_details(scope, self._port)
        # It stays the current one of its task, in which uvicorn logs an error that the app raises.
        meitner_lines.begin_asgi(scope["headers"])
        # A call may go on after its answer, as with Starlette's background tasks.
        busy.begin()
        try:
            await self._app(scope, receive, send)
        finally:
            meitner_lines.release_lines()
            busy.end()

    async def _run_lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        async def receive_when_idle() -> Message:
            message = await receive()
            if message["type"] == "lifespan.shutdown":
                await background_work()
            return message

        async def note_failure(message: Message) -> None:
            if message["type"] == "lifespan.startup.failed":
                self._startup_failure = message.get("message", "")
            await send(message)

        await self._app(scope, receive_when_idle, note_failure)


async def background_work() -> None:
    while busy.count > 0:
        await asyncio.sleep(0.02)


def add_request_details(scope: Message, port: int) -> None:
    """Makes a request look as the client sent it, and adds the route's variables."""
    headers = dict(scope["headers"])

    def header(name: bytes) -> str:
        return str(headers.get(name, b"").decode("latin-1"))

    scope[WAIT_UNTIL] = wait_until
    context = (header(b"baggage"), header(b"traceparent"), header(b"tracestate"))
    scope[INVOKE] = partial(invoke, context)
    scope[CLIENT] = LazyClient(context)
    scope[PARAMS] = path_params(header(b"x-meitner-params"))
    if scheme(header(b"x-forwarded-proto"), header(b"forwarded")) == "https":
        scope["scheme"] = "https" if scope["type"] == "http" else "wss"
    if not is_rewritten(header(b"host"), port):
        return
    if path := client_path(header(b"x-fission-full-url"), header(b"x-fission-function-name")):
        scope["raw_path"] = path.encode("latin-1")
        scope["path"] = unquote(scope["raw_path"])
    if host := forwarded("host", header(b"x-forwarded-host"), header(b"forwarded")):
        scope["headers"] = [
            (b"host", host.encode("latin-1")),
            *(each for each in scope["headers"] if each[0] != b"host"),
        ]
