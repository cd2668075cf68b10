"""Recovers what the client sent from the router's headers: its URL, and the route's variables."""

from collections.abc import Awaitable, Callable, Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl, unquote

Environ = dict[str, Any]
WsgiApp = Callable[[Environ, Callable[..., Any]], Iterable[bytes]]
# An ASGI scope or event.
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# Keys of a WSGI environ and of an ASGI scope.
PARAMS = "meitner.params"
WAIT_UNTIL = "meitner.wait_until"
INVOKE = "meitner.invoke"
CLIENT = "meitner.client"

UVICORN_OPTIONS: dict[str, Any] = {
    "interface": "asgi3",
    "log_config": None,
    "log_level": "warning",
    "access_log": False,
    # Only the router calls, and functions read its X-Forwarded-* headers.
    "proxy_headers": False,
    "server_header": False,
    # The router closes idle connections first, so it never sends on one that we are closing.
    "timeout_keep_alive": 600,
    # Otherwise a function's WEB_CONCURRENCY would count.
    "workers": 1,
}


def path_params(header: str) -> dict[str, str]:
    """The route's variables, by their names as the route spells them."""
    return dict(parse_qsl(header, keep_blank_values=True)) if header else {}


def is_rewritten(host: str, port: object) -> bool:
    """Whether the router has replaced the client's path and Host, as it does unless a Function has originalRequest."""
    return host.endswith(f":{port}") and (host[0].isdigit() or host[0] == "[")


def client_path(full_url: str, function: str) -> str | None:
    """The path as the client spelled it. There is none in a call by name, whose path is what follows the name."""
    path = full_url.partition("?")[0]
    return None if f"{path}/".startswith(("/fission-function/", f"/call/{function}/")) else path


def scheme(listed: str | None, standard: str | None) -> str:
    return "https" if forwarded("proto", listed, standard) == "https" else "http"


def forwarded(field: str, listed: str | None, standard: str | None) -> str | None:
    """What the first proxy said of the client's request: in an X-Forwarded-* header, or else in Forwarded."""
    if listed:
        return listed.partition(",")[0].strip()
    for pair in (standard or "").partition(",")[0].split(";"):
        name, _, value = pair.strip().partition("=")
        if name.lower() == field:
            return value.strip('"')
    return None


def with_client_url(app: WsgiApp) -> WsgiApp:
    """Makes each request look as the client sent it."""

    def restore(environ: Environ, start_response: Callable[..., Any]) -> Iterable[bytes]:
        if is_rewritten(environ.get("HTTP_HOST", ""), environ["SERVER_PORT"]):
            standard = environ.get("HTTP_FORWARDED")
            full_url = environ.get("HTTP_X_FISSION_FULL_URL", "")
            if path := client_path(full_url, environ.get("HTTP_X_FISSION_FUNCTION_NAME", "")):
                environ["REQUEST_URI"] = full_url
                environ["PATH_INFO"] = unquote(path, "latin-1")
            if host := forwarded("host", environ.get("HTTP_X_FORWARDED_HOST"), standard):
                environ["HTTP_HOST"] = host
            environ["wsgi.url_scheme"] = scheme(environ.get("HTTP_X_FORWARDED_PROTO"), standard)
        return app(environ, start_response)

    return restore


def status_line(status: int) -> str:
    try:
        return f"{status} {HTTPStatus(status).phrase}"
    except ValueError:
        return f"{status} Unknown"


def send_text(start_response: Callable[..., Any], status: int, text: str) -> list[bytes]:
    start_response(status_line(status), [("Content-Type", "text/plain; charset=utf-8")])
    return [text.encode(errors="replace")]
