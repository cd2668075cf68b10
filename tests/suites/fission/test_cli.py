"""The real `fission` command, against Meitner."""

import os
import re

import pytest

from harness import PLATFORM, Project, eventually, meitner, run, write_files
from harness.manifests import image, zipped

CODE = "module.exports = async () => {{ console.log('printed by {0}'); return {{status: 200, body: '{0}'}}; }};"


@pytest.fixture
def fission(request, kube, tmp_path):
    program = request.config.getoption("--fission-cli")
    assert program, "give --fission-cli PATH"
    env = {"FISSION_NAMESPACE": PLATFORM, "FISSION_DEFAULT_NAMESPACE": kube.namespace}

    def call(words):
        done = run(program, *words.split(), "--namespace", kube.namespace, cwd=tmp_path, env=env)
        return done.stdout + done.stderr

    return call


def make_environment(fission, options=""):
    images = f"--image {image('env-node')} --builder {image('builder-node')}"
    fission(f"env create --name node {images} --buildcmd build --poolsize 1 {options}")


def settled(kube):
    """The CLI does not try an update again, and on a slow machine it may outlast the delay of the Function's status."""
    eventually(lambda: kube.get("function", "a")["status"]["activePods"] == 1)


def test_env_fn_and_route(fission, kube, site, tmp_path):
    write_files(tmp_path, {f"{word}.js": CODE.format(word) for word in ["one", "two"]})
    make_environment(fission)
    assert "node" in fission("env list")
    fission("fn create --name a --env node --code one.js")
    fission("fn create --name b --env node --code two.js --executortype newdeploy --minscale 1 --maxscale 2")
    fission(f"route create --name a --function a --url /{kube.namespace} --method GET")
    eventually(lambda: site.text(f"/{kube.namespace}") == "one")
    assert "one" in fission("fn test --name a")
    assert "two" in fission("fn test --name b")
    for name, word, other in [("a", "one", "two"), ("b", "two", "one")]:
        assert other not in eventually(
            lambda name=name, word=word: f"printed by {word}" in (log := fission(f"fn logs --name {name}")) and log
        )
    assert kube.pods_of("a")[0] in fission("fn pods --name a")
    settled(kube)
    fission("fn update --name a --code two.js")
    eventually(lambda: site.text(f"/{kube.namespace}") == "two")
    assert kube.namespace in fission("route list")
    for words in ["route delete --name a", "fn delete --name a", "fn delete --name b", "env delete --name node"]:
        fission(words)
    eventually(lambda: not kube.items("pods"))


def test_pkg_with_a_large_source(fission, kube, tmp_path):
    for word in ["one", "two"]:
        write_files(
            tmp_path,
            {
                f"{word}.zip": zipped(
                    {"index.js": CODE.format(word), "package.json": "{}", "noise": os.urandom(300_000)}
                )
            },
        )
    make_environment(fission)
    fission("pkg create --name p --env node --src one.zip")
    eventually(lambda: "succeeded" in fission("pkg info --name p"))
    fission("fn create --name a --env node --pkg p --entrypoint index")
    eventually(lambda: "one" in fission("fn test --name a"))
    settled(kube)
    fission("pkg update --name p --src two.zip")
    eventually(lambda: "two" in fission("fn test --name a"))
    assert "succeeded" in fission("pkg list")


def test_archive(fission, tmp_path):
    write_files(tmp_path, {"a.zip": (content := os.urandom(1000))})
    stored = re.search(r"ID: *(\S+)", fission("archive upload --name a.zip"))[1]
    assert stored in fission("archive list")
    assert "/v1/archive?id=" in fission(f"archive get-url --id {stored}")
    fission(f"archive download --id {stored} --output b.zip")
    assert (tmp_path / "b.zip").read_bytes() == content
    fission(f"archive delete --id {stored}")
    assert stored not in fission("archive list")


def test_spec_apply_and_then_the_same_specs_from_git(fission, kube, site, tmp_path, gitea):
    write_files(tmp_path, {"src/index.js": CODE.format("one"), "src/package.json": "{}"})
    fission("spec init")
    make_environment(fission, "--spec")
    fission("fn create --spec --name a --env node --src src/* --entrypoint index")
    fission(f"route create --spec --name a --function a --url /{kube.namespace} --method GET")
    fission("spec apply --wait")
    eventually(lambda: site.text(f"/{kube.namespace}") == "one")
    write_files(tmp_path, {"src/index.js": CODE.format("two")})
    fission("spec apply")
    eventually(lambda: site.text(f"/{kube.namespace}") == "two")

    assert "0 warnings" in meitner("check", tmp_path).stdout
    project = Project(kube, gitea, tmp_path)
    with project.load(f"/{kube.namespace}") as load:
        project.deploy({"src/index.js": CODE.format("three")})
    assert (load.failures, load.sequences()) == ([], [["two", "three"]] * 2)


def test_tenant(fission, kube):
    fission("tenant enable")
    eventually(lambda: re.search(r"Ready +True", fission("tenant status")))
    assert re.search(rf"{kube.namespace} +- +True", fission("tenant list"))
    fission("tenant disable")
    assert not kube.get("fissiontenant", kube.namespace)
