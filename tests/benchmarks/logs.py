"""What keeping logs costs on the warm path, and how a search for one request grows with the lines."""

import tempfile
import time
from statistics import median

from benchmarks.machine import load, milliseconds, settle
from benchmarks.serving import start_instant_function
from harness import eventually
from harness.storage import LOGS, Storage, log_line

BATCH_LINES = 8000
LINES_PER_REQUEST = 4


def measure(it, record):
    warm_rate(it, record)
    search(record)


def warm_rate(it, record):
    def restart_routers(url):
        it.home("set", "env", "deployment/router", f"MEITNER_LOGS_URL={url}")
        it.home("rollout", "status", "deployment/router", "--timeout=60s")
        eventually(lambda: len(it.home.items("pods", "svc=router")) == replicas)

    def rates(name):
        url = f"{it.router.url}/instant"
        eventually(lambda: it.router.text("/instant"))
        settle()
        # With no pause between them, so that storing and merging the lines of one falls into the next.
        for _ in range(3):
            rate, _, failures = load([url], it.options.seconds)
            assert failures == 0, f"{failures} requests failed"
            record(name, rate)

    replicas = it.home.get("deployment", "router")["spec"]["replicas"]
    start_instant_function(it)
    try:
        restart_routers("")
        rates("unlogged requests/s")
    finally:
        restart_routers("http://storagesvc")
    rates("logged requests/s")


def search(record):
    """It calls a storagesvc of its own directly, so that no fixed cost of the API or the command hides the growth.

    That is the `meitner` in $MEITNER_TEST_BINARIES, which should be a release build.
    """

    def send(batch):
        body = template.replace(b"SECOND", str(first + batch).encode()).replace(b"BATCH", b"%05d" % batch)
        while (status := store.post_logs(LOGS, body).status) == 503:
            time.sleep(0.05)
        assert status == 200

    def time_searches(name, batches):
        # storagesvc stores the last lines within ten seconds.
        time.sleep(11)
        settle()
        times = []
        for step in range(100):
            request, found = f"{step * batches // 100:05}-{step:031}", []
            times.append(milliseconds(lambda r=request, f=found: f.extend(store.search_logs("bench", request=r))))
            assert len(found) == LINES_PER_REQUEST, found
        record(name, median(times))

    first, million = int(time.time()) - 2000, 1_000_000 // BATCH_LINES
    template = b"".join(
        log_line("bench", "api", f"SECOND{n:09}", f"BATCH-{n // LINES_PER_REQUEST:031}", f"step {n} of the order")
        for n in range(BATCH_LINES)
    )
    with tempfile.TemporaryDirectory() as directory, Storage("--directory", directory).ready() as store:
        for batch in range(million):
            send(batch)
        time_searches("search in 1 million ms", million)
        for batch in range(million, 10 * million):
            send(batch)
        time_searches("search in 10 million ms", 10 * million)
