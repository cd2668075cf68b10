"""The same work at one size and at ten times that."""

from benchmarks.deploys import Specs
from benchmarks.machine import load, milliseconds, settle
from benchmarks.results import GROWTH
from benchmarks.serving import start_instant_function
from harness import Kubectl, condition, eventually
from harness.node import mebibytes, of_pod

REPOSITORIES = 10


def record_memory(it, record, suffix):
    for name in ("router", "executor", "reconciler"):
        record(f"{name} MiB{suffix}", mebibytes(of_pod(it.home.ready_pods(f"svc={name}")[0])))


def functions(it, record):
    """Each function has a Package and a route of its own."""
    for count, suffix in [(it.options.functions, ""), (10 * it.options.functions, GROWTH)]:
        if suffix:
            with it.emptied():
                pass
        specs = Specs(it, count)
        record(f"first deploy s{suffix}", milliseconds(specs.deploy) / 1000)
        specs.time_changes(record, f"one change ms{suffix}")
        record_memory(it, record, f" with many functions{suffix}")
        start_instant_function(it)
        _, cpu, _ = load([f"{it.router.url}/instant"], it.options.seconds, 16, of_pod(it.router_pod))
        record(f"router CPU us among many routes{suffix}", cpu)


def repositories(it, record):
    """Each has a namespace and one function, whose pod is started to prove it."""
    namespaces = []

    def connect(batch):
        for specs in batch:
            specs.project.connect()
        for specs in batch:
            eventually(lambda specs=specs: condition(specs.project.repository())["status"] == "True", 1800)

    try:
        for count, suffix in [(REPOSITORIES, ""), (10 * REPOSITORIES, GROWTH)]:
            batch = []
            for number in range(count):
                namespaces.append(Kubectl.create_namespace("bench"))
                batch.append(Specs(it, 1, prefix=f"r{len(suffix)}x{number}x", kube=namespaces[-1]))
                batch[-1].prepare("first")
                batch[-1].send()
            settle()
            record(f"all repositories live s{suffix}", milliseconds(lambda batch=batch: connect(batch)) / 1000)
            record_memory(it, record, f" with many repositories{suffix}")
    finally:
        for kube in namespaces:
            kube.delete_namespace()
