"""Starts fresh copies of this server, so that one pod can prove that many functions load. The fetcher asks for them."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MARK = ".meitner-children"
LOOPBACK = "127.0.0.1"


def offer_children(volume: Path) -> Callable[[], None]:
    """Takes requests for children until the result is called.

    Only a container's first process does, as only that can tell whether a child has left anything behind.
    """
    if os.getpid() != 1:
        return lambda: None
    listener = socket.create_server((LOOPBACK, 0))
    # With no mark, each function is proven in a pod of its own.
    with suppress(OSError):
        (volume / MARK).write_text(str(listener.getsockname()[1]))
    thread = threading.Thread(target=serve, args=(listener,), daemon=True)
    thread.start()
    return lambda: listener.shutdown(socket.SHUT_RDWR)


def serve(listener: socket.socket) -> None:
    # Shutting the listener down makes `accept` fail.
    with listener, suppress(OSError):
        while True:
            caller, _ = listener.accept()
            with caller:
                run_child(caller)


def run_child(caller: socket.socket) -> None:
    """Runs a child until the caller ends its side of the connection."""
    before = traces()
    with socket.create_server((LOOPBACK, 0)) as placeholder:
        port = placeholder.getsockname()[1]
    variables = {**os.environ, "RUNTIME_HOST": LOOPBACK, "RUNTIME_PORT": str(port)}
    with subprocess.Popen([sys.executable, *sys.orig_argv[1:]], env=variables) as child:
        try:
            caller.sendall(f"{port}\n".encode())
            caller.recv(1)
        finally:
            child.kill()
    if traces() == before:
        caller.sendall(b"clean\n")


def traces() -> list[set[str]]:
    """The container's processes, and the files in the places where code usually writes."""
    found = []
    for directory in (
        "/proc",
        "/tmp",
        "/var/tmp",
        "/dev/shm",
        os.environ.get("TMPDIR", ""),
        os.path.expanduser("~"),
        ".",
    ):
        with suppress(OSError):
            found.append(set(os.listdir(directory)))
    return found
