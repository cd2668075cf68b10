"""`invoke` and `meitner`: what a handler asks of the platform, on the Release of the request that it is handling."""

import json as jsonlib
import os
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPMessage
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit


class Answer(NamedTuple):
    """What a function answered, with any status."""

    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(self.headers.get_content_charset("utf-8"), "replace")

    def json(self) -> Any:
        return jsonlib.loads(self.body)


def invoke(
    baggage: str,
    target: str,
    body: bytes | str | None = None,
    *,
    json: Any = None,
    method: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Answer:
    """Calls a function by its name, which a path and a query may follow. With a body the method is POST, or else GET.

    `baggage` is that header of the request that is being handled, which names the Release.
    """
    sent = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body = jsonlib.dumps(json)
        sent.setdefault("content-type", "application/json")
    content = body.encode() if isinstance(body, str) else body
    return send(baggage, method or ("GET" if body is None else "POST"), call_path(target), sent, content, timeout)


def call_path(target: str) -> str:
    return f"/call/{quote(target, safe='%/?&=+:@,;')}"


def send(
    baggage: str, method: str, path: str, headers: dict[str, str], body: bytes | None, timeout: float | None = None
) -> Answer:
    """Sends a request to a path under MEITNER_URL. The headers' names are in lower case."""
    if baggage:
        headers = {**headers, "baggage": f"{baggage},{headers['baggage']}" if "baggage" in headers else baggage}
    url = urlsplit(os.environ["MEITNER_URL"])
    with closing(HTTPConnection(url.netloc, timeout=timeout)) as connection:
        connection.request(method, url.path + path, body, headers)
        answer = connection.getresponse()
        return Answer(answer.status, answer.headers, answer.read())


class LazyClient:
    """Stands in for a `meitner_client.Client`, so that only a function which uses one imports its module."""

    __slots__ = ("_baggage",)

    def __init__(self, baggage: str) -> None:
        self._baggage = baggage

    def __getattr__(self, name: str) -> Any:
        # `copy` asks for such names on an object that has no baggage yet.
        if name.startswith("_"):
            raise AttributeError(name)
        from meitner_client import Client

        return getattr(Client(self._baggage), name)
