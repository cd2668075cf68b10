"""Waiting on conditions, so that no test depends on the machine's speed."""

import inspect
import os
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import TypeVar

T = TypeVar("T")

DEADLINE = float(os.environ.get("MEITNER_TEST_DEADLINE", 180))
NOT_YET = (AssertionError, OSError, HTTPException, LookupError)


def eventually(check: Callable[[], T | None], timeout: float = DEADLINE, what: str = "") -> T:
    """Returns the first truthy result of `check`. A failed assertion, command, call or lookup means "not yet"."""
    __tracebackhide__ = True
    end = time.monotonic() + timeout
    pause = 0.05
    while True:
        try:
            result = check()
            if result:
                return result
            last = repr(result)
        except NOT_YET as error:
            last = f"{type(error).__name__}: {error}"
        if time.monotonic() > end:
            raise AssertionError(f"waited {timeout:.0f} s for: {what or _source(check)}\nlast: {last}")
        time.sleep(pause)
        pause = min(pause * 1.5, 1.0)


def consistently(check: Callable[[], object], seconds: float = 3.0) -> None:
    """Fails unless `check` stays truthy for that long."""
    __tracebackhide__ = True
    end = time.monotonic() + seconds
    while True:
        assert check(), f"stopped holding: {_source(check)}"
        if time.monotonic() > end:
            return
        time.sleep(0.25)


def _source(check: Callable[[], object]) -> str:
    try:
        return inspect.getsource(check).strip()
    except (OSError, TypeError):
        return repr(check)
