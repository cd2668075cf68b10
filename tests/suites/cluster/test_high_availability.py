"""Three nodes and values-ha.yaml, under load that counts every request: drains, lost nodes and isolated leaders.

The commits that wait ten minutes for room are pushed first and looked at last, so the other tests fill their time.
Lines that begin with "figure:" have what was measured.
"""

import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import product

import pytest

from harness import Endpoint, Load, cluster, eventually, node, unique
from harness.installation import CHART, leader, settled, upgraded
from harness.manifests import environment, executor, function, route
from harness.room import PODS, SHORTAGES, WaitingCommit
from harness.storage import Minio
from harness.timeline import Timeline

pytestmark = [pytest.mark.disruptive, pytest.mark.long, pytest.mark.usefixtures("waiting_commits")]

NODES = ("node", "node-2", "node-3")
# These two are put on the node that is to go.
BUSY = ("/pooled", "/deployed")
# This one has a single slot, and is put on another node.
LIMITED = "/limited"
PATHS = (*BUSY, LIMITED)
PAIRS = dict.fromkeys(("executor", "reconciler", "triggers", "storagesvc"), (2, 2))
SERVICE = "Service"
# What the manual promises, in seconds.
STOP_CHOOSING, RECOVERY, NO_ROOM = 5, 60, 600
# The time from a node's turning unready to the last proxy's leaving its pods out of a Service.
ENDPOINTS_LAG = 5
# How long a client waits for the Service, which may have sent its request to the lost node.
SERVICE_TIMEOUT = 10


@pytest.fixture(scope="module")
def installation(platform, tmp_path_factory):
    with (
        cluster.nodes(3),
        Minio(tmp_path_factory.mktemp("minio"), node.address()) as minio,
        upgraded(*minio.chart_values(), values=CHART / "values-ha.yaml"),
    ):
        settled(platform)
        yield


@pytest.fixture(scope="module")
def waiting_commits(installation, new_module_project):
    with ExitStack() as cleanup:
        yield [WaitingCommit(new_module_project(), *case, cleanup) for case in product(SHORTAGES, PODS)]


@pytest.fixture(scope="module")
def shop(installation, new_module_project):
    project = new_module_project()
    specs = [
        environment(),
        environment(name="apart", poolsize=0),
        function("pooled", concurrency=1, requestsPerPod=10),
        function("deployed", **executor("newdeploy", MinScale=1, MaxScale=1)),
        function("limited", "apart", concurrency=1),
        *(route(path[1:], host=project.host) for path in PATHS),
    ]
    project.deploy({"specs/all.yaml": specs, **code("first")})
    return project


def code(version):
    """Each function answers with that version, its own path and its pod's name."""
    return {f"functions{path}/run.sh": f"echo {version} {path} $(hostname)\n" for path in PATHS}


def pod_in(answer):
    return answer.split()[-1]


def load(calls):
    return Load(calls, clients=len(calls), pause=0.2)


def spread(platform):
    """For each component, how many replicas are ready and on how many nodes."""
    pods = {name: platform.ready_pods(f"svc={name}") for name in ("router", *PAIRS)}
    return {name: (len(it), len({pod["spec"]["nodeName"] for pod in it})) for name, it in pods.items()}


def wait_for_spread(platform, router_nodes):
    def check():
        assert spread(platform) == {"router": (3, router_nodes), **PAIRS}
        return True

    eventually(check)


def routers_by_node(platform, host):
    """Gives each node a router again, if an earlier test has left two on one."""
    eventually(lambda: len(platform.ready_pods("svc=router")) == 3)
    pods = platform.ready_pods("svc=router")
    one_of_each = {pod["spec"]["nodeName"]: pod for pod in pods}.values()
    for pod in pods:
        if pod not in one_of_each:
            platform("delete", "pod", pod["metadata"]["name"])
    wait_for_spread(platform, 3)
    pods = platform.ready_pods("svc=router")
    return {pod["spec"]["nodeName"]: Endpoint(platform.pod(pod, 8888).url, host) for pod in pods}


