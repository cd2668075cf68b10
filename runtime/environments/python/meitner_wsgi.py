"""Carries one request from uvicorn's event loop to a WSGI app on another thread, and its answer back."""

import asyncio
import functools
import io
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from typing import IO, Any
from urllib.parse import unquote
from wsgiref.util import is_hop_by_hop

import meitner_lines
from meitner_request import Environ, Message, Receive, Send, WsgiApp

MAX_BODY_BYTES = 1 << 30
# A larger body goes to a temporary file.
MAX_BODY_BYTES_IN_MEMORY = 512 << 10
# An app that is this far ahead of its client waits.
MAX_UNSENT_BYTES = 4 << 20
BYTES = (bytes, bytearray, memoryview)
TEXT = [(b"content-type", b"text/plain; charset=utf-8")]


class BodyTooLarge(Exception):
    pass


class ClientGone(ConnectionError):
    pass


def to_environ(scope: Message) -> Environ:
    """The request, with an empty body."""
    path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
    (client, client_port), (server, port) = scope["client"] or ("", 0), scope["server"]
    environ: Environ = {
        "REQUEST_METHOD": scope["method"],
        "REQUEST_URI": f"{path}?{query}" if query else path,
        "SCRIPT_NAME": "",
        "PATH_INFO": "/" + unquote(path, "latin-1").lstrip("/"),
        "QUERY_STRING": query,
        "REMOTE_ADDR": client,
        "REMOTE_HOST": client,
        "REMOTE_PORT": str(client_port),
        "SERVER_NAME": server,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{scope['http_version']}",
        "SERVER_SOFTWARE": "uvicorn",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
        "wsgi.input_terminated": True,
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }
    for name, value in scope["headers"]:
        if key := environ_key(name):
            text = value.decode("latin-1")
            environ[key] = f"{environ[key]}, {text}" if key in environ else text
    return environ


@functools.lru_cache(maxsize=256)
def environ_key(header: bytes) -> str | None:
    """A name with an underscore has none, as it could pass for the one with a dash."""
    if b"_" in header:
        return None
    key = header.decode("latin-1").upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"


@functools.lru_cache(maxsize=256)
def header_name(name: str) -> bytes | None:
    """The name of an answer's header, unless it is about the connection, as an event stream's `Connection` is."""
    return None if is_hop_by_hop(name) else name.lower().encode("latin-1")


async def read_body(environ: Environ, receive: Receive) -> None:
    """Reads all of it before the call, so that a slow client holds no thread and a cut upload runs nothing."""
    if int(environ.get("CONTENT_LENGTH", 0)) > MAX_BODY_BYTES:
        raise BodyTooLarge
    body: IO[bytes] = environ["wsgi.input"]
    message: Message = {"more_body": True}
    while message["more_body"]:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientGone
        body.write(message["body"])
        if body.tell() > MAX_BODY_BYTES:
            raise BodyTooLarge
        if body.tell() > MAX_BODY_BYTES_IN_MEMORY and isinstance(body, io.BytesIO):
            start = body.getvalue()
            body = environ["wsgi.input"] = tempfile.TemporaryFile()  # noqa: SIM115
            body.write(start)
    # Some frameworks read no body of unknown length.
    environ.pop("HTTP_TRANSFER_ENCODING", None)
    environ["CONTENT_LENGTH"] = str(body.tell())
    body.seek(0)


async def send_text(send: Send, status: int, text: str) -> None:
    await send({"type": "http.response.start", "status": status, "headers": TEXT})
    await send({"type": "http.response.body", "body": text.encode()})


