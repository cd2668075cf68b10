"""A plain HTTP client: no proxy, no redirects, no retries, and the path sent as it is written."""

import json as jsonlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from email.message import Message
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit


@dataclass
class Response:
    status: int
    headers: Message = field(repr=False)
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        assert self.body.lstrip()[:1] in (b"{", b"["), f"not JSON: {self}"
        return jsonlib.loads(self.body)


@dataclass
class Endpoint:
    """A server's address. `host`, if set, is sent as the Host header."""

    url: str
    host: str | None = None

    def request(
        self,
        method: str,
        path: str,
        body: bytes | str | None = None,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 150,
    ) -> Response:
        sent = {"Host": self.host} if self.host else {}
        if json is not None:
            body, sent["Content-Type"] = jsonlib.dumps(json), "application/json"
        connection = self.connect(timeout)
        try:
            data = body.encode() if isinstance(body, str) else body
            connection.request(method, path, data, {**sent, **(headers or {})})
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())
        finally:
            connection.close()

    def connect(self, timeout: float = 150) -> HTTPConnection:
        return HTTPConnection(urlsplit(self.url).netloc, timeout=timeout)

    def get(self, path: str, **options: Any) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str, body: bytes | str | None = None, **options: Any) -> Response:
        return self.request("POST", path, body, **options)

    def text(self, path: str, **options: Any) -> str:
        """The body of a GET that must succeed, less the white space around it."""
        __tracebackhide__ = True
        response = self.get(path, **options)
        assert response.status == 200, f"GET {path}: {response}"
        return response.text.strip()


def http_url(address: str, port: int) -> str:
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def in_parallel(count: int, call: Callable[[], Response]) -> list[Response]:
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: call(), range(count)))


def request(method: str, url: str, **options: Any) -> Response:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc}"
    return Endpoint(origin).request(method, url.removeprefix(origin) or "/", **options)