@contextmanager
def cordoned(kube, names):
    kube("cordon", *names)
    try:
        yield
    finally:
        kube("uncordon", *names)


def move(shop, environment_name, paths, nodes):
    """Has an Environment's pods, the waiting ones too, made anew on those nodes."""

    def has_moved(path):
        pod = shop.kube.get("pod", pod_in(shop.router.text(path)))
        return pod["spec"]["nodeName"] in nodes and "deletionTimestamp" not in pod["metadata"]

    with cordoned(shop.kube, [name for name in NODES if name not in nodes]):
        selector = f"--selector=environmentName={environment_name}"
        shop.kube("delete", "pods", selector, "--grace-period=1", "--wait=false")
        eventually(lambda: all(map(has_moved, paths)))


def leaders_on(platform, name):
    pods = {part: platform.get("pod", leader(platform, part)) for part in ("executor", "reconciler")}
    return [part for part, pod in pods.items() if pod["spec"]["nodeName"] == name]


def started_at(pod):
    times = [it["state"]["running"]["startedAt"] for it in pod["status"]["containerStatuses"]]
    return datetime.strptime(max(times), "%Y-%m-%dT%H:%M:%S%z").timestamp()


@pytest.mark.parametrize("name", NODES)
def test_an_unplugged_node_costs_only_its_own_requests_and_serves_nothing_stale_later(shop, platform, name):
    version = unique("v")
    with Timeline(shop.kube) as timeline:
        others = routers_by_node(platform, shop.host)
        doomed = others.pop(name)
        move(shop, "apart", [LIMITED], list(others))
        move(shop, "binary", BUSY, [name])
        leaders = leaders_on(platform, name)

        def calls(paths):
            direct = [call for at, router in others.items() for call in timeline.calls(at, router, paths)]
            return direct + timeline.calls(SERVICE, shop.router, paths, timeout=SERVICE_TIMEOUT)

        # The router that will be lost has leases on every function, and the only slot of one.
        for path in PATHS:
            doomed.text(path)
        with ExitStack() as loads:
            loads.enter_context(load(calls(BUSY)))
            with cluster.unplugged(name):
                cut = timeline.note(f"{name} is unplugged, with the leaders {leaders}")
                loads.enter_context(load(calls([LIMITED])))
                eventually(lambda: not cluster.is_ready(name))
                unready = timeline.note("Kubernetes has noticed")
                time.sleep(ENDPOINTS_LAG)
                cluster.forget_unanswered_connections()
                shop.deploy(code(version))
                live = timeline.note(f"{version} is live")
                # Otherwise a request that the Service sent there before the deploy would still arrive.
                time.sleep(SERVICE_TIMEOUT)
                timeline.note("plugging the node in")
            timeline.note("the node is ready")
            eventually(lambda: len(platform.ready_pods("svc=router")) == 3)
            for pod in platform.ready_pods("svc=router"):
                router = Endpoint(platform.pod(pod, 8888).url, shop.host)
                for call in timeline.calls(pod["metadata"]["name"], router, PATHS):
                    call()
            settled(platform)

        def recovery(way, path):
            """The seconds from the cut to the first answer to a request that was made after it."""
            asked = [it for it in timeline.attempts if (it.way, it.path) == (way, path) and it.began > cut]
            return min((it.ended - cut for it in asked if it.status == 200), default=float("inf"))

        recoveries = {path: round(max(recovery(way, path) for way in others), 1) for path in PATHS}
        in_pods = [it for it in timeline.failures() if it.status == 502]
        in_service = [it for it in timeline.failures() if (it.way, it.status) == (SERVICE, 0)]
        last_choice = max((it.began - cut for it in in_pods), default=0)
        last_silence = max((it.began - cut for it in in_service), default=0)
        print(
            f"\nfigure: {name} unplugged, with the leaders {leaders}: {timeline.summary()}. "
            f"{len(in_pods)} were sent to its pods, the last at {last_choice:.1f} s. "
            f"{len(in_service)} got no answer from the Service, the last at {last_silence:.1f} s. "
            f"Kubernetes noticed at {unready - cut:.0f} s. Answers again at {recoveries} s"
        )
        assert [it for it in timeline.failures() if it not in in_pods + in_service or it.ended < cut - 1] == []
        assert last_choice <= STOP_CHOOSING
        assert last_silence <= unready - cut + ENDPOINTS_LAG
        assert max(recoveries.values()) <= RECOVERY
        assert {it.text.split()[0] for it in timeline.attempts if it.began > live} == {version}


