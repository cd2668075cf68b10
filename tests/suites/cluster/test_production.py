"""What production clusters have: firewalls, autoscalers, and rules of their own."""

import os
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from harness import Background, Load, binary, cluster, eventually, installation, meitner, run, write_files
from harness.installation import CHART, settled, upgraded
from harness.manifests import built_function, environment, executor, plain_function, shell_function
from harness.parts import metrics_server

BUSY = """
module.exports = async () => {
  for (const end = Date.now() + 20; Date.now() < end; );
  return {status: 200, body: require("os").hostname()};
};
"""


def rendered(kind, name, *arguments):
    objects = installation.rendered(*arguments)
    [found] = [it for it in objects if (it["kind"], it["metadata"]["name"]) == (kind, name)]
    return found


def test_the_chart_suits_openshift_istio_and_one_architecture():
    def pod(*arguments):
        return rendered("Deployment", "router", *arguments)["spec"]["template"]["spec"]

    openshift, ids = "--api-versions=security.openshift.io/v1", {"runAsUser", "runAsGroup", "fsGroup"}
    assert ids <= set(pod()["securityContext"]) and not ids & set(pod(openshift)["securityContext"])
    assert pod(openshift, "--set=podSecurityContext.runAsUser=7")["securityContext"]["runAsUser"] == 7
    assert rendered("Service", "executor")["spec"]["ports"][0]["appProtocol"] == "tcp"
    selector = pod("--set=image.architecture=arm64,nodeSelector.pool=a")["nodeSelector"]
    assert selector == {"kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux", "pool": "a"}
    slow = pod("--set=router.drainDelaySeconds=30")
    assert "--drain-delay=30s" in slow["containers"][0]["args"] and slow["terminationGracePeriodSeconds"] == 115
    for groups, wanted in [([], ["system:authenticated"]), (["--set-json=controllerApi.groups=[]"], [])]:
        subjects = rendered("RoleBinding", "meitner-api", *groups)["subjects"]
        assert [it["name"] for it in subjects if it["kind"] == "Group"] == wanted


@pytest.mark.disruptive
def test_a_cluster_with_no_default_storage_class_is_told_so(platform):
    def attempt(*settings):
        # Only rendered, for a namespace that has no claim yet.
        options = ["--namespace=elsewhere", "--dry-run=server", "--take-ownership"]
        return run("helm", "template", CHART, *options, *settings, check=False)

    assert attempt().returncode == 0
    free = [it["metadata"]["name"] for it in platform.items("persistentvolumes") if "claimRef" not in it["spec"]]
    default = {"name": "usual", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    try:
        for name in free:
            platform.patch("pv", name, {"spec": {"storageClassName": "other"}})
        assert "this cluster has no default StorageClass" in attempt().stderr
        assert attempt("--set=persistence.storageClass=other").returncode == 0
        platform.apply(
            {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": default, "provisioner": "a"}
        )
        assert attempt().returncode == 0
    finally:
        platform("delete", "storageclass", "usual", "--ignore-not-found")
        for name in free:
            platform.patch("pv", name, {"spec": {"storageClassName": None}})


@pytest.mark.disruptive
def test_commands_work_where_a_firewall_keeps_the_control_plane_from_pods(kube, site, platform, tmp_path):
    script = 'echo "called with $(cat)" >&2; wc -c <data'
    write_files(tmp_path, {**shell_function("a", script, site.host), "functions/a/data": os.urandom(3 << 20)})
    here = ["--namespace", kube.namespace]
    operator = platform("create", "token", "meitner-operator").strip()
    with ExitStack() as firewall:
        for pod in platform.ready_pods("svc=reconciler"):
            firewall.enter_context(cluster.firewalled(pod, 8888))
        with Background(binary(), "invoke", "a", "--token", operator, *here) as without_rights:
            assert "is live" in meitner("apply", tmp_path, *here).stdout
            with Background(binary(), "logs", "a", "--follow", *here) as following:
                assert meitner("invoke", "a", "-d", "apples", *here).stdout.strip() == str(3 << 20)
                following.wait_output("called with apples")
            without_rights.wait_output("as behind a firewall, and a port-forward fails")


@pytest.mark.disruptive
@pytest.mark.long
def test_an_idle_connection_outlasts_the_client_timeout_if_the_chart_says_so(platform):
    with upgraded("router.clientTimeout=1s", "router.idleTimeout=10m"):
        settled(platform)
        address = urlsplit(platform.service("router").url)
        with socket.create_connection((address.hostname, address.port), timeout=3) as connection:
            for _ in range(2):
                with pytest.raises(TimeoutError):
                    connection.recv(1)
                connection.sendall(b"HEAD /readyz HTTP/1.1\r\nHost: a\r\n\r\n")
                assert connection.recv(4096).startswith(b"HTTP/1.1 ")


@pytest.mark.disruptive
@pytest.mark.long
def test_everything_runs_under_the_ids_that_openshift_hands_out_and_on_one_architecture(project, platform):
    user = 1_000_680_000
    architecture = platform.get("node", "node")["metadata"]["labels"]["kubernetes.io/arch"]
    ids = [f"podSecurityContext.{it}" for it in (f"runAsUser={user}", "runAsGroup=0", f"fsGroup={user}")]
    # The test cluster's volume does not follow fsGroup.
    with upgraded(*ids, "persistence.enabled=false", f"image.architecture={architecture}"):
        settled(platform)
        files = built_function("a", 'echo "echo $(id -u) \\$(id -u)" >run.sh', project.host)
        spec = files["specs/env-built.yaml"]["spec"]
        for part in ("runtime", "builder"):
            spec[part]["podspec"] = {"securityContext": {"runAsUser": user, "runAsGroup": 0, "fsGroup": user}}
        project.deploy(files)
        assert project.router.text("/a") == f"{user} {user}"
        assert {pod["spec"]["nodeSelector"]["kubernetes.io/arch"] for pod in project.kube.items("pods")} == {
            architecture
        }


@pytest.mark.disruptive
@pytest.mark.long
def test_the_autoscaler_scales_a_function_up_and_down_and_no_request_fails(kube, site, tmp_path):
    strategy = executor(
        "newdeploy",
        MinScale=1,
        MaxScale=3,
        TargetCPUPercent=50,
        hpaBehavior={"scaleDown": {"stabilizationWindowSeconds": 0}},
    )
    function = plain_function("a", BUSY, site.host, "node", resources={"requests": {"cpu": "50m"}}, **strategy)
    with metrics_server(tmp_path):
        kube.apply(environment("node", poolsize=0), *function)
        eventually(lambda: site.text("/a"))
        with Load(lambda: site.get("/a"), clients=2, pause=0.1) as busy:
            eventually(lambda: len(busy.texts()) == 3, 300)
        with Load(lambda: site.get("/a"), clients=1, pause=4) as quiet:
            eventually(lambda: len(kube.items("pods")) == 1, 300)
    assert busy.failures == quiet.failures == []
