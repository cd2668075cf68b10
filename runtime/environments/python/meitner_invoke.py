"""`invoke`: calls another function of the same Release."""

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
    if baggage:
        sent["baggage"] = f"{baggage},{sent['baggage']}" if "baggage" in sent else baggage
    url = urlsplit(os.environ["MEITNER_URL"])
    path = f"{url.path}/call/{quote(target, safe='%/?&=+:@,;')}"
    with closing(HTTPConnection(url.netloc, timeout=timeout)) as connection:
        content = body.encode() if isinstance(body, str) else body
        connection.request(method or ("GET" if body is None else "POST"), path, content, sent)
        answer = connection.getresponse()
        return Answer(answer.status, answer.headers, answer.read())
