"""Runs a function as a Flask view, on the package's own Flask and Werkzeug if it has them."""

import functools
import importlib
import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from meitner_background import resolve
from meitner_request import CLIENT, INVOKE, PARAMS, WAIT_UNTIL, WsgiApp

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
# What is imported before a package arrives, and would otherwise hide the package's own versions.
FLASK_MODULES = {"flask", "werkzeug", "jinja2", "markupsafe", "itsdangerous", "click", "blinker"}


class ViewApp:
    """A Flask app with one view for all paths. Making it proves that Flask works, and warms it up."""

    def __init__(self, volume: Path) -> None:
        flask = importlib.import_module("flask")
        self.volume = volume
        self._request = flask.request
        self._app = create_app(flask, volume, self._invoke)
        self._function: Callable[[], Any] = lambda: ""
        # Flask forbids further setup after an app's first request, and a function's module may do some.
        trial = create_app(flask, volume, self._invoke)
        with trial.test_request_context():
            trial.full_dispatch_request()

    def importing(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = self._app.test_request_context()
        return context

    def serving(self, function: Callable[..., Any], takes_request: bool) -> WsgiApp:
        self._function = (lambda: function(self._request._get_current_object())) if takes_request else function
        app: WsgiApp = self._app
        return app

    def _invoke(self, _path: str = "") -> Any:
        return resolve(self._function())


def create_app(flask: Any, volume: Path, view: Callable[..., Any]) -> Any:
    app = flask.Flask("function", static_folder=None, root_path=str(volume))
    details = {
        "path_params": property(lambda request: request.environ.get(PARAMS, {})),
        "wait_until": property(lambda request: request.environ[WAIT_UNTIL]),
        "invoke": property(lambda request: request.environ[INVOKE]),
        "meitner": property(lambda request: request.environ[CLIENT]),
    }
    app.request_class = type("Request", (flask.Request,), details)
    app.url_map.merge_slashes = False
    app.add_url_rule("/", "invoke", view, methods=METHODS)
    app.add_url_rule("/<path:_path>", "invoke", view, methods=METHODS)
    skip_routing(app)
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    app.logger.handlers = [handler]
    app.logger.propagate = False
    return app


def skip_routing(app: Any) -> None:
    """Routing is a quarter of Flask's work, and has nothing to decide unless the function has set up some."""
    create_adapter = app.create_url_adapter
    rules = {rule.rule: rule for rule in app.url_map.iter_rules()}

    class LazyAdapter:
        """It knows the match, and makes the real adapter for anything else, such as `url_for`."""

        def __init__(self, request: Any) -> None:
            self._request = request

        def match(self, *arguments: Any, **options: Any) -> Any:
            if arguments or options != {"return_rule": True}:
                return self._real.match(*arguments, **options)
            path = self._request.path[1:]
            return (rules["/<path:_path>"], {"_path": path}) if path else (rules["/"], {})

        @functools.cached_property
        def _real(self) -> Any:
            return create_adapter(self._request)

        def __getattr__(self, name: str) -> Any:
            return getattr(self._real, name)

    def create_lazily(request: Any) -> Any:
        has_own_setup = len(app.view_functions) > 1 or app.config.get("TRUSTED_HOSTS") or app.config["SERVER_NAME"]
        if request is None or has_own_setup or request.method not in METHODS:
            return create_adapter(request)
        return LazyAdapter(request)

    app.create_url_adapter = create_lazily


def view_app_for(directories: list[Path], current: ViewApp) -> ViewApp:
    """Imports Flask again if the package, whose directories are on the path by now, has any part of it."""
    own = found_in(directories, FLASK_MODULES)
    if not own:
        return current
    previous = forget_modules(FLASK_MODULES)
    try:
        return ViewApp(current.volume)
    except Exception as error:
        # The function still gets its own versions of all but Flask, whose `request` it must share with the server.
        names = ", ".join(sorted(own))
        print(f"Flask does not work with the package's {names} ({error!r}); using the server's Flask", file=sys.stderr)
        forget_modules(FLASK_MODULES)
        kept = FLASK_MODULES - own | {"flask"}
        sys.modules.update({name: module for name, module in previous.items() if name.partition(".")[0] in kept})
        return current


def found_in(directories: list[Path], packages: set[str]) -> set[str]:
    paths = [str(directory) for directory in directories]
    return {name for name in packages if (spec := PathFinder.find_spec(name, paths)) and spec.origin}


def forget_modules(packages: set[str]) -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}
