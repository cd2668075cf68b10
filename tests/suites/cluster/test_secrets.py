"""Secrets from Git, and service accounts."""

import json

import pytest

from harness import PLATFORM, Kubectl, condition, eventually
from harness.manifests import environment, executor, plain_function, shell_function
from harness.sops import AgeKey


@pytest.fixture
def sandbox(project):
    """The namespace of the project's previews, which it has for each branch."""
    project.spec["previews"] = {"enabled": True, "branches": "try-*", "domain": "previews.test"}
    kube = Kubectl(f"{project.namespace}-app-preview")
    yield kube
    project.kube("delete", "repo", project.name, "--ignore-not-found")
    kube.delete_namespace()


def decrypted(kube):
    return kube.items("secrets", "meitner.dev/decrypted-by")


def test_secrets_switch_and_roll_back_with_their_release_and_stay_out_of_previews(project, sandbox, tmp_path):
    kube, key, preview_key = project.kube, AgeKey(tmp_path / "key"), AgeKey(tmp_path / "preview-key")
    project.spec.update(decryption={"secretRef": {"name": "age"}}, keepReleases=2)
    project.spec["previews"]["decryption"] = {"secretRef": {"name": "preview-age"}}
    kube.secret("preview-age", **{"age.agekey": preview_key.path.read_text()})
    kube.secret("stripe", TOKEN="by hand")
    uses = {"envFrom": [{"secretRef": {"name": "stripe"}}], "secrets": [{"name": "stripe"}]}
    script = f'echo "$TOKEN $(cat /secrets/{kube.namespace}/stripe/TOKEN)"'

    def version(value):
        return {"stripe.sops.yaml": key.secret("stripe", TOKEN=value)}

    # With a waiting pod, the variables can come with the claim.
    files = {**shell_function("pay", script, project.host, **uses), "specs/env-binary.yaml": environment(poolsize=1)}
    first = project.push({**files, **version("sk_one")})
    assert "cannot decrypt stripe.sops.yaml" in project.wait_reason("DecryptionFailed")
    assert condition(project.repository(), "Stalled")["status"] == "True"
    kube.secret("age", **{"age.agekey": key.path.read_text()})
    project.wait_live(first)
    assert project.router.text("/pay") == "sk_one sk_one"

    second = project.deploy(version("sk_two"))
    project.deploy(version("sk_three"))
    assert project.router.text("/pay") == "sk_three sk_three"
    eventually(lambda: [secret["immutable"] for secret in decrypted(kube)] == [True, True])
    assert kube.get("secret", "stripe")["data"] == {"TOKEN": "YnkgaGFuZA=="}

    project.push_branch("try-a", {"overlays/preview/stripe.sops.yaml": key.secret("stripe", TOKEN="sk_three")})
    eventually(lambda: condition(kube.get("preview", "app-br-try-a"))["reason"] == "DecryptionFailed")
    own = {"overlays/preview/stripe.sops.yaml": preview_key.secret("stripe", TOKEN="sk_test")}
    assert project.preview("br-try-a", project.push_branch("try-a", own)).text("/pay") == "sk_test sk_test"
    project.repo.git("push", "-q", "origin", ":try-a")

    kube("delete", "secret", "age")
    project.meitner("rollback")
    project.wait_live(second)
    assert project.router.text("/pay") == "sk_two sk_two"
    eventually(lambda: decrypted(sandbox) == [])

    shown = json.dumps(kube.items("repositories.meitner.dev,releases.meitner.dev,functions,pods,events"))
    shown += Kubectl(PLATFORM)("logs", "--selector=svc in (reconciler,executor)", "--tail=-1")
    assert not any(value in shown for value in ["sk_one", "sk_two", "sk_three", "sk_test", "AGE-SECRET-KEY"])


def test_a_function_runs_as_an_account_only_while_that_is_granted(project, sandbox):
    kube = project.kube
    kube("create", "serviceaccount", "payer")
    script = "ls /var/run/secrets/kubernetes.io 2>/dev/null; echo ok"
    files = {
        **shell_function("pooled", script, project.host, serviceAccountName="payer"),
        **shell_function("deployed", script, project.host, serviceAccountName="payer", **executor("newdeploy")),
        **shell_function("other", script, project.host),
    }

    def account(kube, router, name):
        assert router.text(f"/{name}") == "ok"
        pod = kube.get("pod", eventually(lambda: kube.pods_of(name))[0])
        return pod["spec"]["serviceAccountName"], pod["metadata"]["labels"].get("azure.workload.identity/use")

    project.push(files)
    assert "runs as payer" in project.wait_reason("ServiceAccountNotGranted")
    project.connect(serviceAccounts=["payer"])
    project.wait_reason("Serving")
    assert [account(kube, project.router, name) for name in ["pooled", "deployed", "other"]] == [
        ("payer", "true"),
        ("payer", "true"),
        ("default", None),
    ]

    kube.apply(*plain_function("by-hand", "echo ok", project.host, serviceAccountName="payer"))
    eventually(lambda: "no Repository grants" in condition(kube.get("function", "by-hand"))["message"])

    commit = project.push_branch("try-a", {"README.md": "a"})
    preview = project.preview("br-try-a", commit)
    assert account(sandbox, preview, "pooled") == ("default", None)
    sandbox("create", "serviceaccount", "payer")
    project.connect(serviceAccounts=[], previews={**project.spec["previews"], "serviceAccounts": ["payer"]})
    eventually(lambda: account(sandbox, preview, "pooled") == ("payer", "true"))
    eventually(lambda: "no Repository grants" in condition(kube.get("function", "pooled"))["message"])
