"""Python loads this before an app. It tells `meitner_lines` of each request that a known server takes.

Nothing else happens until the app imports such a server, so any other Python program runs as it would.
"""

from __future__ import annotations

import os
import site
import sys

# Importing `typing` would slow every start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

REQUEST_ID = "X-Fission-Request-Id"


def follow_uvicorn(module: Any, lines: Any) -> None:
    run_asgi = module.RequestResponseCycle.run_asgi

    async def run_in_request(cycle: Any, *given: Any, **named: Any) -> Any:
        lines.begin_asgi(cycle.scope["headers"])
        try:
            return await run_asgi(cycle, *given, **named)
        finally:
            lines.end()

    module.RequestResponseCycle.run_asgi = run_in_request


def follow_gunicorn_start(module: Any, lines: Any) -> None:
    create = module.create

    def create_in_request(*given: Any, **named: Any) -> Any:
        response, environ = create(*given, **named)
        lines.begin(environ.get("HTTP_X_FISSION_REQUEST_ID"), environ.get("HTTP_BAGGAGE"))
        return response, environ

    module.create = create_in_request


def follow_gunicorn_end(module: Any, lines: Any) -> None:
    """The access log is told of every request, after any error has been logged."""
    access = module.Logger.access

    def log_and_end(*given: Any, **named: Any) -> None:
        access(*given, **named)
        lines.end()

    module.Logger.access = log_and_end


def follow_http_server(module: Any, lines: Any) -> None:
    """The development servers of Flask and Django are built on it too."""
    parse_request = module.BaseHTTPRequestHandler.parse_request

    def parse_and_begin(handler: Any) -> Any:
        lines.end()
        if is_valid := parse_request(handler):
            lines.begin(handler.headers.get(REQUEST_ID), handler.headers.get("Baggage"))
        return is_valid

    module.BaseHTTPRequestHandler.parse_request = parse_and_begin


SERVERS = {
    "uvicorn.protocols.http.h11_impl": follow_uvicorn,
    "uvicorn.protocols.http.httptools_impl": follow_uvicorn,
    "gunicorn.http.wsgi": follow_gunicorn_start,
    "gunicorn.glogging": follow_gunicorn_end,
    "http.server": follow_http_server,
}


def follow(name: str, module: Any) -> None:
    is_first = "meitner_lines" not in sys.modules
    try:
        import meitner_lines

        if is_first:
            meitner_lines.install()
        SERVERS[name](module, meitner_lines)
    except (AttributeError, ImportError) as error:
        print(f"meitner: lines will not name their request with this version of {name}: {error}", file=sys.stderr)


class ServerFinder:
    """Finds a server's module as Python would, and has it followed once it has run."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name not in SERVERS:
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        exec_module = spec.loader.exec_module

        def exec_and_follow(module: Any) -> None:
            exec_module(module)
            follow(name, module)

        spec.loader.exec_module = exec_and_follow  # type: ignore[method-assign]
        return spec


# This file's directory has taken the place of the user's own packages.
own_packages = os.path.expanduser(f"~/.local/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
if os.path.isdir(own_packages):
    site.addsitedir(own_packages)
# It stands just before Python's own finder, so that an agent which watches imports still sees these.
sys.meta_path.insert(len(sys.meta_path) - 1, ServerFinder())
