"""The Python environment: Fission's protocol v1 to v3, on Flask and waitress."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from wsgiref.util import is_hop_by_hop

# Dependencies that were installed beside the server come before the machine's.
sys.path.insert(1, str(Path(__file__).resolve().parent / "vendor"))

from flask import Flask, Response, request  # noqa: E402
from flask.typing import ResponseReturnValue  # noqa: E402

from meitner_dispatch import Server  # noqa: E402
from meitner_loader import describe_failure, load_function  # noqa: E402

METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
PLAIN_TEXT = {"Content-Type": "text/plain; charset=utf-8"}


class Environment(Flask):
    def __init__(self, volume: Path) -> None:
        super().__init__("function", static_folder=None, root_path=str(volume))
        self.volume = volume
        self.function: Callable[[], Any] | None = None
        self.url_map.merge_slashes = False
        self.add_url_rule("/specialize", view_func=self.load_v1, methods=["POST"])
        self.add_url_rule("/v2/specialize", view_func=self.load_v2, methods=["POST"])
        self.add_url_rule("/healthz", "healthz", lambda: "")
        self.add_url_rule("/", "invoke", self.invoke, methods=METHODS)
        self.add_url_rule("/<path:_path>", "invoke", self.invoke, methods=METHODS)
        self.after_request(drop_connection_headers)

    def load_v1(self) -> ResponseReturnValue:
        return self.load(self.volume / "user", "")

    def load_v2(self) -> ResponseReturnValue:
        body = request.get_json(force=True, silent=True)
        if not isinstance(body, dict) or not isinstance(body.get("filepath"), str):
            return "invalid load request: expected a JSON object with a filepath", 400, PLAIN_TEXT
        return self.load(Path(body["filepath"]), body.get("functionName") or "")

    def load(self, package: Path, entry_point: str) -> ResponseReturnValue:
        try:
            self.function = load_function(package, entry_point)
        except (Exception, SystemExit) as error:
            cause = describe_failure(error)
            print(cause, file=sys.stderr)
            return cause, 500, PLAIN_TEXT
        return ""

    def invoke(self, _path: str = "") -> Any:
        if self.function is None:
            return "no function is loaded", 500, PLAIN_TEXT
        return self.function()


def drop_connection_headers(response: Response) -> Response:
    """waitress refuses these, and event streams often set `Connection: keep-alive`."""
    for name in [name for name, _ in response.headers if is_hop_by_hop(name)]:
        response.headers.remove(name)
    return response


def exit_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # Packages are shared and may be read-only.
    sys.dont_write_bytecode = True

    app = Environment(Path(os.environ.get("USERFUNCVOL") or "/userfunc"))
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
    app.logger.handlers = [handler]
    app.logger.propagate = False
    # As on Fission, a function's messages are shown at every level.
    logging.getLogger().setLevel(logging.DEBUG)

    server = Server(app, os.environ.get("RUNTIME_HOST") or "0.0.0.0", int(os.environ.get("RUNTIME_PORT") or 8888))

    @app.after_request
    def free_the_main_thread(response: Response) -> Response:
        if not response.is_streamed:
            server.function_returned()
        return response

    if port_file := os.environ.get("RUNTIME_PORT_FILE"):
        Path(port_file).write_text(f"{server.port}\n")
    if os.environ.get("RUNTIME_EXIT_WITH_STDIN"):
        threading.Thread(target=exit_with_stdin, daemon=True).start()
    server.run()


if __name__ == "__main__":
    main()
