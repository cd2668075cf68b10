"""A namespace and its archives are lost, and brought back."""

import shutil
from pathlib import Path

import pytest

from harness import eventually, run
from harness.manifests import built_function

# Each build gives another answer, and an output that is too large to stay in the Package.
BUILD = "head -c 300000 /dev/urandom > noise; echo 'md5sum < noise' > run.sh"


@pytest.fixture
def archives(project, platform):
    claim = platform.get("deployment", "storagesvc")["spec"]["template"]["spec"]["volumes"][0]["persistentVolumeClaim"]
    volume = platform.get("pv", platform.get("pvc", claim["claimName"])["spec"]["volumeName"])
    project.deploy(built_function("a", BUILD, project.host))
    [directory] = Path(volume["spec"]["hostPath"]["path"]).glob(f"**/_tenant_/{project.namespace}")
    return directory


def lose(project, archives):
    project.kube("delete", "repo,releases,releaseparts,httptriggers,functions,packages,environments,secrets", "--all")
    project.kube("delete", "pods", "--all", "--grace-period=1")
    shutil.rmtree(archives)
    eventually(lambda: project.router.get("/a").status == 404)


@pytest.mark.long
def test_a_backup_serves_before_git_is_asked_and_nothing_is_built_again(project, archives, tmp_path):
    answer, commit = project.router.text("/a"), project.repository()["status"]["liveCommit"]
    backup = project.kube("get", "environments,packages,functions,httptriggers", "-o", "json")
    run("cp", "-a", archives, tmp_path / "archives")
    lose(project, archives)

    run("cp", "-a", tmp_path / "archives", archives)
    project.kube("create", "-f", "-", input=backup)
    assert eventually(lambda: project.router.text("/a")) == answer
    project.connect()
    project.wait_live(commit)
    assert project.router.text("/a") == answer


@pytest.mark.long
def test_git_alone_is_enough(project, archives):
    answer, commit = project.router.text("/a"), project.repository()["status"]["liveCommit"]
    lose(project, archives)
    project.connect()
    project.wait_live(commit)
    assert len(rebuilt := project.router.text("/a")) == len(answer) and rebuilt != answer
