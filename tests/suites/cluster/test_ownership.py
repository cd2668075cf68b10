"""Drift, pruning, conflicts, and what a repository may not do."""

from harness import Endpoint, condition, consistently, eventually
from harness.manifests import config_map, environment, function, plain_function, route, shell_function


def test_edited_and_deleted_objects_are_healed_and_never_served(project):
    kube = project.kube
    project.deploy({**shell_function("a", "echo a", project.host), "specs/c.yaml": config_map("c", key="git")})
    kube.patch("httptrigger", "a", {"spec": {"relativeurl": "/edited", "keepPrefix": True}})
    kube.patch("configmap", "c", {"data": {"key": "edited", "extra": "added"}})
    kube(
        "delete",
        "function/a",
        "environment/binary",
        *(f"package/{it['metadata']['name']}" for it in kube.items("packages")),
    )
    assert project.router.text("/a") == "a"
    eventually(lambda: kube.get("httptrigger", "a")["spec"] == route("a", host=project.host)["spec"])
    eventually(lambda: kube.get("configmap", "c")["data"] == {"key": "git"})
    eventually(lambda: kube.get("function", "a") and kube.get("environment", "binary") and kube.items("packages"))
    eventually(lambda: any("HTTPTrigger a" in message for message in kube.events("Healed")))

    kube("delete", "release", "app-1")
    eventually(lambda: project.repository()["status"]["liveRelease"] == "app-2")
    assert project.router.text("/a") == "a"


def test_pruning_takes_only_what_the_repository_applied(project):
    kube = project.kube
    project.deploy({**shell_function("a", "echo a", project.host), **shell_function("b", "echo b", project.host)})
    copy = kube.get("function", "b")
    copy["metadata"] = {"name": "copy", **{key: copy["metadata"][key] for key in ["labels", "annotations"]}}
    kube.apply(copy, *plain_function("theirs", "echo theirs", project.host))
    project.deploy({"specs/b.yaml": None})
    assert sorted(found["metadata"]["name"] for found in kube.items("functions")) == ["a", "copy", "theirs"]
    assert (project.router.get("/b").status, project.router.text("/theirs")) == (404, "theirs")


def test_removing_everything_waits_for_approval_of_that_commit(project):
    project.deploy(shell_function("a", "echo a", project.host))
    empty = project.push({"specs/a.yaml": None})
    assert f"meitner.dev/approve={empty[:7]}" in project.wait_reason("AwaitingApproval")
    project.kube("annotate", "repo", "app", "meitner.dev/approve=0000000")
    consistently(lambda: project.router.text("/a") == "a", 2)
    project.kube("annotate", "--overwrite", "repo", "app", f"meitner.dev/approve={empty[:7]}")
    project.wait_live(empty)
    assert project.kube.items("functions") == []


def test_a_route_that_is_anothers_fails_before_the_switch(project, kube):
    url = f"/{project.namespace}"
    kube.apply(route("theirs", url))
    project.deploy(shell_function("a", "echo a", project.host))
    commit = project.push({"specs/b.yaml": route("a", url, "b")})
    assert f"{project.namespace}/b claims" in (failure := project.failure(commit))
    assert f"HTTPTrigger {kube.namespace}/theirs" in failure
    kube("delete", "httptrigger", "theirs")
    project.wait_phase(commit, "Live")

    project.connect(hosts=[project.host])
    assert "HTTPTrigger b has no host" in project.wait_reason("HostNotAllowed")


def test_anothers_object_is_taken_only_when_it_is_handed_over(project):
    project.kube.apply(environment(), *plain_function("a", "echo plain", project.host))
    commit = project.push(shell_function("a", "echo git", project.host))
    assert "meitner.dev/adopt=app" in project.failure(commit)
    assert project.router.text("/a") == "plain"
    project.kube("annotate", "environment/binary", "function/a", "httptrigger/a", "meitner.dev/adopt=app")
    project.wait_phase(commit, "Live")
    project.wait_live(commit)
    assert project.router.text("/a") == "git"


def test_suspend_stops_deploying_and_healing(project):
    project.deploy(shell_function("a", "echo one", project.host))
    project.connect(suspend=True)
    project.wait_reason("Suspended")
    commit = project.push({"functions/a/run.sh": "echo two"})
    project.kube("delete", "httptrigger", "a")
    consistently(lambda: project.router.text("/a") == "one" and not project.kube.get("httptrigger", "a"))
    project.meitner("resume")
    project.wait_live(commit)
    assert project.kube.get("httptrigger", "a")


def test_a_detached_object_is_served_as_edited(project):
    project.deploy(shell_function("a", "echo a", project.host))
    edit = {"metadata": {"annotations": {"meitner.dev/detached": "true"}}, "spec": {"relativeurl": "/moved"}}
    project.kube.patch("httptrigger", "a", edit)
    eventually(lambda: project.router.text("/moved") == "a")
    eventually(lambda: "detached: HTTPTrigger/a" in condition(project.repository())["message"])
    project.kube("annotate", "httptrigger", "a", "meitner.dev/detached-")
    eventually(lambda: project.kube.get("httptrigger", "a")["spec"]["relativeurl"] == "/a")


def test_deleting_the_repository_orphans_or_deletes(project):
    kube = project.kube
    commit = project.deploy(shell_function("a", "echo a", project.host))
    kube("delete", "repo", "app")
    eventually(lambda: "X-Meitner-Commit" not in project.router.get("/a").headers)
    eventually(lambda: not kube.items("releases,releaseparts"))
    assert project.router.text("/a") == "a"

    project.connect(deletionPolicy="Delete")
    project.wait_live(commit)
    kube("delete", "repo", "app")
    eventually(lambda: not kube.items("meitner,pods"))
    assert project.router.get("/a").status == 404


def test_push_access_is_not_cluster_access(project, kube):
    elsewhere = [
        environment(),
        function("a", secrets=[{"namespace": "default", "name": "mine"}]),
        route("a", host=project.host),
    ]
    for found in elsewhere:
        found["metadata"]["namespace"] = kube.namespace
    binding = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "x"}}
    script = "cat /secrets/default/mine/key; ls /var/run/secrets 2>/dev/null; env | grep -i -e secret -e auth; true"
    project.kube.secret("mine", key="own")
    commit = project.deploy({"specs/a.yaml": [*elsewhere, binding], "functions/a/run.sh": script})
    assert project.router.text("/a") == "own"
    assert kube.items("meitner") == project.kube.items("rolebindings") == []
    assert "RoleBinding" in project.release(commit)["status"]["warnings"][0]

    runtime = {**environment()["spec"]["runtime"], "podspec": {"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}}
    assert "hostPath is not allowed" in project.failure(
        project.push({"specs/a.yaml": [environment(runtime=runtime), *elsewhere[1:]]})
    )

    token = {"name": "token", "annotations": {"kubernetes.io/service-account.name": "default"}}
    project.kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "metadata": token}
    )
    specs = [environment(), function("a", secrets=[{"name": "token"}])]
    assert "holds a Kubernetes token" in project.failure(project.push({"specs/a.yaml": specs}))


def test_an_overlay_gives_a_stage_its_own_settings(project, router):
    overlay = "staging"
    host = f"{overlay}.{project.host}"
    patch = {
        "target": {"kind": "HTTPTrigger", "name": "a"},
        "patch": [{"op": "replace", "path": "/spec/host", "value": host}],
    }
    project.spec["overlay"] = overlay
    project.deploy({**shell_function("a", "echo a", project.host), f"overlays/{overlay}/host.yaml": patch})
    assert (Endpoint(router.url, host).text("/a"), project.router.get("/a").status) == ("a", 404)
