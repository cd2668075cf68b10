"""Each part is killed, or frozen, in the middle of a deploy and under load. The quick run takes a seeded few."""

import itertools
import os
import random
import signal
import time
from contextlib import contextmanager

import pytest

from harness import Endpoint, Load, condition, eventually, node, run, unique
from harness.installation import CHART, leader, on_small_volume, settled, upgrade, upgraded
from harness.manifests import built_function, environment, shell_function
from harness.signing import platform_key
from harness.storage import Minio

pytestmark = pytest.mark.disruptive

PARTS = ["router", "executor", "storagesvc", "builder", "kube-apiserver", "gitea"]
FAULTS = list(itertools.product(["killed", "frozen"], PARTS))
QUICK = random.Random(3).sample([it for it in FAULTS if it != ("killed", "kube-apiserver")], 2)
# Past a Lease, and past the time for which a router and the executor wait for each other.
LONG_FREEZE = 20
# Its output is too large to stay in the Package.
BUILD = "echo begun; sleep {}; head -c 300000 /dev/urandom > noise; echo 'echo {}' > run.sh"
# Time for a busy node to report the builder's pod, and for the test to find its processes.
BUILD_SECONDS = 6


@contextmanager
def deploying(project, platform):
    """Yields once a build runs. The load goes to the first router, which no fault touches."""
    word = unique("new")
    if not project.repository():
        project.deploy(built_function("a", BUILD.format(0, "old"), project.host, requestsPerPod=10))
    router = Endpoint(platform.pod(platform.ready_pods("svc=router")[0], 8888).url, project.host)
    before = router.text("/a")
    with Load(lambda: router.get("/a")) as load:
        commit = project.push(built_function("a", BUILD.format(BUILD_SECONDS, word), project.host, requestsPerPod=10))
        eventually(
            lambda: any(
                it["status"].get("buildstatus") == "running" and "begun" in it["status"]["buildlog"]
                for it in project.kube.items("packages")
            )
        )
        yield
        project.wait_live(commit)
    print(f"{len(load.responses)} requests, {len(load.failures)} failed")
    assert load.failures == [] and load.sequences() == [[before, word]] * 2


@pytest.mark.parametrize(
    ("how", "part", "seconds"),
    [(*it, 3) for it in QUICK] + [pytest.param(*it, LONG_FREEZE, marks=pytest.mark.long) for it in FAULTS],
)
def test_a_deploy_ends_and_no_request_fails(module_project, platform, how, part, seconds):
    kube = module_project.kube
    with deploying(module_project, platform):
        if part in ("kube-apiserver", "gitea"):
            pids = node.processes(part)
            kube("annotate", "--overwrite", "repo", "app", f"meitner.dev/sync={unique()}")
        elif part == "builder":
            pids = eventually(lambda: node.of_pod(kube.ready_pods("meitner.dev/build")[0], "builder"))
        else:
            pids = node.of_pod(platform.ready_pods(f"svc={part}")[-1])
        node.strike(how, pids, seconds)
    settled(platform)


@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_a_function_pod_fails_only_the_requests_that_reach_it_and_is_replaced(project, routers, how):
    project.deploy(shell_function("a", "hostname", project.host, functionTimeout=1))
    router = Endpoint(routers[0].url, project.host)
    with Load(lambda: router.get("/a"), 1) as load:
        name = load.responses[-1].text.strip()
        pids = node.of_pod(project.kube.get("pod", name), "binary")
        os.kill(min(pids), signal.SIGKILL if how == "killed" else signal.SIGSTOP)
        with node.thawed(pids):
            eventually(lambda: load.responses[-1].status == 200 and load.responses[-1].text.strip() != name)
            eventually(lambda: not project.kube.get("pod", name))
    assert [it.status for it in load.failures] in ([[], [502]] if how == "killed" else [[504] * 3])


@pytest.mark.long
def test_minio_is_frozen_and_killed(project, platform, tmp_path):
    minio = Minio(tmp_path, node.address())
    try:
        with upgraded(*minio.chart_values()):
            with deploying(project, platform):
                node.strike("frozen", [minio.process.pid], LONG_FREEZE)
            with deploying(project, platform):
                minio.stop(signal.SIGKILL)
                time.sleep(5)
                minio = Minio(tmp_path, address=minio.address)
    finally:
        minio.close()


@pytest.mark.long
def test_with_the_ha_profile_no_single_pod_matters(project, platform, tmp_path):
    with Minio(tmp_path, node.address()) as minio, upgraded(*minio.chart_values(), values=CHART / "values-ha.yaml"):
        settled(platform)
        for part in ("executor", "reconciler"):
            with deploying(project, platform):
                first = leader(platform, part)
                pods = [platform.get("pod", first), platform.ready_pods("svc=storagesvc")[0]]
                node.strike("frozen", [pid for pod in pods for pid in node.of_pod(pod)], LONG_FREEZE)
                assert leader(platform, part) != first
            settled(platform)


@pytest.mark.long
def test_a_full_disk_stops_a_deploy_with_the_cause_until_there_is_room(project, platform, tmp_path):
    disk = tmp_path / "disk"
    with on_small_volume(disk, 8):
        project.deploy({**shell_function("a", "echo old", project.host), "functions/a/data": os.urandom(300_000)})
        run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", check=False)
        with Load(lambda: project.router.get("/a"), 1) as load:
            commit = project.push({"functions/a/run.sh": "echo new"})
            eventually(lambda: "disk is full" in condition(project.repository())["message"])
            platform("delete", "pods", "--selector=svc=storagesvc")
            eventually(lambda: platform.ready_pods("svc=storagesvc"))
            (disk / "filler").unlink()
            project.wait_live(commit)
        assert load.failures == [] and load.texts() == {"old", "new"}


@pytest.mark.long
def test_the_key_is_rotated_with_no_failed_request_and_warm_pods_stay(project, platform):
    big = {"functions/cold/data": os.urandom(300_000), "specs/env-binary.yaml": environment(poolsize=2)}
    files = shell_function("warm", "hostname", project.host, concurrency=1)
    # It calls another function, so that its grant must outlast the old key.
    files["functions/warm/run.sh"] = 'hostname; wget -qO- "$MEITNER_URL/call/private"'
    files |= shell_function("private", "echo private", project.host)
    project.deploy({**files, **shell_function("cold", "echo cold", project.host, onceOnly=True), **big})
    old, new = platform_key().decode(), os.urandom(24).hex()
    with Load(lambda: project.router.get("/warm"), 1) as warm, Load(lambda: project.router.get("/cold"), 1, 1) as cold:
        for secret, previous in [(old, new), (new, old), (new, "")]:
            upgrade(f"internalAuth.secret={secret}", f"internalAuth.oldSecret={previous}")
            settled(platform)
            cold.wait_more(2)
    print(f"{len(warm.responses)} warm requests and {len(cold.responses)} cold starts")
    assert warm.failures == cold.failures == [] and len(warm.texts()) == 1
    assert project.router.text("/warm").endswith("private")
    assert platform_key().decode() == new
