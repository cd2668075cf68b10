"""Work that goes on after the answer, and the event loop of async handlers.

A pod is not stopped while the marker file exists.
"""

import asyncio
import contextvars
import functools
import inspect
import os
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from meitner_lines import release_lines

MARKER = Path(os.environ.get("USERFUNCVOL") or "/userfunc") / ".meitner-busy"
# The marker outlasts the work by up to this many seconds, so that a run of short tasks does not write it each time.
LINGER = 0.25


class Busy:
    """Counts the work that is under way, and keeps the marker while there is any."""

    def __init__(self) -> None:
        self.count = 0
        self._lock = threading.Lock()
        self._is_marked = False

    def begin(self) -> None:
        with self._lock:
            self.count += 1
            if not self._is_marked:
                self._is_marked = True
                change_marker(MARKER.touch)
                threading.Thread(target=self._unmark_when_idle, daemon=True).start()

    def end(self) -> None:
        with self._lock:
            self.count -= 1

    def _unmark_when_idle(self) -> None:
        while True:
            time.sleep(LINGER)
            with self._lock:
                if self.count == 0:
                    self._is_marked = False
                    return change_marker(lambda: MARKER.unlink(missing_ok=True))


busy = Busy()
# An event loop holds its tasks weakly.
_tasks: set["asyncio.Task[None]"] = set()
_loop_lock = threading.Lock()


def wait_until(work: Awaitable[Any] | Callable[[], Any]) -> None:
    """Runs a coroutine, or a function on a thread of its own, and keeps the pod alive meanwhile. Errors are logged."""
    if inspect.isawaitable(work):
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = shared_loop()
        busy.begin()
        loop.call_soon_threadsafe(start_task, work)
    elif callable(work):
        thread = threading.Thread(target=contextvars.copy_context().run, args=(run_function, work), daemon=True)
        busy.begin()
        thread.start()
    else:
        raise TypeError(f"wait_until takes a coroutine or a function, and was given {type(work).__name__}")


def resolve(result: Any) -> Any:
    """The value of what a handler returned, which may need to be awaited. The caller's context variables apply."""
    if not inspect.isawaitable(result):
        return result

    async def wait() -> tuple[Any, BaseException | None]:
        try:
            return await result, None
        except SystemExit as error:
            # It would end the loop, which all requests share.
            return None, error

    value, error = asyncio.run_coroutine_threadsafe(wait(), shared_loop()).result()
    if error:
        raise error
    return value


def finish() -> None:
    """Returns when no work is left."""
    while busy.count > 0:
        time.sleep(0.02)
    change_marker(lambda: MARKER.unlink(missing_ok=True))


def shared_loop() -> asyncio.AbstractEventLoop:
    """One loop serves all requests, so a handler can keep a client or a pool between them."""
    with _loop_lock:
        return start_loop()


@functools.cache
def start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def start_task(work: Awaitable[Any]) -> None:
    task = asyncio.ensure_future(run_awaitable(work))
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


async def run_awaitable(work: Awaitable[Any]) -> None:
    try:
        await work
    except (Exception, SystemExit):
        log_failure()
    finally:
        release_lines()
        busy.end()


def run_function(work: Callable[[], Any]) -> None:
    try:
        resolve(work())
    except (Exception, SystemExit):
        log_failure()
    finally:
        release_lines()
        busy.end()


def log_failure() -> None:
    print(f"work that was given to wait_until failed:\n{traceback.format_exc()}", end="", file=sys.stderr)


def change_marker(change: Callable[[], None]) -> None:
    try:
        change()
    except OSError as error:
        print(f"wait_until cannot keep this pod alive: {error}", file=sys.stderr)
