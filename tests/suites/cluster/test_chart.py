"""The chart: what it renders, and the life of an installation."""

import os
import re
import shutil

import pytest
import yaml

from harness import PLATFORM, ROOT, Kubectl, Load, binary, consistently, eventually, node, run, unique
from harness.installation import CHART, helm, rendered, upgrade
from harness.manifests import environment, plain_function, shell_function
from harness.registry import Registry

EVERYTHING = [
    f"--values={CHART}/values-ha.yaml",
    "--set=persistence.s3.bucketName=a,repository.name=shop,repository.spec.url=https://git.example.com/a.git",
    "--set=monitoring.prometheusOperator=true,monitoring.grafanaDashboard=true,openTelemetry.endpoint=http://a",
]


def test_it_renders_the_same_twice_and_refuses_a_mistyped_value():
    assert helm("template", "meitner", CHART) == helm("template", "meitner", CHART)
    helm("lint", "--strict", CHART, *EVERYTHING)
    for value, words in [("router.replica=3", "replica"), ("persistence.storageType=disk", "storageType")]:
        assert words in run("helm", "template", CHART, f"--set={value}", check=False).stderr


def test_a_proxy_is_given_by_value_or_from_a_secret():
    def variables(*arguments):
        [pod] = [
            it["spec"]["template"]["spec"]
            for it in rendered(*arguments)
            if (it["kind"], it["metadata"]["name"]) == ("Deployment", "reconciler")
        ]
        return {it["name"]: it for it in pod["containers"][0]["env"] if it["name"].endswith("_PROXY")}

    assert variables() == variables("--set=proxy=null") == {}
    given = variables("--set=proxy.httpsProxy=http://proxy.test:3128,proxy.noProxy={git.test}")
    assert given["HTTPS_PROXY"]["value"] == "http://proxy.test:3128" and "HTTP_PROXY" not in given
    assert {".svc", "169.254.0.0/16", "git.test"} <= set(given["NO_PROXY"]["value"].split(","))
    source = variables("--set=proxy.existingSecret=proxy")["HTTPS_PROXY"]["valueFrom"]["secretKeyRef"]
    assert source == {"name": "proxy", "key": "httpsProxy", "optional": False}


def storagesvc(*arguments):
    [found] = [
        it for it in rendered(*arguments) if (it["kind"], it["metadata"]["name"]) == ("Deployment", "storagesvc")
    ]
    return found["spec"]


def test_storagesvc_always_rolls_and_keeps_a_shared_sqlite_file_on_one_node():
    # Server-side apply refuses a change from a rolling update to any other strategy.
    assert storagesvc()["strategy"] == {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    assert list(storagesvc(*EVERYTHING)["strategy"]) == ["rollingUpdate"]
    assert "affinity" not in storagesvc()["template"]["spec"]
    assert "podAffinity" in storagesvc("--set=persistence.accessMode=ReadWriteMany")["template"]["spec"]["affinity"]


def test_the_authority_of_postgresql_is_mounted_from_a_secret():
    pod = storagesvc("--set=statestore.external.existingSecret=db,statestore.external.caSecret=ca")["template"]["spec"]
    [mount] = [it for it in pod["containers"][0]["volumeMounts"] if it["mountPath"] == "/postgres-ca"]
    assert [it["secret"]["secretName"] for it in pod["volumes"] if it["name"] == mount["name"]] == ["ca"]


def test_every_pod_is_restricted_and_every_component_has_its_probe_budget_and_policy(kube):
    objects = rendered(*EVERYTHING)
    names = {
        kind: {it["metadata"]["name"] for it in objects if it["kind"] == kind}
        for kind in ("Deployment", "PodDisruptionBudget", "NetworkPolicy")
    }
    assert (
        len(names["Deployment"]) == 5 and names["Deployment"] == names["PodDisruptionBudget"] == names["NetworkPolicy"]
    )
    assert all(
        "livenessProbe" in it["spec"]["template"]["spec"]["containers"][0]
        for it in objects
        if it["kind"] == "Deployment"
    )
    specs = [it["spec"].get("template", it)["spec"] for it in objects if it["kind"] in ("Deployment", "Job", "Pod")]
    assert len(specs) == 8
    kube("label", "namespace", kube.namespace, "pod-security.kubernetes.io/enforce=restricted")
    eventually(lambda: kube.get("serviceaccount", "default"))
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": unique()},
            "spec": {**it, "serviceAccountName": "default"},
        }
        for it in specs
    ]
    kube("create", "--dry-run=server", "-f", "-", input=yaml.safe_dump_all(pods))


