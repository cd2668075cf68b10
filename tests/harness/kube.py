"""The cluster under test, through kubectl and its proxy."""

import atexit
import json
import os
import re
import subprocess
from functools import cache
from typing import Any
from urllib.parse import quote

from harness.http import Endpoint, http_url
from harness.manifests import Object
from harness.process import Background, CommandFailed, run, unique
from harness.wait import eventually

PLATFORM = "meitner"
# Set by `tests/cluster run`. There, the addresses of pods and Services can be called directly.
ON_NODE = "MEITNER_TEST_NODE_IP" in os.environ


def select_cluster() -> None:
    """Points every command at the cluster set aside for tests, and never at the user's usual one."""
    kubeconfig = os.environ.get("MEITNER_TEST_KUBECONFIG")
    if not kubeconfig:
        raise RuntimeError("no cluster: run this under `tests/cluster run`, or set MEITNER_TEST_KUBECONFIG")
    os.environ["KUBECONFIG"] = kubeconfig


@cache
def api_proxy() -> Endpoint:
    """Starting kubectl for each read and write would take most of a small machine."""
    proxy = Background("kubectl", "proxy", "--port=0")
    atexit.register(proxy.stop)
    return Endpoint("http://" + eventually(lambda: re.search(r"127\.0\.0\.1:\d+", proxy.output))[0])


@cache
def _resources(kind: str) -> list[tuple[str, Object]]:
    """What kubectl would take a name, a short name or a category for."""
    groups = api_proxy().get("/apis").json()["groups"]
    found = []
    for group, base in [
        ("", "/api/v1"),
        *((it["name"], f"/apis/{it['preferredVersion']['groupVersion']}") for it in groups),
    ]:
        for it in api_proxy().get(base).json()["resources"]:
            names = [it["name"], it["singularName"], f"{it['name']}.{group}", *it.get("shortNames", [])]
            if kind in names:
                return [(base, it)]
            found += [(base, it)] if kind in it.get("categories", []) else []
    if not found:
        raise LookupError(f"the cluster has no kind {kind}")
    return found


def _collections(kind: str, namespace: str) -> list[str]:
    return [f"{base}{f'/namespaces/{namespace}' * it['namespaced']}/{it['name']}" for base, it in _resources(kind)]


def _write(method: str, path: str, content_type: str, body: Object) -> None:
    """It fails as kubectl would, with the API server's message."""
    __tracebackhide__ = True
    response = api_proxy().request(method, path, json=body, headers={"Content-Type": content_type})
    if response.status >= 300:
        raise CommandFailed(f"{method} {path} answered {response.status}\n{response.text}")


def condition(resource: Object, kind: str = "Ready") -> Object:
    """The condition of that type, or an empty dictionary."""
    return next((found for found in resource.get("status", {}).get("conditions") or [] if found["type"] == kind), {})


class Kubectl:
    """kubectl in one namespace. Call it with arguments for its output as text."""

    def __init__(self, namespace: str) -> None:
        select_cluster()
        self.namespace = namespace
        self._forwards: dict[tuple[str, int], tuple[Background, Endpoint]] = {}

    @staticmethod
    def create_namespace(prefix: str = "test") -> "Kubectl":
        kube = Kubectl(unique(prefix))
        _write("POST", "/api/v1/namespaces", "application/json", {"metadata": {"name": kube.namespace}})
        # No pod is admitted before that.
        eventually(lambda: kube.get("serviceaccount", "default"))
        return kube

    def delete_namespace(self) -> None:
        for name in self.namespace, f"{self.namespace}-app-preview":
            api_proxy().request("DELETE", f"/api/v1/namespaces/{name}")

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        __tracebackhide__ = True
        return run("kubectl", "--namespace", self.namespace, *arguments, **options)

    def __call__(self, *arguments: object, **options: Any) -> str:
        __tracebackhide__ = True
        return self.run(*arguments, **options).stdout

    def get(self, kind: str, name: str) -> Object:
        """The object, or an empty dictionary if there is none."""
        [path] = _collections(kind, self.namespace)
        response = api_proxy().get(f"{path}/{name}")
        assert response.status in (200, 404), response
        return dict(response.json()) if response.status == 200 else {}

    def items(self, kinds: str, selector: str = "") -> list[Object]:
        paths = [path for kind in kinds.split(",") for path in _collections(kind, self.namespace)]
        listings = [json.loads(api_proxy().text(f"{path}?labelSelector={quote(selector)}")) for path in paths]
        return [{"kind": it["kind"].removesuffix("List"), **item} for it in listings for item in it["items"]]

    def apply(self, *objects: Object) -> None:
        """Does what `kubectl apply --server-side --force-conflicts` does."""
        __tracebackhide__ = True
        for it in objects:
            [path] = _collections(it["kind"].lower(), it["metadata"].get("namespace", self.namespace))
            query = "fieldManager=kubectl&force=true&fieldValidation=Strict"
            _write("PATCH", f"{path}/{it['metadata']['name']}?{query}", "application/apply-patch+yaml", it)

    def patch(self, kind: str, name: str, merge: Object) -> None:
        __tracebackhide__ = True
        [path] = _collections(kind, self.namespace)
        _write("PATCH", f"{path}/{name}?fieldManager=kubectl-patch", "application/merge-patch+json", merge)

    def secret(self, name: str, **data: str) -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})

    def ready_pods(self, selector: str = "") -> list[Object]:
        pods = [pod for pod in self.items("pods", selector) if "deletionTimestamp" not in pod["metadata"]]
        return [pod for pod in pods if condition(pod).get("status") == "True"]

    def pods_of(self, function: str) -> list[str]:
        """The names of the running pods that are labelled as the function's."""
        return sorted(pod["metadata"]["name"] for pod in self.ready_pods(f"functionName={function}"))

    def events(self, reason: str) -> list[str]:
        return [event["message"] for event in self.items("events") if event.get("reason") == reason]

    def versions(self, kinds: str) -> dict[str, str]:
        """Changes whenever any object of those kinds is written."""
        return {f"{it['kind']}/{it['metadata']['name']}": it["metadata"]["resourceVersion"] for it in self.items(kinds)}

    def scale(self, deployment: str, replicas: int) -> None:
        """Scales one of the platform's components, and waits until exactly that many pods exist and are ready."""
        self("scale", f"deployment/{deployment}", f"--replicas={replicas}")
        selector = f"svc={deployment}"
        eventually(lambda: len(self.items("pods", selector)) == replicas == len(self.ready_pods(selector)))

    def service(self, name: str, port: int = 80) -> Endpoint:
        if ON_NODE:
            return Endpoint(http_url(self.get("service", name)["spec"]["clusterIP"], port))
        return self.forward(f"service/{name}", port)

    def pod(self, pod: Object, port: int) -> Endpoint:
        if ON_NODE:
            return Endpoint(http_url(pod["status"]["podIP"], port))
        return self.forward(f"pod/{pod['metadata']['name']}", port)

    def forward(self, target: str, port: int) -> Endpoint:
        if (target, port) not in self._forwards:
            forward = Background("kubectl", "--namespace", self.namespace, "port-forward", target, f":{port}")
            atexit.register(forward.stop)
            address = eventually(lambda: re.search(r"127\.0\.0\.1:\d+", forward.output))
            self._forwards[target, port] = forward, Endpoint(f"http://{address[0]}")
        return self._forwards[target, port][1]
