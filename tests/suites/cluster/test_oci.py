"""OCI packages and the package registry, against a real registry beside the control plane."""

import pytest

from harness import PLATFORM, condition, consistently, eventually, node
from harness.installation import upgraded
from harness.manifests import built_function, environment, fission, route, source
from harness.registry import Registry, layer
from harness.signing import platform_key, sign

# The chart's test values allow plain HTTP for one port, so these tests take turns.
pytestmark = pytest.mark.xdist_group("oci")
PORT = 5001
LOGIN = {"imagePullSecrets": [{"name": "login"}]}
STAMP = 'echo "echo {} $(cat /proc/sys/kernel/random/uuid)" > run.sh'


def start_registry(tmp_path):
    return Registry(tmp_path / "registry", f"{node.address()}:{PORT}")


@pytest.fixture
def registry(tmp_path):
    with start_registry(tmp_path) as registry:
        yield registry


def give_login(kube, registry, name="login"):
    kube.secret(name, **{".dockerconfigjson": registry.docker_config})


def saying(registry, word):
    return registry.put_image("team/code", layer({"run.sh": f"#!/bin/sh\necho {word}\n".encode()}), tag=word)


def package(name, oci, **spec):
    return fission("Package", name, environment={"name": "binary"}, deployment={"type": "oci", "oci": oci}, **spec)


def served(name, oci, host, **spec):
    code = {"packageref": {"name": name}, "functionName": "run.sh"}
    function = fission("Function", name, environment={"name": "binary"}, package=code)
    return [package(name, oci, **spec), function, route(name, host=host)]


def wait_reason(kube, name, reason, words=""):
    def reached():
        ready = condition(kube.get("package", name))
        assert ready["reason"] == reason and words in ready["message"], ready
        return True

    eventually(reached)


def lose_archive(platform, url):
    target = url.removeprefix(f"http://storagesvc.{PLATFORM}")
    headers = sign(platform_key(), "storagesvc", "DELETE", target)
    assert platform.service("storagesvc").request("DELETE", target, headers=headers).status < 300


def builds_run(kube):
    names = {event["involvedObject"]["name"] for event in kube.items("events")}
    return {name for name in names if name.startswith("build-")}


def test_layers_are_flattened_and_a_changed_image_replaces_the_code(kube, site, registry):
    script = b'#!/bin/sh\ncd "$(dirname "$0")"; echo $(ls) $(cat link)\n'
    lower = layer({"app/run.sh": script, "app/word": b"lower", "app/deleted": b"", "outside": b""})
    upper = layer({"app/word": b"upper", "app/.wh.deleted": b""}, {"app/link": "/app/word"})
    oci = {**registry.put_image("team/layers", lower, upper), "subPath": "app", **LOGIN}
    give_login(kube, registry)
    # With a source beside its image, as Fission's package registry leaves a Package.
    kube.apply(environment(builder=True), *served("a", oci, site.host, source=source("a", "exit 1")["spec"]["source"]))
    eventually(lambda: site.text("/a").strip() == "link run.sh word upper")
    found = kube.get("package", "a")
    assert (found["status"]["buildstatus"], found["status"]["image"]["digest"]) == ("none", oci["digest"])
    assert found["spec"]["deployment"] == {"type": "oci", "oci": oci} and not builds_run(kube)

    kube.apply(package("a", {**saying(registry, "two"), **LOGIN}))
    eventually(lambda: site.text("/a").strip() == "two")


def test_each_mistake_is_named_and_a_late_login_mends_one(kube, registry):
    good = saying(registry, "one")
    escaping = registry.put_image("team/link", layer({"a": b"a"}, {"b": "../a"}))
    cases = {
        "digest": ({**good, "digest": "sha256:" + "0" * 64, **LOGIN}, "the registry does not have it"),
        "tag": ({"image": f"{registry.address}/team/code:absent", **LOGIN}, "the registry does not have it"),
        "path": ({**good, "subPath": "absent", **LOGIN}, 'no directory "absent"'),
        "link": ({**escaping, **LOGIN}, "leads out of the image"),
        "field": ({**good, "subpath": "a"}, "unknown field `subpath`"),
        "secret": ({**good, "imagePullSecrets": [{"name": "late"}]}, "there is no Secret late"),
    }
    give_login(kube, registry)
    kube.apply(*(package(name, oci) for name, (oci, _) in cases.items()))
    for name, (_, words) in cases.items():
        wait_reason(kube, name, "PullFailed", words)
    give_login(kube, registry, "late")
    wait_reason(kube, "secret", "NothingToBuild")

    both = package("both", good)
    both["spec"]["deployment"]["url"] = "http://example.invalid/a.zip"
    with pytest.raises(AssertionError, match="at most one of literal, url, or oci"):
        kube.apply(both)


def test_a_layer_that_the_registry_has_changed_never_runs(kube, registry):
    oci = {**saying(registry, "one"), **LOGIN}
    [blob] = [it for it in registry.directory.glob("data/**/blobs/**/data") if it.read_bytes().startswith(b"\x1f\x8b")]
    blob.write_bytes(blob.read_bytes()[::-1])
    give_login(kube, registry)
    kube.apply(package("a", oci))
    wait_reason(kube, "a", "PullFailed", "does not match its digest")


