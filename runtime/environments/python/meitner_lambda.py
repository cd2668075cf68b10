"""The form `(event, context)`: AWS Lambda's handler, with the HTTP event and result of payload format 2.0."""

import base64
import functools
import inspect
import json
import os
import re
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from meitner_background import resolve, wait_until
from meitner_request import CLIENT, INVOKE, PARAMS, Environ, WsgiApp, send_text, status_line

# It is Lambda's limit.
MAX_BODY_MIB = 6
TEXT_TYPES = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|javascript)\s*(;|$)", re.IGNORECASE)
# The router names a timeout only if it is not this one.
USUAL_TIMEOUT_MS = 60_000


class Context:
    """Lambda's context object."""

    def __init__(self, environ: Environ) -> None:
        self.aws_request_id = environ.get("HTTP_X_FISSION_REQUEST_ID", "")
        self.function_name = environ.get("HTTP_X_FISSION_FUNCTION_NAME", "")
        self.function_version = "$LATEST"
        self.invoked_function_arn = f"arn:aws:lambda:local:000000000000:function:{self.function_name}"
        self.memory_limit_in_mb = str(memory_limit() >> 20)
        self.log_group_name = self.log_stream_name = ""
        self.identity = self.client_context = None
        self.wait_until = wait_until
        self.invoke = environ[INVOKE]
        self.meitner = environ[CLIENT]
        self._deadline = time.monotonic() + int(environ.get("HTTP_X_MEITNER_TIMEOUT", USUAL_TIMEOUT_MS)) / 1000

    def get_remaining_time_in_millis(self) -> int:
        return max(0, int((self._deadline - time.monotonic()) * 1000))


def lambda_app(function: Callable[..., Any]) -> WsgiApp:
    takes_context = accepts_two_arguments(function)

    def app(environ: Environ, start_response: Callable[..., Any]) -> list[bytes]:
        body = environ["wsgi.input"].read((MAX_BODY_MIB << 20) + 1)
        if len(body) > MAX_BODY_MIB << 20:
            return send_text(start_response, 413, f"the body is larger than {MAX_BODY_MIB} MiB")
        event = to_event(environ, body)
        try:
            result = function(event, Context(environ)) if takes_context else function(event)
            status, headers, body = from_result(resolve(result))
        except Exception:
            traceback.print_exc()
            return send_text(start_response, 500, "Internal server error")
        start_response(status_line(status), headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [body]

    return app


def accepts_two_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    return True


def to_event(environ: Environ, body: bytes) -> dict[str, Any]:
    """As on AWS, a field with nothing in it is absent."""
    headers: dict[str, str] = {
        name.removeprefix("HTTP_").replace("_", "-").lower(): value
        for name, value in environ.items()
        if name.startswith("HTTP_") or name in ("CONTENT_TYPE", "CONTENT_LENGTH")
    }
    headers["x-forwarded-proto"] = environ["wsgi.url_scheme"]
    host = headers.get("host", "")
    path, _, query = environ["REQUEST_URI"].partition("?")
    now = time.time()
    event = {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": path,
        "rawQueryString": query,
        "headers": headers,
        "requestContext": {
            "accountId": "anonymous",
            "apiId": headers.get("x-fission-function-name", ""),
            "domainName": host,
            "domainPrefix": re.split("[.:]", host)[0],
            "http": {
                "method": environ["REQUEST_METHOD"],
                "path": path,
                "protocol": "HTTP/1.1",
                # The router adds the last address. A client can write the others.
                "sourceIp": headers.get("x-forwarded-for", str(environ["REMOTE_ADDR"])).rpartition(",")[2].strip(),
                "userAgent": headers.get("user-agent", ""),
            },
            "requestId": headers.get("x-fission-request-id", ""),
            "routeKey": "$default",
            "stage": "$default",
            "time": time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(now)),
            "timeEpoch": int(now * 1000),
        },
        "isBase64Encoded": False,
    }
    if "cookie" in headers:
        event["cookies"] = [cookie.strip() for cookie in headers["cookie"].split(";") if cookie.strip()]
    if values := parse_qs(query, keep_blank_values=True):
        event["queryStringParameters"] = {name: ",".join(each) for name, each in values.items()}
    if environ[PARAMS]:
        event["pathParameters"] = environ[PARAMS]
    if body:
        event["body"], event["isBase64Encoded"] = encode_body(body, headers.get("content-type", ""))
    return event


def encode_body(body: bytes, content_type: str) -> tuple[str, bool]:
    """Returns the body as text, and whether that is base64."""
    if TEXT_TYPES.match(content_type):
        with suppress(UnicodeDecodeError):
            return body.decode(), False
    return base64.b64encode(body).decode(), True


def from_result(result: Any) -> tuple[int, list[tuple[str, str]], bytes]:
    """A result with a `statusCode` describes the response. Any other is the body of a 200, as JSON."""
    if not isinstance(result, dict) or "statusCode" not in result:
        text = result if isinstance(result, str) else to_json(result)
        return 200, [("Content-Type", "application/json")], text.encode()

    status = int(result["statusCode"])
    if not 200 <= status <= 999:
        raise ValueError(f"the function returned the statusCode {status}")
    body = result.get("body")
    content_type = "text/plain; charset=utf-8"
    if body is None:
        body = b""
    elif not isinstance(body, str | bytes):
        body, content_type = to_json(body), "application/json"
    elif result.get("isBase64Encoded"):
        body = base64.b64decode(body)

    headers = [
        (name, each if isinstance(each, str) else to_json(each))
        for name, value in (result.get("headers") or {}).items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and name.lower() != "content-length"
    ]
    if not any(name.lower() == "content-type" for name, _ in headers):
        headers.append(("Content-Type", content_type))
    headers += [("Set-Cookie", cookie) for cookie in result.get("cookies") or []]
    return status, headers, body.encode() if isinstance(body, str) else body


def to_json(value: Any) -> str:
    def encode_decimal(other: object) -> float:
        if isinstance(other, Decimal):
            return float(other)
        raise TypeError(f"the function's result holds a {type(other).__name__}, which JSON cannot")

    return json.dumps(value, default=encode_decimal)


@functools.cache
def memory_limit() -> int:
    """The container's limit in bytes, or else the machine's memory."""
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text())
    except (OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
