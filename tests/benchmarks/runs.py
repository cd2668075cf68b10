"""Three-step runs, beside DBOS on the same PostgreSQL and beside Restate. Each is started over HTTP, and is durable."""

import json
import re
import time
from statistics import median

from benchmarks.background import PAUSE, SAMPLES, on_postgres
from benchmarks.client import JSON, WAIT, Client, send_many
from benchmarks.machine import milliseconds, settle
from benchmarks.run_peers import INPUT, OUTPUT, dbos, restate
from harness import eventually
from harness.manifests import fission

# For each of `--seconds`.
RUNS = 500
TURNS = 3
STEP = "module.exports = (req, res) => res.json({ steps: req.body.steps + 1 });"


class Ours:
    """It has the methods of a peer."""

    def __init__(self, it):
        task = {"type": "Task", "function": {"name": "step"}}
        states = {"one": {**task, "next": "two"}, "two": {**task, "next": "three"}, "three": {**task, "end": True}}
        it.kube.apply(it.environment("node", it.options.env_image, 0))
        it.apply_function(
            "step", "node", STEP, requestsPerPod=1000, idletimeout=900, invocation={"maxConcurrency": 128}
        )
        it.kube.apply(
            fission("Workflow", "run", startAt="one", states=states),
            fission("HTTPTrigger", "run", relativeurl="/run", methods=["POST"], functionref={"workflow": "run"}),
        )
        [store] = it.home.ready_pods("svc=storagesvc")
        self._metrics, self._url = it.home.pod(store, 8080), it.router.url
        self._client, self._started = Client(self._url), []
        eventually(lambda: self.run_one() == OUTPUT)

    def run_one(self):
        return self._client.send("POST", "/run", INPUT, {**JSON, **WAIT})[1].get("output")

    def start_many(self, count):
        self._started = send_many(self._url, "POST", "/run", count, INPUT, JSON)

    def is_idle(self):
        return re.search(r"(?m)^meitner_store_runs (\d+)", self._metrics.text("/metrics"))[1] == "0"

    def check(self):
        for answer in self._started:
            assert self._client.get(f"/.meitner/runs/{json.loads(answer)['runId']}").get("output") == OUTPUT


def rate(system, count):
    """The runs a second, from the first start to the last end."""

    def run_all():
        system.start_many(count)
        end = time.monotonic() + 600
        while not system.is_idle():
            assert time.monotonic() < end, "the runs do not end"
            time.sleep(0.02)

    settle(3)
    elapsed = milliseconds(run_all)
    system.check()
    return 1000 * count / elapsed


def latencies(systems):
    """For each idle system, the median milliseconds from the start of a run until its client has the output.

    They take turns run by run, as the machine's speed changes from one second to the next.
    """

    def time_one(system):
        def run_one():
            assert system.run_one() == OUTPUT

        time.sleep(PAUSE)
        return milliseconds(run_one)

    settle(3)
    turns = [{name: time_one(system) for name, system in systems.items()} for _ in range(SAMPLES)]
    return {name: median(turn[name] for turn in turns) for name in systems}


def compare(systems, count, record):
    """Records each system's figures, with its name before them. They take turns, after one in which each warms up."""
    for system in systems.values():
        rate(system, count // 2)
    for name, system in [*systems.items()] * TURNS:
        record(f"{name}runs/s", rate(system, count))
    for name, latency in latencies(systems).items():
        record(f"{name}run ms", latency)


def measure(it, record):
    count = RUNS * it.options.seconds
    with on_postgres(it) as postgres, dbos(it.options, postgres.create_database()) as peer:
        compare({"": Ours(it), "DBOS ": peer}, count, record)
    # It is busy even when it has no work, so it runs after the others.
    with restate(it.options) as peer:
        compare({"Restate ": peer}, count, record)
