"""The Python environment: loads one handler on a request of Fission's protocol v1 to v3, and then serves it."""

import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

# Dependencies that were installed beside the server come before the machine's.
sys.path.insert(1, str(Path(__file__).resolve().parent / "vendor"))

import meitner_background  # noqa: E402
import meitner_lines  # noqa: E402
from meitner_children import offer_children  # noqa: E402
from meitner_control import wait_for_function  # noqa: E402
from meitner_flask import ViewApp  # noqa: E402
from meitner_forms import Loader  # noqa: E402
from meitner_warm import warm  # noqa: E402

BACKLOG = 2048
VARIABLES_MARK = ".meitner-takes-variables"


def exit_with_stdin() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


def configure_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # As on Fission, the messages of Flask's logger are shown at every level.
    logging.getLogger().setLevel(logging.DEBUG)
    # This prints for loggers that have no handler. One on the root would make the function's `basicConfig` do nothing.
    if logging.lastResort:
        logging.lastResort.setLevel(logging.INFO)


def offer_to_take_variables(volume: Path) -> None:
    """Tells the pod's fetcher that a request to load may bring variables."""
    # An agent, such as OpenTelemetry's, gets itself imported through PYTHONPATH, and has read its variables by now.
    if not os.environ.get("PYTHONPATH"):
        # With no mark, a function gets a pod that starts with its variables.
        with suppress(OSError):
            (volume / VARIABLES_MARK).touch()


def listen(host: str | None, port: int) -> socket.socket:
    """With no host, it listens on every address of both families, or on IPv4's if the kernel has no IPv6."""
    host = host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG, dualstack_ipv6=host == "::")


def main() -> None:
    configure_output()
    # Packages are shared and may be read-only.
    sys.dont_write_bytecode = True
    volume = Path(os.environ.get("USERFUNCVOL") or "/userfunc")
    offer_to_take_variables(volume)
    # These come first, because a pod counts as ready once it listens.
    views = ViewApp(volume)
    warm(volume)
    stop_offering_children = offer_children(volume)
    listener = listen(os.environ.get("RUNTIME_HOST"), int(os.environ.get("RUNTIME_PORT") or 8888))

    if port_file := os.environ.get("RUNTIME_PORT_FILE"):
        Path(port_file).write_text(f"{listener.getsockname()[1]}\n")
    if os.environ.get("RUNTIME_EXIT_WITH_STDIN"):
        threading.Thread(target=exit_with_stdin, daemon=True).start()

    server = wait_for_function(listener, Loader(views, listener))
    stop_offering_children()
    meitner_lines.install()
    server.run()
    meitner_background.finish()


if __name__ == "__main__":
    main()
