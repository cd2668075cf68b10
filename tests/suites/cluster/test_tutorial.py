"""The part of docs/tutorial.md that needs a cluster."""

from harness import Kubectl, free_port, unique
from harness.tutorial import CLUSTER_STEPS, Reader

URL = "https://git.example.com/team/shop.git"


def test_the_tutorial_works_on_a_cluster(gitea, tmp_path):
    kube, port = Kubectl(unique()), free_port()
    remote = gitea.create_repo(kube.namespace)
    replacements = {
        f"origin {URL}": f"origin {remote.push_url}",
        URL: remote.url,
        "tutorial": kube.namespace,
        "shop.example.com": f"{kube.namespace}.test",
        "8888:80": f"{port}:80",
        "localhost:8888": f"127.0.0.1:{port}",
    }
    with Reader(tmp_path, replacements) as reader:
        reader.callback(kube, "delete", "namespace", kube.namespace, "--ignore-not-found", "--wait=false")
        reader.follow(CLUSTER_STEPS)