class Call:
    """One call of an app. A thread runs it, while the event loop relays what it writes."""

    def __init__(self, app: WsgiApp, environ: Environ, loop: asyncio.AbstractEventLoop) -> None:
        # When the app gave the last of its answer. It may go on after that, to clean up.
        self.answered_at: float | None = None
        self._app = app
        self._environ = environ
        self._loop = loop
        self._head: Message | None = None
        self._length: int | None = None
        self._has_body = True
        self._has_failed = False
        self._chunks: deque[bytes] = deque()
        self._written = 0
        self._sent = 0
        self._is_client_gone = False
        self._is_news_due = False
        self._news = loop.create_future()
        self._room: threading.Event | None = None

    def run(self) -> None:
        """Calls the app, on the calling thread."""
        body: Iterable[bytes] = ()
        upload = self._environ["wsgi.input"]
        meitner_lines.begin(self._environ.get("HTTP_X_FISSION_REQUEST_ID"), self._environ.get("HTTP_BAGGAGE"))
        try:
            try:
                body = self._app(self._environ, self._start_response)
                if isinstance(body, list) and body and self._head and not self._written:
                    self._set_length(self._head, sum(map(len, body)))
                for chunk in body:
                    self._write(chunk)
                if self._head is None:
                    raise RuntimeError("the app did not call start_response")
                self._finish()
            finally:
                if hasattr(body, "close"):
                    body.close()
                upload.close()
        except ClientGone:
            self._finish()
        except BaseException:
            # Such as sys.exit() in the function, which must not leave its caller waiting.
            traceback.print_exc()
            self._has_failed = self.answered_at is None
            self._finish()
        finally:
            meitner_lines.end()

    async def relay(self, receive: Receive, send: Send) -> None:
        """Sends the answer as it is written. If the app fails halfway, uvicorn cuts the connection."""
        watcher = None
        try:
            while True:
                await self._news
                self._news = self._loop.create_future()
                self._is_news_due = False
                is_last = self.answered_at is not None
                data = b"".join([self._chunks.popleft() for _ in range(len(self._chunks))])
                if self._has_failed and not self._written:
                    return await send_text(send, 500, "Internal server error")
                if not data and not is_last:
                    continue
                if not self._sent:
                    assert self._head is not None
                    await send(self._head)
                await send({"type": "http.response.body", "body": data, "more_body": not is_last or self._has_failed})
                if is_last:
                    return
                self._sent += len(data)
                self._make_room()
                watcher = watcher or self._loop.create_task(self._watch_client(receive))
        finally:
            if watcher:
                watcher.cancel()
            if self.answered_at is None:
                self._is_client_gone = True
                self._make_room()

    async def _watch_client(self, receive: Receive) -> None:
        """Ends a stream that nobody reads any more."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._is_client_gone = True
        self._make_room()

    def _make_room(self) -> None:
        if self._room:
            self._room.set()

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info and self._written:
            raise exc_info[1]
        code = int(status[:3])
        self._has_body = code not in (204, 304)
        self._length = None
        head: Message = {"type": "http.response.start", "status": code, "headers": []}
        for name, value in headers:
            if "\n" in value or "\r" in value:
                raise ValueError(f"the header {name} holds a line end")
            sent_name = header_name(name)
            if sent_name == b"content-length":
                self._set_length(head, int(value))
            elif sent_name:
                head["headers"].append((sent_name, value.encode("latin-1")))
        self._head = head
        return self._write

    def _set_length(self, head: Message, length: int) -> None:
        if self._has_body and self._length is None:
            self._length = length
            head["headers"].append((b"content-length", b"%d" % length))

    def _write(self, chunk: bytes) -> None:
        if not chunk or not self._has_body or self.answered_at is not None:
            return
        if self._head is None or not isinstance(chunk, BYTES):
            raise TypeError("the app must call start_response, and then give bytes")
        if self._written - self._sent > MAX_UNSENT_BYTES:
            self._wait_for_room()
        if self._is_client_gone:
            raise ClientGone
        chunk = bytes(chunk if self._length is None else chunk[: self._length - self._written])
        self._written += len(chunk)
        self._chunks.append(chunk)
        if self._written == self._length:
            self._finish()
        else:
            self._tell_loop()

    def _wait_for_room(self) -> None:
        self._room = self._room or threading.Event()
        while self._written - self._sent > MAX_UNSENT_BYTES and not self._is_client_gone:
            self._room.wait()
            self._room.clear()

    def _finish(self) -> None:
        if self.answered_at is None:
            self.answered_at = time.monotonic()
            self._tell_loop()

    def _tell_loop(self) -> None:
        if not self._is_news_due:
            self._is_news_due = True
            self._loop.call_soon_threadsafe(self._wake_relay)

    def _wake_relay(self) -> None:
        if not self._news.done():
            self._news.set_result(None)
