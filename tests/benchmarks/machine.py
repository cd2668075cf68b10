"""Measuring on the test cluster's node, where pods' processes and addresses are in reach."""

import os
import re
import time
from pathlib import Path

from harness import run


def cpu_seconds(pids):
    ticks = sum(
        int(it) for pid in pids for it in Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    )
    return ticks / os.sysconf("SC_CLK_TCK")


def settle(patience=30):
    """Waits until the machine is nearly idle, so that one measurement's aftermath is not in the next."""

    def idle():
        # What a hypervisor takes is not ours to wait for.
        unused, waiting, _, _, stolen = map(int, Path("/proc/stat").read_text().split()[4:9])
        return (unused + waiting + stolen) / os.sysconf("SC_CLK_TCK") / os.cpu_count()

    end = time.monotonic() + patience
    while time.monotonic() < end:
        before = idle()
        time.sleep(0.5)
        if idle() - before > 0.85 * 0.5:
            return


def milliseconds(action):
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def load(target, seconds, connections=16, watched=()):
    """Returns the good answers a second, the CPU microseconds that `watched` spent on each, and the failures."""
    before = cpu_seconds(watched)
    text = run("wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", *target).stdout
    spent, total = cpu_seconds(watched) - before, int(re.search(r"(\d+) requests in", text)[1])
    refused = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", text)))
    broken = sum(map(int, re.findall(r"(?:connect|read|write|timeout) (\d+)", text)))
    rate = float(re.search(r"Requests/sec:\s+(\S+)", text)[1]) * (total - refused) / max(total, 1)
    return rate, 1e6 * spent / max(total - refused, 1), refused + broken
