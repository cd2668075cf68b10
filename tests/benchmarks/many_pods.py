"""A simulation of a large cluster: the real API server holds nodes and function pods for which nothing runs.

The pods are copies of real ones. Each has an address on loopback where nothing listens, so an executor that starts
adopts it by its labels, and then keeps it as it would a real instance.
"""

import copy
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

from benchmarks.machine import cpu_seconds
from benchmarks.results import GROWTH
from harness import eventually
from harness.installation import leader, settled
from harness.kube import api_proxy
from harness.manifests import image, literal
from harness.node import frozen, kill, mebibytes, of_pod, processes

NODES, FUNCTIONS, CHANGES, QUIET_SECONDS = 100, 10, 200, 15
LABEL = "simulated"
FIRST_ADDRESS = IPv4Address("127.1.0.1")
PATCH = {"Content-Type": "application/merge-patch+json"}


def write(method, path, body, **options):
    response = api_proxy().request(method, path, json=body, **options)
    assert response.status < 300, response


def for_each(action, items):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(action, items))


def add_node(number):
    metadata = {"name": f"{LABEL}-{number}", "labels": {LABEL: "true"}}
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    write("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})


def add_pod(collection, model, number):
    pod, name, address = copy.deepcopy(model), f"{LABEL}-{number}", str(FIRST_ADDRESS + number)
    kept = {key: pod["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")}
    pod["metadata"] = {**kept, "name": name}
    pod["metadata"]["labels"][LABEL] = "true"
    pod["spec"]["nodeName"] = f"{LABEL}-{number % NODES}"
    pod["status"] |= {"podIP": address, "podIPs": [{"ip": address}]}
    write("POST", collection, pod)
    write("PUT", f"{collection}/{name}/status", pod)


def start_models(it):
    """Returns one real pod of each function."""
    it.kube.apply(it.environment("binary", image("env-binary"), 2))
    archive = {"deployment": {"type": "literal", **literal("echo")}}
    names = [f"f{number}" for number in range(FUNCTIONS)]
    for name in names:
        it.kube.apply(*it.function(name, "binary", archive, concurrency=10_000, idletimeout=86_400))
    for name in names:
        eventually(lambda name=name: it.router.get(f"/{name}").status == 200)
    return [eventually(lambda name=name: it.kube.ready_pods(f"functionName={name}"))[0] for name in names]


def record_costs(it, record, count, suffix):
    def instances():
        return sum(function["status"].get("activePods", 0) for function in it.kube.items("functions"))

    def pids(component):
        return of_pod(it.home.ready_pods(f"svc={component}")[0])

    def touch(number):
        annotations = {"annotations": {LABEL: str(count)}}
        path = f"/api/v1/namespaces/{it.kube.namespace}/pods/{LABEL}-{number}"
        write("PATCH", path, {"metadata": annotations}, headers=PATCH)

    eventually(lambda: instances() >= count, 900)
    executor = eventually(lambda: pids("executor"))
    record(f"executor CPU s to adopt the pods{suffix}", cpu_seconds(executor))

    watched = {"executor": executor, "router": pids("router")}
    before = {name: cpu_seconds(it) for name, it in watched.items()}
    time.sleep(QUIET_SECONDS)
    for name, found in watched.items():
        record(f"idle {name} CPU ms a second{suffix}", 1000 * (cpu_seconds(found) - before[name]) / QUIET_SECONDS)

    began = cpu_seconds(executor)
    for number in range(CHANGES):
        touch(number)
        time.sleep(0.05)
    record(f"executor CPU ms for a pod's change{suffix}", 1000 * (cpu_seconds(executor) - began) / CHANGES)

    for name, found in {**watched, "reconciler": pids("reconciler"), "API server": processes("kube-apiserver")}.items():
        record(f"{name} MiB with many pods{suffix}", mebibytes(found))
    record(f"executor's most MiB with many pods{suffix}", mebibytes(executor, "VmHWM"))
    assert instances() >= count, "the executor has dropped simulated instances"


def measure(it, record):
    collection = f"/api/v1/namespaces/{it.kube.namespace}/pods"
    # The executor is stopped for minutes, and must not be restarted for that.
    no_probe = [{"op": "remove", "path": "/spec/template/spec/containers/0/livenessProbe"}]
    it.home("patch", "deployment/executor", "--type=json", "--patch", json.dumps(no_probe))
    it.home("rollout", "status", "deployment/executor")
    settled(it.home)
    models = start_models(it)
    # It would find the nodes silent, and evict their pods.
    with frozen("kube-controller-manager"):
        try:
            for_each(add_node, range(NODES))
            present = 0
            for count, suffix in [(it.options.pods // 10, ""), (it.options.pods, GROWTH)]:
                # An executor that runs deletes the pods that it has not made.
                executor = ("meitner", f"POD_NAME={leader(it.home, 'executor')}")
                for pid in processes(*executor):
                    os.kill(pid, signal.SIGSTOP)
                for_each(lambda number: add_pod(collection, models[number % FUNCTIONS], number), range(present, count))
                kill(*executor)
                present = count
                record_costs(it, record, count, suffix)
        finally:
            for path in (collection, "/api/v1/nodes"):
                # A large collection takes several tries, as the API server gives each a minute.
                raw = f"{path}?labelSelector={LABEL}&gracePeriodSeconds=0"
                eventually(lambda raw=raw: it.kube("delete", "--raw", raw), 1800)
    it.home("rollout", "undo", "deployment/executor")
