"""The platform stopped, replaced and frozen under load. These tests run alone."""

from urllib.parse import urlsplit

import pytest

from harness import Endpoint, Load, consistently, eventually, node, unique
from harness.installation import scaled, settled, upgraded
from harness.manifests import built_function, environment, executor, shell_function, source
from harness.node import frozen
from harness.storage import Minio
from harness.workload import Workload

pytestmark = pytest.mark.disruptive


@pytest.fixture
def warm(project):
    """One function on each kind of pod. Each answers with its pod's name."""
    deployed = shell_function("deployed", "hostname", project.host, **executor("newdeploy", MinScale=1, MaxScale=1))
    project.deploy({**shell_function("pooled", "hostname", project.host, concurrency=1), **deployed})
    return project


def test_an_upgrade_and_its_rollback_lose_no_request_and_adopt_warm_pods(warm, platform):
    with Load(lambda: warm.router.get("/pooled")) as pooled, Load(lambda: warm.router.get("/deployed")) as deployed:
        before = set(platform.versions("pods"))
        with upgraded(f"podAnnotations.roll={unique()}"):
            settled(platform)
            assert not before & set(platform.versions("pods"))
            pooled.wait_more()
        settled(platform)
    assert pooled.failures == deployed.failures == []
    assert len({response.text for response in pooled.responses + deployed.responses}) == 2


def test_warm_functions_answer_on_every_router_with_no_control_plane(warm, platform, routers):
    endpoints = [Endpoint(router.url, warm.host) for router in routers]
    pods = [endpoints[0].text(path) for path in ["/pooled", "/deployed"]]
    with scaled(platform, executor=0, reconciler=0, storagesvc=0), frozen("kube-apiserver"):
        consistently(
            lambda: all([endpoint.text(path) for path in ["/pooled", "/deployed"]] == pods for endpoint in endpoints), 5
        )
    warm.deploy(shell_function("new", "echo new", warm.host))
    assert [endpoints[1].text(path) for path in ["/pooled", "/deployed"]] == pods


def test_a_frozen_leader_is_replaced_and_cannot_switch_when_it_wakes(project, platform):
    def leader():
        return platform.get("lease", "meitner-reconciler")["spec"].get("holderIdentity")

    project.deploy(built_function("a", "echo 'echo one' > run.sh", project.host))
    with scaled(platform, reconciler=2):
        first = leader()
        project.push({"functions/a/build.sh": '#!/bin/sh\necho begun; sleep 5; echo "echo two $(hostname)" > run.sh'})
        eventually(
            lambda: any("begun" in it.get("status", {}).get("buildlog", "") for it in project.kube.items("packages"))
        )
        [builder] = project.kube.items("pods", "meitner.dev/build")
        with frozen("meitner", f"POD_NAME={first}\0"):
            eventually(lambda: project.router.text("/a") == f"two {builder['metadata']['name']}")
            assert leader() == project.repository()["status"]["leader"] != first
            project.deploy({"functions/a/build.sh": "#!/bin/sh\necho 'echo three' > run.sh"})
        eventually(lambda: platform.get("pod", first)["status"]["containerStatuses"][0]["restartCount"] == 1)
        assert project.repository()["status"]["liveRelease"] == "app-3"
        assert project.router.text("/a") == "three"


def test_jobs_and_runs_outlast_a_killed_store(project, platform):
    with Workload(project) as work:
        with work.log.holding("job"), work.log.holding("two"):
            work.offer(300, 30)
            work.wait_accepted()
            eventually(lambda: work.log.work_at("job") and work.log.work_at("two"))
            [store] = platform.ready_pods("svc=storagesvc")
            node.strike("killed", node.of_pod(store))
        work.verify(faults=1)
    settled(platform)


@pytest.mark.long
def test_a_login_a_client_timeout_and_one_build_at_a_time(project, kube, platform):
    project.deploy(shell_function("a", "echo a", project.host))
    platform.secret("router", username="admin", password="open", jwtSigningKey="key")
    with upgraded("authentication.enabled=true", "router.clientTimeout=2s", "builds.parallel=1"):
        settled(platform)
        router = project.router
        assert [router.get(path).status for path in ["/a", "/", "/router-healthz"]] == [401, 401, 200]
        assert router.post("/auth/login", json={"username": "admin", "password": "shut"}).status == 401
        login = router.post("/auth/login", json={"username": "admin", "password": "open"})
        token = {"Authorization": f"Bearer {login.json()['accesstoken']}"}
        assert (login.status, router.text("/a", headers=token)) == (201, "a")

        assert router.post("/a", "", headers={**token, "Content-Length": "5"}).status == 408
        slow = router.connect(30)
        slow.connect()
        slow.sock.sendall(b"GET /a HTTP/1.1\r\nHost:")
        assert slow.sock.recv(1) == b""

        kube.apply(
            environment(builder=True, poolsize=0),
            *(source(f"p{number}", "sleep 1", str(number)) for number in range(3)),
        )
        most = 0
        while any(it.get("status", {}).get("buildstatus") != "succeeded" for it in kube.items("packages")):
            most = max(most, len(kube.ready_pods("meitner.dev/build")))
        assert most == 1
    settled(platform)


def test_a_pull_request_that_closes_while_the_reconciler_is_down_loses_its_preview(project, platform, gitea):
    project.spec["previews"] = {"enabled": True}
    project.deploy(shell_function("a", "echo a", project.host))
    commit, pulls = project.push_branch("idea", {}), f"/repos/{project.remote.owner}/{project.remote.name}/pulls"
    eventually(lambda: gitea.api("POST", pulls, {"head": "idea", "base": "main", "title": "An idea"}))
    preview = project.preview("pr-1", commit)
    with scaled(platform, reconciler=0):
        gitea.api("PATCH", f"{pulls}/1", {"state": "closed"})
        assert preview.text("/a") == "a"
    eventually(lambda: not project.kube.items("previews") and preview.get("/a").status == 404)


@pytest.mark.long
def test_the_chart_runs_two_stores_on_s3(project, platform, gitea, tmp_path):
    with (
        Minio(tmp_path, urlsplit(gitea.url).hostname) as minio,
        upgraded("storagesvc.replicas=2", *minio.chart_values()),
    ):
        settled(platform)
        script = "head -c 300000 /dev/urandom > noise; echo 'wc -c < noise' > run.sh"
        project.deploy(built_function("a", script, project.host))
        assert project.router.text("/a") == "300000"
        assert f"_tenant_/{project.namespace}/" in minio.mc("find", "s3/archives", "--larger", "256KiB")
    settled(platform)
