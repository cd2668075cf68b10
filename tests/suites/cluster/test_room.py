"""Namespaces with quotas and policies, and pods that someone else stops. One node is enough for these."""

from contextlib import ExitStack

import pytest

from harness import Load, condition, eventually
from harness.manifests import environment, executor, function, plain_function, route, shell_function
from harness.room import WaitingCommit, set_quota

# For each language: the function's entry point, and its files.
CODE = {
    "binary": ("run.sh", {"build.sh": "#!/bin/sh\necho 'echo binary' >run.sh\n"}),
    "node": ("index", {"index.js": 'module.exports = async () => ({status: 200, body: "node"});\n'}),
    "python": ("main.main", {"main.py": 'def main():\n    return "python"\n'}),
}


# test_high_availability.py has every pair, and waits for ten minutes.
@pytest.mark.parametrize(("shortage", "pod"), [("quota", "builder"), ("quota", "newdeploy"), ("nodes", "poolmgr")])
def test_a_commit_with_no_room_says_why_and_goes_live_once_there_is_some(project, shortage, pod):
    with ExitStack() as cleanup:
        commit = WaitingCommit(project, shortage, pod, cleanup)
        commit.says_why()
        commit.make_room()
        commit.goes_live()


def test_a_rollback_works_when_the_bad_releases_pod_fills_the_quota(project):
    good = project.deploy(
        {**shell_function("a", "echo good", project.host), "specs/env-binary.yaml": environment(poolsize=0)}
    )
    project.deploy({"functions/a/run.sh": "echo bad"})
    assert project.router.text("/a") == "bad"
    eventually(lambda: len(project.kube.items("pods")) == 1)
    set_quota(project.kube, 1)
    project.meitner("rollback")
    assert project.repository()["status"]["liveCommit"] == good
    assert project.router.text("/a") == "good"


@pytest.mark.parametrize(
    "language", ["binary", *(pytest.param(it, marks=pytest.mark.long) for it in ("node", "python"))]
)
def test_our_environments_and_builders_run_in_a_restricted_namespace(project, language):
    project.kube("label", "namespace", project.namespace, "pod-security.kubernetes.io/enforce=restricted")
    entry, code = CODE[language]
    specs = [environment(language, builder=True, poolsize=0)]
    for kind in ("poolmgr", "newdeploy"):
        package = {"subpath": "code", "functionName": entry}
        specs += [
            function(kind, language, package=package, **executor(kind, MaxScale=1)),
            route(kind, host=project.host),
        ]
    project.deploy({"specs/all.yaml": specs, **{f"code/{name}": text for name, text in code.items()}})
    assert [project.router.text(path) for path in ("/poolmgr", "/newdeploy")] == [language] * 2
    assert all(it["status"]["build"]["key"] for it in project.kube.items("packages"))
    assert {pod["spec"]["securityContext"].get("runAsNonRoot") for pod in project.kube.items("pods")} == {True}


def test_a_function_that_cannot_scale_says_so_until_it_requests_cpu(kube, site):
    def notice():
        return condition(kube.get("functions.fission.io", "a"), "ScalingActive")

    strategy = executor("newdeploy", MinScale=1, MaxScale=3)
    kube.apply(environment(poolsize=0), *plain_function("a", "echo a", site.host, **strategy))
    said = eventually(notice)
    assert (said["status"], said["reason"]) == ("False", "NoCpuRequest") and "resources.requests.cpu" in said["message"]
    assert eventually(lambda: site.text("/a")) == "a"
    kube.patch("functions.fission.io", "a", {"spec": {"resources": {"requests": {"cpu": "1m"}}}})
    eventually(lambda: not notice())


def test_a_drain_accepts_function_pods_and_their_eviction_loses_no_request(kube, site):
    kube.apply(
        environment(poolsize=1),
        *plain_function("pooled", "hostname", site.host, concurrency=1, requestsPerPod=1),
        *plain_function("deployed", "hostname", site.host, **executor("newdeploy", MinScale=1, MaxScale=1)),
    )
    paths = ("/pooled", "/deployed")
    old = [eventually(lambda path=path: site.text(path)) for path in paths]
    for name in old:
        pod = kube.get("pod", name)
        assert pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "true"
        ours = f"--pod-selector=environmentNamespace={kube.namespace}"
        assert name in kube("drain", pod["spec"]["nodeName"], "--dry-run=client", "--delete-emptydir-data", ours)
    with Load([lambda path=path: site.get(path) for path in paths]) as load:
        kube("delete", "pod", *old, "--wait=false")
        eventually(lambda: not {site.text(path) for path in paths} & set(old))
    assert load.failures == []
