"""`invoke` and `meitner`: what a handler asks of the platform, on the Release of the request that it is handling."""

import json as jsonlib
import os
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPMessage
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

# The headers that a handler's own calls pass on: `baggage` names the Release, and the others are the trace context.
PASSED_ON = ("baggage", "traceparent", "tracestate")
# The request's values of those, in that order. An absent one is empty.
CallContext = tuple[str, str, str]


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
    context: CallContext,
    target: str,
    body: bytes | str | None = None,
    *,
    json: Any = None,
    method: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> Answer:
    """Calls a function by its name, which a path and a query may follow. With a body the method is POST, or else GET.

    The call stays on the Release of the request that is being handled, and in its trace unless it names another.
    """
    sent = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body = jsonlib.dumps(json)
        sent.setdefault("content-type", "application/json")
    content = body.encode() if isinstance(body, str) else body
    return send(context, method or ("GET" if body is None else "POST"), call_path(target), sent, content, timeout)


def call_path(target: str) -> str:
    return f"/call/{quote(target, safe='%/?&=+:@,;')}"


def send(
    context: CallContext,
    method: str,
    path: str,
    headers: dict[str, str],
    body: bytes | None,
    timeout: float | None = None,
) -> Answer:
    """Sends a request to a path under MEITNER_URL. The headers' names are in lower case."""
    passed = {name: value for name, value in zip(PASSED_ON, context, strict=True) if value}
    baggage = passed.pop("baggage", "")
    if "traceparent" not in headers:
        headers = {**passed, **headers}
    if baggage:
        headers = {**headers, "baggage": f"{baggage},{headers['baggage']}" if "baggage" in headers else baggage}
    url = urlsplit(os.environ["MEITNER_URL"])
    with closing(HTTPConnection(url.netloc, timeout=timeout)) as connection:
        connection.request(method, url.path + path, body, headers)
        answer = connection.getresponse()
        return Answer(answer.status, answer.headers, answer.read())


class LazyClient:
    """Stands in for a `meitner_client.Client`, so that only a function which uses one imports its module."""

    __slots__ = ("_context",)

    def __init__(self, context: CallContext) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        # `copy` asks for such names on an object that has no context yet.
        if name.startswith("_"):
            raise AttributeError(name)
        from meitner_client import Client

        return getattr(Client(self._context), name)