def test_alerts_the_dashboard_and_the_manual_use_only_metrics_that_exist(platform, project):
    timer = {"apiVersion": "fission.io/v1", "kind": "TimeTrigger", "metadata": {"name": "t"}}
    timer["spec"] = {"cron": "@every 1s", "functionref": {"name": "a"}}
    failing = shell_function("a", "exit 1", project.host, requestsPerPod=1)
    project.deploy({**failing, "specs/env-binary.yaml": environment(poolsize=1), "specs/timer.yaml": timer})
    assert project.router.get("/a").status == 500
    project.failure(project.push({"functions/a/run.sh": None, "functions/a/other": ""}))
    files = "".join((CHART / "files" / name).read_text() for name in ("alerts.yaml", "dashboard.json"))
    files += (ROOT / "docs/operating.md").read_text()
    used = set(re.findall(r"\b(?:fission|meitner|http)_\w+", files))

    def all_exist():
        text = "".join(platform.pod(pod, 8080).text("/metrics") + "\n" for pod in platform.ready_pods("svc"))
        assert used - set(re.findall(r"^(?:# TYPE )?(\w+)", text, re.MULTILINE)) == set()
        return True

    assert len(used) > 8
    eventually(all_exist)
    helm("test", "meitner")
    platform("delete", "pod", "meitner-test")


def test_a_namespace_that_fission_serves_is_refused_by_name(kube):
    container = {"name": "a", "image": "none", "env": [{"name": "FISSION_RESOURCE_NAMESPACES", "value": "bank,shop"}]}
    labels = {"svc": "executor"}
    spec = {
        "paused": True,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    }
    kube.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "executor", "labels": labels},
            "spec": spec,
        }
    )
    try:
        attempt = ["helm", "-n", PLATFORM, "upgrade", "meitner", CHART, "--reuse-values", "--dry-run=server"]
        assert "still serves bank, shop" in run(*attempt, check=False).stderr
        assert "still serves shop." in run(*attempt, "--set=namespaces={shop,other}", check=False).stderr
        run(*attempt, "--set=namespaces={other}")
        assert "still serves shop;" in run(binary(), "serve", "hook", "before", "--namespaces=shop", check=False).stderr
    finally:
        kube("delete", "deployment", "executor")


@pytest.mark.disruptive
@pytest.mark.long
def test_pushed_images_are_installed_upgraded_to_and_uninstalled_with_nothing_lost(project, platform, kube, tmp_path):
    big = {"functions/kept/data": os.urandom(300_000), **shell_function("kept", "wc -c < data", project.host)}
    project.deploy(big)
    pods = eventually(lambda: project.kube.pods_of("kept"))
    values = tmp_path / "values.yaml"
    values.write_text(helm("get", "values", "meitner", "-o", "yaml"))
    (programs := tmp_path / "bin").mkdir()
    for name in ("meitner", "meitner-triggers", "meitner-wasm"):
        run("strip", "-o", programs / name, binary(name))
    shutil.copy(binary().parent.parent / "sidecar/meitner-fetcher", programs)

    with Registry(tmp_path / "registry", f"{node.address()}:5002") as registry:
        (tmp_path / "images.yaml").write_text(registry.push_images("--only=meitner", f"--binaries={programs}").stdout)
        image = yaml.safe_load((tmp_path / "images.yaml").read_text())["image"]
        platform(
            "create",
            "secret",
            "docker-registry",
            "pull",
            f"--from-file=.dockerconfigjson={registry.directory}/config.json",
        )
        try:
            with Load(lambda: project.router.get("/kept"), clients=1) as load:
                upgrade(
                    f"image.repository={image['repository']}",
                    f"image.digest={image['digest']}",
                    "imagePullSecrets[0].name=pull",
                )
                assert platform.get("deployment", "router")["spec"]["template"]["spec"]["containers"][0][
                    "image"
                ].endswith(image["digest"])
                load.wait_more()
                helm("rollback", "meitner", "--wait")
            assert load.failures == []
            assert set(project.kube.pods_of("kept")) >= set(pods)
        finally:
            platform("delete", "secret", "pull")

    first = Kubectl(unique("first"))
    remote = project.remote.push_url
    helm("uninstall", "meitner", "--wait")
    try:
        assert not [it for it in project.kube.items("meitner") if it["metadata"].get("finalizers")]
        project.kube("delete", "pods", "--all", "--grace-period=1")
        kube.apply(environment(), *plain_function("unserved", "echo", f"{kube.namespace}.test"))
        only = f"--set=namespaces={{{project.namespace},{first.namespace}}}"
        repository = f"--set=repository.name=first,repository.namespace={first.namespace},repository.spec.url={remote}"
        helm(
            "install",
            "meitner",
            CHART,
            "--wait",
            f"--values={values}",
            only,
            repository,
            "--set=repository.spec.suspend=true",
        )
        assert eventually(lambda: platform.service("router").text("/kept", headers={"Host": project.host})) == "300000"
        assert project.repository()["status"]["liveRelease"] == "app-1"
        eventually(lambda: first.get("repo", "first")["status"]["conditions"])
        consistently(lambda: not kube.items("pods"), 1)
    finally:
        helm("upgrade", "--install", "meitner", ROOT / "charts/meitner", "--wait", f"--values={values}")
        first.delete_namespace()
