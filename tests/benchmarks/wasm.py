"""Many small WebAssembly functions in one namespace, and the host beside `wasmtime serve`."""

import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.machine import load, milliseconds, settle
from harness import Background, Endpoint, Gitea, Project, condition, eventually, free_port, unique
from harness.manifests import executor, fission, route
from harness.node import mebibytes, of_pod
from harness.wasm import module

FIRST_REQUESTS = 21


def specs(count):
    """They share a module, and differ in a variable."""
    package = {"subpath": "functions/probe", "functionName": "main.wasm"}
    objects = []
    for name in (f"w{number}" for number in range(count)):
        variables = [{"name": "GREETING", "value": name}]
        objects += [fission("Function", name, package=package, env=variables, **executor("wasm")), route(name)]
    return {"specs/all.yaml": objects, "functions/probe/main.wasm": module("component")}


def measure(it, record):
    with tempfile.TemporaryDirectory() as scratch:
        project, router = Project(it.kube, Gitea(), Path(scratch), unique("bench")), it.router
        for count in (1, it.options.functions):
            project.wait_live(project.push(specs(count)), 3600, 3600)
            record(f"pods for {count} wasm functions", len(it.kube.items("pods")))
        eventually(lambda: all(condition(each) for each in it.kube.items("functions,httptriggers")), 600)
        settle(600)
        [pod] = it.kube.ready_pods("executorType=wasm")
        record("wasm host MiB", mebibytes(of_pod(pod)))
        for number in range(FIRST_REQUESTS):
            settle()
            record("wasm first ms", milliseconds(lambda number=number: router.text(f"/w{number}")))

        key = "w0@" + eventually(lambda: revision(it, pod))
        address = f"127.0.0.1:{free_port()}"
        serve = [it.options.wasmtime, "serve", "-Scli", f"--addr={address}", "--env=GREETING=w0"]
        # It logs each client that hangs up.
        with redirect_stdout(None), Background(*serve, f"{scratch}/functions/probe/main.wasm"):
            eventually(lambda: Endpoint(f"http://{address}").text("/") == "w0")
            direct = ["-H", f"X-Meitner-Function: {key}", it.kube.pod(pod, 8888).url]
            targets = {"wasmtime": [f"http://{address}"], "host": direct, "routed wasm": [f"{router.url}/w0"]}
            for name, target in [*targets.items()] * 2:
                rate, _, failures = load(target, it.options.seconds)
                assert failures == 0, f"{failures} requests to {name} failed"
                record(f"{name} requests/s", rate)


def revision(it, pod):
    """As the router would name it to the host."""
    search = 'grep -ho \'"key":"w0@[0-9a-f]*\' /secrets/*/function.json'
    return (
        it.kube("exec", pod["metadata"]["name"], "-c", "fetcher", "--", "sh", "-c", search).strip().rpartition("@")[2]
    )