@pytest.mark.parametrize("name", NODES)
def test_a_drain_loses_no_request_and_busy_functions_are_warm_elsewhere_first(shop, platform, name):
    with Timeline(shop.kube) as timeline:
        move(shop, "binary", BUSY, [name])
        old = {path: pod_in(shop.router.text(path)) for path in BUSY}
        leaders = leaders_on(platform, name)
        with load(timeline.calls(SERVICE, shop.router, PATHS)), cordoned(platform, [name]):
            began = timeline.note(f"draining {name}, with the leaders {leaders}")
            platform("drain", name, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=240s")
            ended = timeline.note("drained")
            wait_for_spread(platform, 2)
        print(f"\nfigure: {name} drained in {ended - began:.0f} s, with the leaders {leaders}: {timeline.summary()}")
        assert timeline.failures() == []
        for path in BUSY:
            last_of_old = max(it.ended for it in timeline.attempts if pod_in(it.text) == old[path])
            new = shop.kube.get("pod", pod_in(shop.router.text(path)))
            assert new["spec"]["nodeName"] != name
            # The second allows for the clients' pause.
            assert last_of_old + 1 > started_at(new), f"{path} left its pod before the next one ran"


@pytest.mark.parametrize("component", ["executor", "reconciler"])
def test_a_leader_that_is_cut_from_the_api_server_is_replaced_and_a_deploy_finishes(shop, platform, component):
    version = unique("v")

    def restarts(pod):
        return pod["status"]["containerStatuses"][0]["restartCount"]

    with Timeline(shop.kube) as timeline:
        settled(platform)
        first = leader(platform, component)
        pod = platform.get("pod", first)
        with load(timeline.calls(SERVICE, shop.router, PATHS)):
            with cluster.cut_from_api_server(pod):
                cut = timeline.note(f"{first} is cut from the API server")
                commit = shop.push(code(version))
                eventually(lambda: leader(platform, component) != first)
                replaced = timeline.note("it is replaced")
                shop.wait_live(commit)
                live = timeline.note(f"{version} is live")
            eventually(lambda: restarts(platform.get("pod", first)) > restarts(pod))
            timeline.note("it has learnt of its successor")
            settled(platform)
        print(
            f"\nfigure: the {component}'s leader cut off: replaced at {replaced - cut:.0f} s, "
            f"deploy live at {live - cut:.0f} s: {timeline.summary()}"
        )
        assert timeline.failures() == []
        assert {it.text.split()[0] for it in timeline.attempts if it.began > live} == {version}


def test_commits_wait_ten_minutes_for_room_say_why_and_go_live_by_themselves(waiting_commits):
    time.sleep(max(0, waiting_commits[-1].pushed + NO_ROOM - time.monotonic()))
    problems = []
    for commit in waiting_commits:
        # One that fails should not hide what the others do, after so long a wait.
        try:
            message = commit.says_why()
            commit.make_room()
            made = time.monotonic()
            commit.goes_live()
        except AssertionError as error:
            problems.append(f"{commit.name}: {error}")
            continue
        waited, took = made - commit.pushed, time.monotonic() - made
        print(f"\nfigure: {commit.name} waited {waited:.0f} s, and was live {took:.1f} s after room came: {message}")
    assert not problems, "\n".join(problems)
