"""From a push to an answer."""

import json

from harness import EXAMPLES, PLATFORM, condition, eventually, meitner, read_files
from harness.examples import check_examples
from harness.kube import api_proxy


def test_the_examples_go_live_change_and_survive_a_broken_push(project):
    kube, router = project.kube, project.router
    first = project.deploy(read_files(EXAMPLES), "Add the examples")
    check_examples(router)
    assert router.get("/hello").headers["X-Meitner-Commit"] == first
    functions = {found["metadata"]["name"]: found for found in kube.items("functions")}
    package = kube.get("package", functions["primes"]["spec"]["package"]["packageref"]["name"])
    assert package["spec"]["deployment"]["url"].startswith(f"http://storagesvc.{PLATFORM}/v1/archive?id=")
    assert "found 283146 primes" in package["status"]["buildlog"]
    assert {"meitner"} <= {entry["manager"] for entry in managers(kube, "function/hello")}

    with project.load("/hello") as load:
        project.deploy({"functions/hello/hello.sh": "echo changed"})
        load.wait_more()
        broken = project.push({"functions/hello/hello.sh": "echo never", "functions/primes/sieve.py": "import nothing"})
        release = project.wait_phase(broken, "Failed")["metadata"]["name"]
    assert load.failures == []
    assert load.sequences() == [["Hello, world!", "changed"]] * 2
    eventually(lambda: "Function primes does not build" in kube("get", "repo"))
    assert "No module named 'nothing'" in kube("describe", "release", release)
    assert condition(project.repository(), "Stalled")["status"] == "True"
    waited = meitner("wait", "-n", project.namespace, "--commit", broken[:7], check=False)
    assert waited.returncode == 1
    assert "No module named 'nothing'" in waited.stderr


def managers(kube, name):
    return json.loads(kube("get", name, "-o", "json", "--show-managed-fields"))["metadata"]["managedFields"]


def test_each_component_has_only_its_own_rights(platform):
    accounts = {
        pod["metadata"]["labels"]["svc"]: pod["spec"]["serviceAccountName"] for pod in platform.items("pods", "svc")
    }
    assert len(set(accounts.values())) == 5

    def who_may(verb, resource, group="", subresource=""):
        """In all namespaces."""

        def may(account):
            spec = {
                "user": f"system:serviceaccount:{PLATFORM}:{account}",
                "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{PLATFORM}"],
                "resourceAttributes": {"verb": verb, "group": group, "resource": resource, "subresource": subresource},
            }
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
            answer = api_proxy().post("/apis/authorization.k8s.io/v1/subjectaccessreviews", json=review)
            assert answer.status == 201, answer
            return answer.json()["status"]["allowed"]

        return sorted(component for component, account in accounts.items() if may(account))

    assert who_may("watch", "secrets") == ["executor"]
    assert who_may("list", "secrets") == ["executor", "reconciler"]
    assert who_may("create", "secrets") == who_may("delete", "secrets") == ["reconciler"]
    assert who_may("create", "pods") == ["executor", "reconciler"]
    assert who_may("patch", "functions", "fission.io") == ["reconciler"]
    assert who_may("update", "repositories", "meitner.dev", "status") == ["reconciler"]
    assert who_may("patch", "secrets") == who_may("update", "secrets") == []
    assert who_may("create", "rolebindings", "rbac.authorization.k8s.io") == []
