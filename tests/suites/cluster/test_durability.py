"""Jobs, runs and state while the routers, the store and PostgreSQL are killed and frozen, and while a disk is full.

The routers are the workers. Lines that begin with "figure:" have what was measured.
"""

import shutil
import time
from itertools import pairwise
from math import ceil

import pytest

from harness import cluster, eventually, node, run
from harness.installation import CHART, on_small_volume, settled, upgrade, upgraded
from harness.postgres import Postgres
from harness.storage import Minio
from harness.workload import MAX_RUNNING, Workload

pytestmark = [pytest.mark.disruptive, pytest.mark.long]

JOBS, RUNS = 10_000, 1_000
# Past a job's lease, so that other routers take its jobs.
ROUTER_FREEZE = 18
# Past the time for which a router waits for the store, so that it does not learn what became of its writes.
STORE_FREEZE = 11
# The calls that show that work is under way again.
PROGRESS = 100


@pytest.fixture(scope="module")
def postgres():
    with Postgres(node.address()) as server:
        yield server


@pytest.fixture
def disk(tmp_path):
    """storagesvc's volume. It has room for the store's reserve of 64 MiB, and as much again."""
    with on_small_volume(tmp_path / "disk", 128):
        yield tmp_path / "disk"


def kill(platform, pods):
    """Returns once they are back."""

    def restarts(pod):
        return pod["status"]["containerStatuses"][0]["restartCount"]

    for pod in pods:
        node.strike("killed", node.of_pod(pod))
    for pod in pods:
        name = pod["metadata"]["name"]
        eventually(lambda pod=pod, name=name: restarts(platform.get("pod", name)) > restarts(pod))
    settled(platform)


def faults_of_pods(work, platform):
    """By their names. Where the store has two replicas, one is left alone."""

    def pods(component):
        return eventually(lambda: platform.ready_pods(f"svc={component}"))

    def freeze_router():
        router = pods("router")[0]
        with work.suspending({router["status"]["podIP"]}):
            node.strike("frozen", node.of_pod(router), ROUTER_FREEZE)

    return {
        "a router frozen": freeze_router,
        "the store killed": lambda: kill(platform, pods("storagesvc")[:1]),
        "the store frozen": lambda: node.strike("frozen", node.of_pod(pods("storagesvc")[-1]), STORE_FREEZE),
        "all routers killed": lambda: kill(platform, pods("router")),
    }


def faults_of_database(postgres):
    def restart():
        postgres.kill()
        postgres.start()

    return {
        "PostgreSQL killed": restart,
        "PostgreSQL frozen": lambda: node.strike("frozen", postgres.processes(), STORE_FREEZE),
    }


def endure(work, faults, setting):
    """Gives each fault a share of the work, and strikes while that is being accepted and done."""
    began, struck_at = time.time(), []
    with work.counting() as increments:
        for name, fault in faults.items():
            # What is left of the last share goes on, and is mixed with this one.
            goal = len(work.log.calls) + PROGRESS
            work.offer(ceil(JOBS / len(faults)), ceil(RUNS / len(faults)))
            eventually(lambda goal=goal: len(work.log.calls) >= goal, what=f"work to be under way before {name}")
            assert work.unfinished() > 0, f"no work was left for {name}"
            struck_at.append(time.time())
            fault()
        summary = work.verify(len(faults))
    print(f"\nfigure: {setting}, in {time.time() - began:.0f} s: {summary}")
    print(f"figure: {setting}: {work.verify_count(increments)}")
    times = sorted(call.began for call in work.log.calls)
    for name, (start, end) in zip(faults, pairwise([*struck_at, time.time()]), strict=True):
        pause = max((later - earlier for earlier, later in pairwise(times) if start < earlier < end), default=0)
        pause = max(pause, min((at - start for at in times if at > start), default=0))
        print(f"figure: {setting}, {name}: no function was called for up to {pause:.1f} s")


def test_on_sqlite_nothing_is_lost_and_nothing_finished_runs_again(project, platform):
    settled(platform)
    with Workload(project) as work:
        endure(work, faults_of_pods(work, platform), "one node with SQLite")


def test_on_postgres_nothing_is_lost_and_nothing_finished_runs_again(project, platform, postgres):
    with upgraded(f"statestore.external.dsn={postgres.create_database()}"):
        settled(platform)
        with Workload(project) as work:
            faults = {**faults_of_database(postgres), **faults_of_pods(work, platform)}
            endure(work, faults, "one node with PostgreSQL")


