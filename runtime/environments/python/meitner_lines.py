"""Begins each line that is printed for a request with `[request=<id> release=<name>] `.

The environment for apps loads it into an app's own Python, so it needs only the standard library of version 3.9.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, wraps
from typing import Any

MAX_ID_LENGTH = 128
# An unfinished line is written anyway at this size, and so are all of them when there are this many.
MAX_HELD_BYTES = 16 << 10
MAX_HELD_LINES = 1024


class Request:
    """What its lines say of a request. Nothing is computed for one that prints nothing."""

    def __init__(self, request_id: str, baggage: str) -> None:
        self._id = request_id
        self._baggage = baggage

    @cached_property
    def prefix(self) -> bytes:
        # A client chooses the id, so whatever could end it or the line is percent-encoded.
        sent = self._id[:MAX_ID_LENGTH].encode("latin-1", "replace")
        prefix = b"[request=" + re.sub(rb"[^!-~]|[%\[\]]", lambda found: b"%%%02X" % found[0][0], sent)
        if release := re.match(r"meitner-release=([a-z0-9.-]{1,253})(,|\Z)", self._baggage):
            prefix += b" release=" + release[1].encode()
        return prefix + b"] "


current: ContextVar[Request | None] = ContextVar("meitner_request", default=None)


class Stream:
    """Writes whole lines. `print` writes a line in pieces, between which another thread may print."""

    def __init__(self, buffer: Any) -> None:
        self._write = buffer.write
        self._flush = buffer.flush
        self._is_in_line = False
        # The unfinished line of each request on each thread.
        self.held: dict[tuple[Request, int], bytes] = {}

    def write(self, data: bytes) -> int:
        request = current.get()
        if request is None:
            self._is_in_line = bytes(data[-1:]) != b"\n" if data else self._is_in_line
            return int(self._write(data) or 0)
        key = (request, threading.get_ident())
        *lines, rest = (self.held.pop(key, b"") + data).split(b"\n")
        if len(rest) > MAX_HELD_BYTES:
            lines.append(rest)
        elif rest:
            self.held[key] = rest
        if lines:
            self._write_lines(request, lines)
        if len(self.held) > MAX_HELD_LINES:
            self.release(None)
        return len(data)

    def release(self, request: Request | None) -> None:
        """Ends the unfinished lines of one request, or of all."""
        for key in list(self.held):
            if request in (None, key[0]) and (rest := self.held.pop(key, b"")):
                # The function may have closed the stream.
                with suppress(OSError, ValueError):
                    self._write_lines(key[0], [rest])
                    self._flush()

    def _write_lines(self, request: Request, lines: list[bytes]) -> None:
        start, self._is_in_line = b"\n" if self._is_in_line else b"", False
        self._write(start + b"".join(request.prefix + line + b"\n" for line in lines))


_streams: list[Stream] = []


def install() -> None:
    """Changes the standard streams in place, as loggers hold on to them. It must be called once."""
    if os.environ.get("LOG_PREFIX") == "off":
        return
    for text in (sys.__stdout__, sys.__stderr__):
        # The function may have closed or detached it.
        with suppress(AttributeError, ValueError):
            if text:
                text.reconfigure(write_through=True)
                _streams.append(stream := Stream(text.buffer))
                text.buffer.write = stream.write  # type: ignore[method-assign]
                atexit.register(stream.release, None)
    follow_threads()


def begin(request_id: str | None, baggage: str | None) -> None:
    """Makes a request the current one of this thread or task. One with no id has not come through a router."""
    current.set(Request(request_id, baggage or "") if request_id else None)


def begin_asgi(headers: Iterable[tuple[bytes, bytes]]) -> None:
    found = dict(headers)
    begin(found.get(b"x-fission-request-id", b"").decode("latin-1"), found.get(b"baggage", b"").decode("latin-1"))


def end() -> None:
    release_lines()
    current.set(None)


def release_lines() -> None:
    """Ends the current request's unfinished lines."""
    for stream in _streams:
        if stream.held and (request := current.get()):
            stream.release(request)


def follow_threads() -> None:
    """Has a thread that a request starts, and a task that it gives to a pool of threads, print as that request."""
    from concurrent.futures import ThreadPoolExecutor

    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    @wraps(start)
    def start_in_request(thread: threading.Thread) -> None:
        if request := current.get():
            thread.run = within(request, thread.run)  # type: ignore[method-assign]
        start(thread)

    @wraps(submit)  # type: ignore[arg-type]
    def submit_in_request(pool: ThreadPoolExecutor, task: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        request = current.get()
        # A thread that the pool starts now will work for other requests too.
        token = current.set(None)
        try:
            return submit(pool, within(request, task, then=end) if request else task, *given, **named)
        finally:
            current.reset(token)

    threading.Thread.start = start_in_request  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_in_request  # type: ignore[method-assign,assignment]


def within(request: Request, task: Callable[..., Any], then: Callable[[], None] = release_lines) -> Callable[..., Any]:
    """By default the request stays current after the task, for the traceback of a thread that has failed."""

    def run(*given: Any, **named: Any) -> Any:
        current.set(request)
        try:
            return task(*given, **named)
        finally:
            then()

    return run
