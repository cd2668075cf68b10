"""The test cluster's own nodes and network, on which the tests of lost nodes rely."""

import pytest

from harness import cluster, eventually, node

pytestmark = [pytest.mark.disruptive, pytest.mark.long]


def web_server(node_name):
    command = ["sh", "-c", "echo here >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"]
    container = {"name": "web", "image": "meitner.local/busybox:dev", "command": command}
    spec = {"nodeName": node_name, "containers": [container], "terminationGracePeriodSeconds": 0}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node_name}, "spec": spec}


def connects(kube, pod, address, port=8080):
    return kube.run("exec", pod, "--", "nc", "-w", "2", address, port, "-e", "true", check=False).returncode == 0


def test_any_node_can_be_unplugged_and_the_others_go_on(kube):
    with cluster.nodes(3) as names:
        assert names == ["node", "node-2", "node-3"]
        eventually(lambda: kube.get("serviceaccount", "default"))
        kube.apply(*map(web_server, names))
        eventually(lambda: len(kube.ready_pods()) == 3)
        pods = {name: kube.get("pod", name) for name in names}
        address = {name: pod["status"]["podIP"] for name, pod in pods.items()}
        for lost in names:
            one, other = (name for name in names if name != lost)
            with cluster.unplugged(lost):
                with pytest.raises(TimeoutError):
                    kube.pod(pods[lost], 8080).get("/", timeout=1)
                assert not connects(kube, one, address[lost])
                assert connects(kube, one, address[other])
                assert connects(kube, one, "kubernetes.default.svc.cluster.local", 443)
                assert connects(kube, one, node.address(), 3000)
            assert kube.pod(pods[lost], 8080).text("/") == "here"

        with cluster.cut_from_api_server(pods["node-2"]):
            assert not connects(kube, "node-2", "kubernetes.default.svc.cluster.local", 443)
            assert connects(kube, "node-2", address["node"])
        assert connects(kube, "node-2", "kubernetes.default.svc.cluster.local", 443)
