"""Loads a handler, decides which form it has, and makes the server for that form."""

import inspect
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from meitner_dispatch import WsgiServer
from meitner_flask import ViewApp, forget_modules, found_in, view_app_for
from meitner_lambda import lambda_app
from meitner_loader import CannotServe, add_to_path, describe_failure, load_function
from meitner_request import WsgiApp, with_client_url

LOAD_PATHS = ("/specialize", "/v2/specialize")
# What the server has imported, and would otherwise hide the package's own versions. The server keeps its own.
SERVER_MODULES = {"uvicorn", "uvloop", "httptools", "h11", "typing_extensions"}
FORMS = ("fission", "request", "lambda", "wsgi", "asgi")
# The form of a decorated function, by its parameters.
WRAPPED_FORMS = {
    ("event", "context"): "lambda",
    ("environ", "start_response"): "wsgi",
    ("scope", "receive", "send"): "asgi",
}


class Server(Protocol):
    def run(self) -> None:
        """Serves until a signal, and then until the requests in flight are answered."""


class Loader:
    """Carries out requests to load. `server` is set by the first that succeeds."""

    def __init__(self, views: ViewApp, listener: socket.socket) -> None:
        self.server: Server | None = None
        self._listener = listener
        self._views = views
        # It is made now, of the server's own modules, and no request waits for that.
        self._wsgi_server = WsgiServer(listener, dict.fromkeys(LOAD_PATHS, self.load))

    def load(self, path: str, body: bytes) -> tuple[int, str]:
        """Returns the status and text of the answer."""
        request = parse_object(body)
        if path == "/specialize":
            request = {"filepath": str(self._views.volume / "user"), "variables": request.get("variables")}
        if not isinstance(request.get("filepath"), str):
            return 400, "invalid load request: expected a JSON object with a filepath"
        try:
            # Functions that share a process share its variables.
            if self.server is None and request.get("variables"):
                os.environ.update(request["variables"])
                time.tzset()
            self._load(Path(request["filepath"]), request.get("functionName") or "")
        except (Exception, SystemExit) as error:
            cause = describe_failure(error)
            print(cause, file=sys.stderr)
            return 500, cause
        return 200, ""

    def _load(self, package: Path, entry_point: str) -> None:
        directories = add_to_path(package, entry_point)
        self._views = view_app_for(directories, self._views)
        if own := found_in(directories, SERVER_MODULES):
            forget_modules(own)
        # As on Fission, a module may use `current_app` while it is imported.
        with self._views.importing():
            function = load_function(package, entry_point)
        form = os.environ.get("HANDLER_FORM") or infer_form(function)
        if form not in FORMS:
            raise CannotServe(f"HANDLER_FORM is {form!r}, and must be one of: {', '.join(FORMS)}")

        if form == "asgi" and self.server is None:
            from meitner_asgi import AsgiServer

            self.server = AsgiServer(function, self._listener)
        elif form == "asgi":
            raise CannotServe("an ASGI app cannot replace a function that is loaded already")
        else:
            self._wsgi_server.app = self._wsgi_app(form, function)
            self._wsgi_server.drain_on_signals()
            self.server = self._wsgi_server

    def _wsgi_app(self, form: str, function: Callable[..., Any]) -> WsgiApp:
        if form == "wsgi":
            return with_client_url(function)
        if form == "lambda":
            return with_client_url(lambda_app(function))
        app = self._views.serving(function, takes_request=form == "request")
        return with_client_url(app) if form == "request" or inspect.iscoroutinefunction(function) else app


def infer_form(function: Callable[..., Any]) -> str:
    """Fission calls a function with no arguments, so whatever needs some has another form."""
    names = required_parameters(function, follow_wrapped=False)
    if not names:
        # A decorator may supply the arguments itself, or pass on those that it gets. Only their names can tell.
        wrapped = required_parameters(function, follow_wrapped=True) if takes_any_arguments(function) else []
        return WRAPPED_FORMS.get(tuple(name.strip("_") for name in wrapped), "fission")
    if len(names) == 1 and names[0].strip("_") != "event":
        return "request"
    if len(names) == 2 and (names[0].strip("_") in ("environ", "env") or "start" in names[1]):
        return "wsgi"
    if len(names) <= 2:
        return "lambda"
    if len(names) == 3 and (is_async(function) or names[0] == "scope"):
        return "asgi"
    raise CannotServe(
        f"the function takes ({', '.join(names)}); a handler takes (), (request), (event, context), "
        "(environ, start_response) or (scope, receive, send)"
    )


def parameters(function: Callable[..., Any], follow_wrapped: bool) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (TypeError, ValueError):
        # Some functions that are written in C do not say.
        return []


def required_parameters(function: Callable[..., Any], follow_wrapped: bool) -> list[str]:
    required = [each for each in parameters(function, follow_wrapped) if each.default is each.empty]
    if not follow_wrapped and (keywords := [each.name for each in required if each.kind is each.KEYWORD_ONLY]):
        raise CannotServe(f"the function needs the keyword argument {keywords[0]!r}, which no request can give it")
    return [each.name for each in required if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def takes_any_arguments(function: Callable[..., Any]) -> bool:
    return any(each.kind is each.VAR_POSITIONAL for each in parameters(function, follow_wrapped=False))


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def parse_object(body: bytes) -> dict[str, Any]:
    """Anything but a JSON object counts as an empty one."""
    try:
        parsed = json.loads(body)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