def test_an_image_that_one_namespace_has_pulled_is_denied_to_another(kube, project, registry):
    oci = saying(registry, "private")
    give_login(kube, registry)
    kube.apply(package("a", {**oci, **LOGIN}))
    wait_reason(kube, "a", "NothingToBuild")
    project.kube.apply(package("a", {**oci, **LOGIN}), package("b", oci))
    for name in "ab":
        wait_reason(project.kube, name, "PullFailed", "denies access")
        assert "url" not in project.kube.get("package", name)["status"]["image"]


def test_a_commit_waits_out_an_outage_and_fails_only_for_its_own_mistake(project, gitea, tmp_path):
    def files(oci):
        return {"specs/a.yaml": [environment(), *served("a", {**oci, **LOGIN}, project.host)]}

    with start_registry(tmp_path) as registry:
        one, two = saying(registry, "one"), saying(registry, "two")
        give_login(project.kube, registry)
    project.spec["previews"] = {"enabled": True, "domain": "preview.test"}
    commit = project.push(files(one))
    eventually(lambda: "cannot reach the registry" in condition(project.release(commit))["message"])
    consistently(lambda: project.release(commit)["status"]["phase"] == "Building", 2)

    with start_registry(tmp_path):
        project.wait_live(commit)
        head = project.push_branch("next", files(two))
        pulls = f"/repos/{project.remote.owner}/{project.remote.name}/pulls"
        eventually(lambda: gitea.api("POST", pulls, {"head": "next", "base": "main", "title": "next"}))
        preview = project.preview("pr-1", head)
        eventually(lambda: preview.text("/a").strip() == "two")
        wrong = project.push(files({**one, "digest": "sha256:" + "0" * 64}))
        assert "the registry does not have it" in project.failure(wrong)
    assert project.router.text("/a").strip() == "one"


@pytest.mark.long
def test_a_lost_archive_is_pulled_again_by_digest_though_its_tag_has_moved(kube, platform, registry):
    give_login(kube, registry)
    kube.apply(package("a", {"image": saying(registry, "one")["image"], **LOGIN}))
    wait_reason(kube, "a", "NothingToBuild")
    before = kube.get("package", "a")
    registry.put_image("team/code", layer({"run.sh": b"moved"}), tag="one")
    lose_archive(platform, before["status"]["image"]["url"])
    eventually(lambda: kube.get("package", "a")["metadata"]["resourceVersion"] != before["metadata"]["resourceVersion"])
    wait_reason(kube, "a", "NothingToBuild")
    assert kube.get("package", "a")["status"]["image"] == before["status"]["image"]


@pytest.fixture
def push_secret(platform):
    yield "builds-login"
    platform("delete", "secret", "builds-login", "--ignore-not-found")


def with_package_registry(push_secret, *settings):
    prefix = f"repositoryPrefix={node.address()}:{PORT}/builds"
    return upgraded(
        *(f"packageRegistry.{it}" for it in ["enabled=true", prefix, f"pushSecret={push_secret}", *settings])
    )


@pytest.mark.disruptive
def test_a_pushed_build_is_deployed_again_from_an_empty_store_with_no_build(project, platform, registry, push_secret):
    kube = project.kube
    give_login(platform, registry, push_secret)
    with with_package_registry(push_secret, "fallbackToStorage=true"):
        commit = project.deploy(built_function("a", STAMP.format("one"), project.host))
        answer = project.router.text("/a")
        [built] = kube.items("packages")
        oci = built["spec"]["deployment"]["oci"]
        assert oci["image"].startswith(f"{registry.address}/builds/{kube.namespace}/{built['metadata']['name']}:")
        assert condition(built, "OCIPublished")["status"] == "True"

        kube("delete", "repository", project.name)
        kube("delete", "releases.meitner.dev,httptriggers,functions,packages,environments", "--all")
        lose_archive(platform, built["status"]["image"]["url"])
        project.connect()
        project.wait_live(commit)
        [again] = kube.items("packages")
        assert again["metadata"]["uid"] != built["metadata"]["uid"]
        assert again["status"]["image"] == built["status"]["image"]
        assert again["status"]["buildlog"].startswith("nothing was built") and not again["status"]["build"]["pod"]
        assert project.router.text("/a") == answer

        # The platform's login is not for images that a Package names.
        kube.apply(package("named", oci))
        wait_reason(kube, "named", "PullFailed", "denies access")

        registry.close()
        kube.apply(source("plain", STAMP.format("plain"), environment="built"))
        degraded = eventually(lambda: condition(kube.get("package", "plain"), "OCIPublished"))
        assert degraded["reason"] == "OCIPublishDegraded" and "cannot reach the registry" in degraded["message"]
        assert kube.get("package", "plain")["spec"]["deployment"]["literal"]


@pytest.mark.disruptive
@pytest.mark.long
def test_with_no_fallback_a_build_waits_for_the_registry(project, platform, push_secret, tmp_path):
    with start_registry(tmp_path) as registry:
        give_login(platform, registry, push_secret)
    with with_package_registry(push_secret, "fallbackToStorage=false"):
        commit = project.push(built_function("a", STAMP.format("one"), project.host))
        eventually(lambda: "waiting for the package registry" in condition(project.release(commit))["message"])
        with start_registry(tmp_path):
            project.wait_live(commit)
        assert condition(project.kube.items("packages")[0], "OCIPublished")["status"] == "True"
