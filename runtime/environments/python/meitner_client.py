"""What `request.meitner` does: background calls, state, topics and workflows. It is imported at its first use."""

import json
import math
import random
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar
from urllib.parse import quote, urlencode

from meitner_invoke import Answer, CallContext, call_path, send

T = TypeVar("T")
# A text such as `1h30m`, or a number of seconds.
Duration = str | float | timedelta
Status = Literal["pending", "running", "succeeded", "failed"]

UPDATE_TRIES = 100
MAX_UPDATE_PAUSE_MS = 250
VERSION = "x-fission-state-version"


class MeitnerError(Exception):
    """The platform has refused a request. The status is 412 for a version that has changed, and 429 for a quota."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Entry(NamedTuple):
    value: Any
    version: int


class Progress(TypedDict):
    status: Status
    attempts: int


class Result(TypedDict, total=False):
    status: int
    contentType: str
    body: Any
    bodyBase64: str


class Job(Progress, total=False):
    reason: str
    error: str
    result: Result


class Run(Progress, total=False):
    phase: Literal["Running", "Succeeded", "Failed", "Cancelled", "TimedOut"]
    activeStates: list[str]
    output: Any
    errorType: str
    cause: str


class Body(NamedTuple):
    content_type: str
    content: bytes


class Client:
    """The jobs and runs that it starts stay on the Release, and in the trace, of the request that is being handled."""

    def __init__(self, context: CallContext) -> None:
        self._context = context

    def enqueue(
        self, target: str, body: object = None, *, delay: Duration | None = None, dedup_key: str | None = None
    ) -> str:
        """Has a function called in the background, with a POST, and returns the job's id.

        A path and a query may follow the name. A text or bytes are sent as they are, and anything else as JSON. While a
        job with that dedup key is unfinished, no other is made.
        """
        headers = {
            "x-fission-invoke-mode": "async",
            "x-fission-dedup-key": dedup_key,
            "x-meitner-delay": as_text(delay),
        }
        answer = self._send("POST", call_path(target), headers, None if body is None else as_it_is(body))
        return str(answer.json()["invocationId"]).removeprefix("asyncinv/")

    def get_job(self, job_id: str, *, wait: float | None = None) -> Job:
        """`wait` is how many seconds to wait for its end, up to 30."""
        path = f"/.meitner/jobs/{segment(job_id.removeprefix('asyncinv/'))}"
        job: Job = self._send("GET", path, prefer_wait(wait)).json()
        return job

    def get_state(self, key: str) -> Entry | None:
        """Reads a key whose value is JSON. An absent one gives None."""
        try:
            answer = self._send("GET", f"/state/{segment(key)}")
        except MeitnerError as error:
            if error.status == 404:
                return None
            raise
        try:
            return Entry(answer.json(), int(answer.headers[VERSION]))
        except ValueError as error:
            raise ValueError(f"the value of {key} is not JSON") from error

    def set_state(self, key: str, value: object, *, ttl: Duration | None = None, if_version: int | None = None) -> int:
        """Writes a key as JSON, and returns its new version. With `if_version=0` the key must be absent."""
        headers = {"x-fission-state-ttl": as_text(ttl), "if-match": if_version}
        return int(self._send("PUT", f"/state/{segment(key)}", headers, as_json(value)).headers[VERSION])

    def delete_state(self, key: str, *, if_version: int | None = None) -> None:
        self._send("DELETE", f"/state/{segment(key)}", {"if-match": if_version})

    def list_state(self, prefix: str = "") -> list[str]:
        """Lists all keys that begin with a prefix, in order."""
        keys: list[str] = []
        query = {"prefix": prefix, "limit": "1000"}
        while True:
            page = self._send("GET", f"/state?{urlencode(query)}").json()
            keys += page["keys"]
            if not page.get("cursor"):
                return keys
            query["cursor"] = page["cursor"]

    def update_state(self, key: str, change: Callable[[Any], T], *, ttl: Duration | None = None) -> T:
        """Replaces a key's value, or None, with what `change` makes of it, and returns that.

        If another write comes between, `change` is called again.
        """
        tries = 0
        while True:
            tries += 1
            entry = self.get_state(key) or Entry(None, 0)
            value = change(entry.value)
            try:
                self.set_state(key, value, ttl=ttl, if_version=entry.version)
                return value
            except MeitnerError as error:
                # After any other error the write may have been done, and must not be done again.
                if error.status != 412 or tries == UPDATE_TRIES:
                    raise
            time.sleep(random.random() * min(2**tries, MAX_UPDATE_PAUSE_MS) / 1000)

    def publish(self, topic: str, event: object) -> None:
        """A text or bytes are sent as they are, and anything else as JSON."""
        self._send("POST", f"/topics/{segment(topic)}", body=as_it_is(event))

    def start_run(self, workflow: str, data: object = None, *, dedup_key: str | None = None) -> str:
        """Starts a run with that input, and returns its id. While one with that key is unfinished, no other starts."""
        body = as_json({} if data is None else data)
        answer = self._send("POST", f"/workflows/{segment(workflow)}", {"x-fission-dedup-key": dedup_key}, body)
        return str(answer.json()["runId"])

    def get_run(self, run_id: str, *, wait: float | None = None) -> Run:
        """`wait` is how many seconds to wait for its end, up to 30."""
        run: Run = self._send("GET", f"/.meitner/runs/{segment(run_id)}", prefer_wait(wait)).json()
        return run

    def signal_run(self, run_id: str, event: str, data: object = None) -> None:
        """Gives a run an outside event. The data is the result of the state that waits for it."""
        self._send("POST", f"/runs/{segment(run_id)}/events/{segment(event)}", body=as_json(data))

    def cancel_run(self, run_id: str) -> None:
        self._send("POST", f"/runs/{segment(run_id)}/cancel")

    def _send(
        self, method: str, path: str, given: Mapping[str, object] | None = None, body: Body | None = None
    ) -> Answer:
        # A header's characters are bytes, so other text goes as its UTF-8.
        headers = {name: str(it).encode().decode("latin-1") for name, it in (given or {}).items() if it is not None}
        if body:
            headers["content-type"] = body.content_type
        answer = send(self._context, method, path, headers, body.content if body else None)
        if answer.status >= 300:
            raise MeitnerError(answer.status, f"{method} {path}: {answer.status} {answer.text.strip()}")
        return answer


def as_text(duration: Duration | None) -> str | None:
    if duration is None or isinstance(duration, str):
        return duration
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    return f"{math.ceil(seconds * 1000)}ms"


def prefer_wait(seconds: float | None) -> dict[str, str]:
    return {"prefer": f"wait={math.ceil(seconds)}"} if seconds else {}


def segment(name: str) -> str:
    # In a URL these mean another path.
    if name in ("", ".", ".."):
        raise ValueError(f"{name!r} cannot be a key, a name or an id")
    return quote(name, safe="")


def as_json(value: object) -> Body:
    return Body("application/json", json.dumps(value, allow_nan=False).encode())


def as_it_is(value: object) -> Body:
    if isinstance(value, str):
        return Body("text/plain; charset=utf-8", value.encode())
    return Body("application/octet-stream", value) if isinstance(value, bytes) else as_json(value)
