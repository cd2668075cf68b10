"""The processes on the test cluster's node. These fail anywhere else."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def address() -> str:
    assert "MEITNER_TEST_NODE_IP" in os.environ, "this test needs `tests/cluster run`"
    return os.environ["MEITNER_TEST_NODE_IP"]


def processes(program: str, variable: str = "") -> list[int]:
    """Those that run the program, and have that among their variables. The node sees only its own."""
    address()
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (path / "comm").read_text().strip() == program[:15] and variable.encode() in (
                path / "environ"
            ).read_bytes():
                found.append(int(path.name))
    return found


def kill(program: str, variable: str = "") -> None:
    [pid] = processes(program, variable)
    os.kill(pid, signal.SIGKILL)


@contextmanager
def frozen(program: str, variable: str = "") -> Iterator[None]:
    [pid] = processes(program, variable)
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