def test_on_three_nodes_nothing_is_lost_and_work_goes_on_without_one(project, platform, postgres, tmp_path):
    def unplug():
        """Takes away a node with a replica of the store, and if it can with a router, until all work is done."""
        stores, routers = (
            [pod["spec"]["nodeName"] for pod in platform.ready_pods(f"svc={it}")] for it in ("storagesvc", "router")
        )
        assert len(set(stores)) == 2
        name = max(stores, key=routers.count)
        pods = [pod for pod in platform.items("pods") + project.kube.items("pods") if "podIP" in pod["status"]]
        with work.suspending({pod["status"]["podIP"] for pod in pods if pod["spec"]["nodeName"] == name}):
            with cluster.unplugged(name):
                assert work.unfinished() > 0, "no work was left for the other nodes"
                work.wait_called()
            settled(platform)

    database = f"statestore.external.dsn={postgres.create_database()}"
    with (
        cluster.nodes(3),
        Minio(tmp_path, node.address()) as minio,
        upgraded(database, *minio.chart_values(), values=CHART / "values-ha.yaml"),
    ):
        settled(platform)
        with Workload(project) as work:
            faults = {**faults_of_database(postgres), **faults_of_pods(work, platform), "a node unplugged": unplug}
            endure(work, faults, "three nodes with PostgreSQL")


def test_a_full_disk_refuses_new_work_with_the_cause_and_loses_none(project, disk):
    def new_work():
        return [project.router.post(path, json={}) for path in ("/job", "/run", "/count")]

    with Workload(project) as work:
        with work.log.holding("two"):
            with work.log.holding("job"):
                work.offer(300, 100)
                work.wait_accepted()
                (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (12 << 20)))
                for answer in new_work():
                    # A function is told more of the cause than an outside client.
                    names_cause = "no room for new work" in answer.text or "disk is full" in answer.text
                    assert (answer.status, names_cause) == (507, True), answer
            # Accepted work goes on in the reserve, and what is stored can be read.
            for job in work.jobs:
                eventually(lambda job=job: project.router.get(f"/.meitner/jobs/{job}").json()["status"] == "succeeded")
            run("dd", "if=/dev/zero", f"of={disk}/rest", "bs=4k", check=False)
        # The steps that were held now end, with no room for their results.
        for answer in new_work():
            assert answer.status in (503, 507), answer
        for name in ("filler", "rest"):
            (disk / name).unlink()
        summary = work.verify(faults=1)
        assert len(work.log.work_at("job")) + len(work.log.work_at("one")) == work.offered, "refused work was done"
        assert sorted(project.router.post("/count").json()["written"]) == [1, 2]
    print(f"\nfigure: a full disk: {summary}")


def test_a_store_with_unfinished_work_is_copied_to_postgres_as_the_manual_says(project, platform, postgres, disk):
    database = postgres.create_database()
    with Workload(project) as work:
        written = project.router.post("/count").json()["written"]
        work.offer(100, 10)
        work.wait_called()
        with work.log.holding("job"), work.log.holding("two"):
            work.offer(500, 50)
            work.wait_accepted()
            eventually(lambda: len(work.log.work_at("two")) > 10)
            # The fixture's rollback undoes this too.
            upgrade("statestore.enabled=false")
        assert work.unfinished() >= 550 - 3 * MAX_RUNNING
        [pod] = eventually(lambda: platform.ready_pods("svc=storagesvc"))
        copy = [
            "exec",
            pod["metadata"]["name"],
            "--",
            "meitner",
            "store",
            "copy",
            "/fission/store/meitner.db",
            database,
        ]
        copied = platform.run(*copy)
        assert copied.stdout.startswith("Copied ") and "warning" not in copied.stderr, copied
        assert "the target is not empty" in platform.run(*copy, check=False).stderr
        shutil.rmtree(disk / "store")

        upgrade("statestore.enabled=true", f"statestore.external.dsn={database}")
        summary = work.verify(faults=2)
        assert eventually(lambda: project.router.get("/count").json()["value"]) == max(written)
    print(f"\nfigure: from SQLite to PostgreSQL: {copied.stdout.strip()} {summary}")
