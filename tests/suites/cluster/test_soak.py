"""200 pushes and 50 previews, under load. Afterwards the platform is as it was."""

import os
from pathlib import Path

import pytest

from harness import PLATFORM, Kubectl, Load, eventually, node
from harness.installation import settled, upgraded
from harness.manifests import environment, shell_function
from harness.signing import platform_key, sign

pytestmark = [pytest.mark.disruptive, pytest.mark.long]
KEPT = 3
# An allocator keeps some of what it has been given back.
SLACK_MIB = 6


def test_memory_pods_objects_archives_and_open_files_return(project):
    platform, previews = Kubectl(PLATFORM), Kubectl(f"{project.namespace}-app-preview")
    project.spec.update(keepReleases=KEPT, previews={"enabled": True, "branches": "idea*"})
    files = {**shell_function("a", "echo", project.host, requestsPerPod=10), "functions/a/data": os.urandom(300_000)}

    def churn(numbers):
        for number in numbers:
            project.deploy({"functions/a/run.sh": f"echo {number}"})
            if number % 4 == 0:
                commit = project.push_branch(f"idea{number}", {"functions/a/run.sh": f"echo idea{number}"})
                assert project.preview(f"br-idea{number}", commit).text("/a") == f"idea{number}"
                project.repo.git("push", "-q", "origin", f":idea{number}")

    def counts():
        listing = platform.service("storagesvc").get(
            "/v1/archive", headers=sign(platform_key(), "storagesvc", "GET", "/v1/archive")
        )
        kinds = ["pods", "releases", "releaseparts", "packages", "previews", "configmaps"]
        return {
            **{kind: len(project.kube.items(kind)) for kind in kinds},
            "preview pods": len(previews.items("pods")),
            "archives": sum(project.namespace in it for it in listing.json()),
        }

    def usage():
        pids = {pod["metadata"]["name"]: node.of_pod(pod) for pod in platform.ready_pods("svc")}
        # Mapped programs are left out: the kernel may drop their pages, which would hide a leak.
        return {
            name: (round(node.mebibytes(it, "RssAnon"), 1), len(os.listdir(Path(f"/proc/{it[0]}/fd"))))
            for name, it in pids.items()
        }

    at_rest = {"pods": 3, "previews": 0, "configmaps": 1, "preview pods": 0}
    at_rest |= dict.fromkeys(["releases", "releaseparts", "packages", "archives"], KEPT)

    def rest():
        assert counts() == at_rest
        return usage()

    with upgraded("storagesvc.archivePruner.interval=5s", "storagesvc.archivePruner.grace=5s"):
        settled(platform)
        project.deploy({**files, "specs/env-binary.yaml": environment(poolsize=2)})
        with Load(lambda: project.router.get("/a"), 1) as load:
            churn(range(8))
            before = eventually(rest)
            for start in range(8, 208, 50):
                churn(range(start, start + 50))
                print(f"after {start + 42} pushes: {usage()}")
            eventually(rest)

            def has_returned():
                for name, (memory, files) in usage().items():
                    assert memory <= before[name][0] + SLACK_MIB and files <= before[name][1] + 4, (name, memory, files)
                return usage()

            print(f"MiB and open files before: {before}\nafter: {eventually(has_returned)}")
    print(f"{len(load.responses)} requests")
    assert load.failures == []
