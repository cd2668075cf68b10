"""Measuring on the test cluster's node, where pods' processes and addresses are in reach."""

import os
import re
import selectors
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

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


def compare_rates(urls, seconds, record):
    """Records the rate of each URL, by its name. Each is warmed first, as its code may be compiled while it runs."""
    for url in urls.values():
        load([url], 1)
    settle()
    # In turns, as the scheduler's placing of three busy processes on two cores changes a rate by a third.
    for name, url in [*urls.items()] * 3:
        rate, _, failures = load([url], seconds)
        assert failures == 0, f"{failures} requests to {name} failed"
        record(f"{name} requests/s", rate)


def waits(url, ending, seconds, connections):
    """Opens all connections at once, and keeps each busy. Returns the milliseconds that each request waited.

    wrk would leave out the longest waits: those for a connection, and those that are not over at the end.
    """
    address = urlsplit(url)
    request = f"GET {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode()
    selector, asked_at, found = selectors.DefaultSelector(), {}, []
    for _ in range(connections):
        client = socket.socket(socket.AF_INET6 if ":" in address.hostname else socket.AF_INET)
        client.setblocking(False)
        asked_at[client] = time.perf_counter()
        client.connect_ex((address.hostname, address.port))
        selector.register(client, selectors.EVENT_WRITE)
    end = time.perf_counter() + seconds
    while asked_at:
        ready = selector.select(60)
        assert ready, f"{len(asked_at)} requests got no answer"
        for key, event in ready:
            client = key.fileobj
            if event == selectors.EVENT_WRITE:
                selector.modify(client, selectors.EVENT_READ)
                client.send(request)
                continue
            answer = client.recv(4096)
            assert answer.startswith(b"HTTP/1.1 200") or answer.endswith(ending), answer
            if not answer.endswith(ending):
                continue
            now = time.perf_counter()
            found.append(1000 * (now - asked_at[client]))
            asked_at[client] = now
            if now < end:
                client.send(request)
            else:
                selector.unregister(client)
                client.close()
                del asked_at[client]
    return found
