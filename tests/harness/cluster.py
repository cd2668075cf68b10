"""The test cluster's nodes and network. Each change ends with its context, and is for tests that run alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import node
from harness.installation import settled
from harness.kube import PLATFORM, Kubectl, condition
from harness.manifests import Object
from harness.process import ROOT, run
from harness.wait import eventually

SCRIPT = ROOT / "tests/cluster"
API_SERVER_PORT = 6443


def node_names() -> list[str]:
    return sorted(it["metadata"]["name"] for it in Kubectl(PLATFORM).items("nodes"))


def is_ready(name: str) -> bool:
    """Whether the node reports again, and Kubernetes has taken away the taints of a lost one."""
    found = Kubectl(PLATFORM).get("node", name)
    taints = {it["key"].removeprefix("node.kubernetes.io/") for it in found["spec"].get("taints", [])}
    return condition(found).get("status") == "True" and not taints & {"unreachable", "not-ready"}


@contextmanager
def nodes(count: int) -> Iterator[list[str]]:
    """Gives the cluster that many nodes, and yields their names. Pods that are running stay where they are."""
    node.address()
    before = len(node_names())
    try:
        run(SCRIPT, "nodes", count, timeout=600)
        yield node_names()
    finally:
        run(SCRIPT, "nodes", before, timeout=600)
        settled(Kubectl(PLATFORM))


@contextmanager
def unplugged(name: str) -> Iterator[None]:
    """The node's pods run on, but nothing passes between them and the rest, and nobody is told."""
    node.address()
    run(SCRIPT, "cut", name)
    try:
        yield
    finally:
        run(SCRIPT, "mend", name)
        eventually(lambda: is_ready(name))


def forget_unanswered_connections() -> None:
    """The kernel remembers for two minutes which pod a Service chose for a connection that got no answer.

    A new connection from the same port goes to that pod again, though it has left the Service.
    """
    node.address()
    # It fails if there is nothing to delete.
    run("conntrack", "--delete", "--proto=tcp", "--state=SYN_SENT", check=False)


@contextmanager
def _dropped(chain: str, *match: object) -> Iterator[None]:
    """Drops packets where the control plane and the tests run."""
    program = "ip6tables" if ":" in node.address() else "iptables"
    rule = [chain, "--protocol", "tcp", *match, "--jump", "DROP"]
    run(program, "--wait", "--insert", *rule)
    try:
        yield
    finally:
        run(program, "--wait", "--delete", *rule)


@contextmanager
def cut_from_api_server(pod: Object) -> Iterator[None]:
    """The pod and the API server hear nothing of each other. Other pods, and the pod's kubelet, notice nothing."""
    address = pod["status"]["podIP"]
    with (
        _dropped("INPUT", "--source", address, "--dport", API_SERVER_PORT),
        _dropped("OUTPUT", "--destination", address, "--sport", API_SERVER_PORT),
    ):
        yield


@contextmanager
def firewalled(pod: Object, port: int) -> Iterator[None]:
    """The control plane cannot call that port of the pod, as in a private cluster. Nor can the test."""
    with _dropped("OUTPUT", "--destination", pod["status"]["podIP"], "--dport", port):
        yield
