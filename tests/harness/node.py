"""The processes of the test cluster, on all its nodes. These fail anywhere else."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.manifests import Object


def address() -> str:
    """Where the tests run, beside the control plane and Gitea. Every pod can call it."""
    assert "MEITNER_TEST_NODE_IP" in os.environ, "this test needs `tests/cluster run`"
    return os.environ["MEITNER_TEST_NODE_IP"]


def processes(program: str, variable: str = "") -> list[int]:
    """Those that run the program, and have that among their variables. Tests see only the cluster's own."""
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


def of_pod(pod: Object, container: str = "") -> list[int]:
    statuses = [it for it in pod["status"]["containerStatuses"] if container in ("", it["name"])]
    ids, found = [it["containerID"].split("//")[1] for it in statuses], []
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [int(path.name)] * any(it in (path / "cgroup").read_text() for it in ids)
    assert found, f"the processes of {pod['metadata']['name']} are not in this cluster"
    return found


def mebibytes(pids: list[int], field: str = "VmRSS") -> float:
    return sum(int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) for pid in pids) / 1024


def proportional_mebibytes(pids: list[int]) -> float:
    """A page that several processes map counts once."""
    return sum(int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) for pid in pids) / 1024


@contextmanager
def thawed(pids: list[int]) -> Iterator[None]:
    """Lets the processes go on at the end."""
    try:
        yield
    finally:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


@contextmanager
def frozen(program: str, variable: str = "") -> Iterator[None]:
    [pid] = processes(program, variable)
    os.kill(pid, signal.SIGSTOP)
    with thawed([pid]):
        yield


def strike(how: str, pids: list[int], seconds: float = 0) -> None:
    """Has the processes `killed`, or `frozen` for that long."""
    first, *others = sorted(pids)
    blow = signal.SIGKILL if how == "killed" else signal.SIGSTOP
    os.kill(first, blow)
    for pid in others:
        # They end with their container's first process.
        with suppress(ProcessLookupError):
            os.kill(pid, blow)
    if how == "frozen":
        with thawed(pids):
            time.sleep(seconds)
