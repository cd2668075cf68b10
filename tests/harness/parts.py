"""Real parts of a production cluster, which run beside the control plane for as long as a test needs them."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from harness import node
from harness.http import Endpoint
from harness.kube import Kubectl, condition
from harness.manifests import Object
from harness.process import Background, free_port
from harness.tls import certify
from harness.wait import eventually

GATEWAY_API = "gateway.networking.k8s.io/v1"
RBAC = "rbac.authorization.k8s.io"


def part(name: str) -> Path:
    node.address()
    path = Path(os.environ["MEITNER_TEST_PARTS"]) / name
    assert path.exists(), f"{name} is missing: see the options of `tests/cluster up`"
    return path


def resource(version: str, kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


@dataclass
class Https(Endpoint):
    """A client that connects to a port on loopback, and trusts only a certificate for `host` from one authority."""

    port: int = 0
    authority: Path | None = None

    def connect(self, timeout: float = 150) -> HTTPConnection:
        connection = HTTPConnection(str(self.host), timeout=timeout)
        plain = socket.create_connection(("127.0.0.1", self.port), timeout)
        context = ssl.create_default_context(cafile=self.authority)
        connection.sock = context.wrap_socket(plain, server_hostname=self.host)
        return connection


class Traefik(Background):
    """Serves the Ingresses and the Gateways of one class, which has the name of `kube`'s namespace.

    That namespace gets the Gateway `edge`. It and the Ingresses have a port each, so neither can answer for the other.
    """

    def __init__(self, kube: Kubectl, directory: Path, *hosts: str) -> None:
        self.kube, self.directory, self.name = kube, directory, kube.namespace
        self.authority = certify(directory, *hosts)
        self.ports = {"ingress": free_port(), "gateway": free_port()}
        kube("apply", "--server-side", "--force-conflicts", "-f", part("gateway-api.yaml"))
        kube("wait", "--for=condition=Established", "crd/gateways.gateway.networking.k8s.io")
        self.issue(kube, "edge")
        listener = {"name": "https", "protocol": "HTTPS", "port": self.ports["gateway"]}
        listener |= {"tls": {"certificateRefs": [{"name": "edge"}]}, "allowedRoutes": {"namespaces": {"from": "All"}}}
        controller = {"controllerName": "traefik.io/gateway-controller"}
        kube.apply(
            resource(
                "networking.k8s.io/v1", "IngressClass", self.name, spec={"controller": "traefik.io/ingress-controller"}
            ),
            resource(GATEWAY_API, "GatewayClass", self.name, spec=controller),
            resource(GATEWAY_API, "Gateway", "edge", spec={"gatewayClassName": self.name, "listeners": [listener]}),
        )
        super().__init__(
            "traefik",
            "--global.checkNewVersion=false",
            *(f"--entryPoints.{name}.address=127.0.0.1:{port}" for name, port in self.ports.items()),
            "--entryPoints.ingress.asDefault",
            "--entryPoints.ingress.http.tls",
            f"--providers.kubernetesIngress.ingressClass={self.name}",
            # As Kubernetes defines it, and as AWS's controller does: /a covers /a/b, and not /ab.
            "--providers.kubernetesIngress.strictPrefixMatching",
            "--providers.kubernetesGateway",
            "--providers.providersThrottleDuration=100ms",
        )

    def issue(self, kube: Kubectl, secret: str) -> None:
        """Puts the certificate in a Secret."""
        files = [f"--cert={self.directory}/tls.crt", f"--key={self.directory}/tls.key"]
        kube("create", "secret", "tls", secret, *files)

    def route(self, provider: str, **gateway: object) -> Object:
        """A `routeConfig` that this serves."""
        if provider == "gateway":
            parent = {"name": "edge", "namespace": self.name, **gateway}
            return {"provider": "gateway", "gateway": {"parentRefs": [parent]}}
        return {"tls": self.name, "annotations": {"kubernetes.io/ingress.class": self.name}}

    def client(self, provider: str, host: str) -> Endpoint:
        return Https(f"https://{host}", host, self.ports[provider], self.authority)

    def close(self) -> None:
        super().close()
        self.kube("delete", "ingressclass,gatewayclass", self.name, "--ignore-not-found", "--wait=false")


@contextmanager
def metrics_server(directory: Path) -> Iterator[None]:
    """Gives the cluster the API from which autoscalers read the use of CPU."""
    kube, port, kubeconfig = Kubectl("kube-system"), free_port(), os.environ["MEITNER_TEST_KUBECONFIG"]
    address = node.address()
    service = {"name": "metrics-server", "namespace": kube.namespace, "port": port}
    api = {"group": "metrics.k8s.io", "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    reading = {"apiGroups": [api["group"]], "resources": ["pods"], "verbs": ["get", "list"]}
    objects = [
        resource("v1", "Service", "metrics-server", spec={"type": "ExternalName", "externalName": address}),
        resource(
            "apiregistration.k8s.io/v1",
            "APIService",
            "v1beta1.metrics.k8s.io",
            spec={**api, "service": service, "insecureSkipTLSVerify": True},
        ),
        # The test cluster's API server has no certificate with which to say who is asking.
        resource(f"{RBAC}/v1", "ClusterRole", "read-metrics", rules=[reading]),
        resource(
            f"{RBAC}/v1",
            "ClusterRoleBinding",
            "read-metrics",
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "read-metrics"},
            subjects=[{"apiGroup": RBAC, "kind": "User", "name": "system:anonymous"}],
        ),
    ]
    with Background(
        part("metrics-server"),
        *(f"--{use}kubeconfig={kubeconfig}" for use in ("", "authentication-", "authorization-")),
        f"--bind-address={address}",
        f"--secure-port={port}",
        f"--cert-dir={directory}",
        "--authentication-skip-lookup",
        "--authorization-always-allow-paths=/*",
        "--kubelet-insecure-tls",
        "--kubelet-preferred-address-types=InternalIP",
        "--metric-resolution=12s",
    ):
        kube.apply(*objects)
        try:
            eventually(
                lambda: condition(kube.get("apiservice", "v1beta1.metrics.k8s.io"), "Available")["status"] == "True"
            )
            yield
        finally:
            kube("delete", "apiservice/v1beta1.metrics.k8s.io", "service/metrics-server")
            kube("delete", "clusterrole,clusterrolebinding", "read-metrics")
