"""From a change of code to its first answer, for an app with 50 dependencies and for one with none."""

import tempfile
import time
from pathlib import Path

from benchmarks.deploys import CHANGES, UNTIL_OLD_PODS_GO
from benchmarks.machine import milliseconds, settle
from harness import Gitea, Project, npm, unique, write_files
from harness.dev import Dev

COUNTS = {"none": 0, "50 dependencies": 50}


def until_answered(endpoint, answer):
    end = time.monotonic() + 120
    while endpoint.get("/").text != answer:
        assert time.monotonic() < end, f"no answer {answer}"
        time.sleep(0.005)


def on_the_cluster(it, record, label, count, scratch):
    project = Project(it.kube, Gitea(), scratch / "work", unique("bench"))
    project.spec.update(interval="10m", deletionPolicy="Delete")
    project.deploy({**npm.dependencies(count), **npm.server("'first'")})
    for answer in (f"v{number}" for number in range(CHANGES)):
        time.sleep(UNTIL_OLD_PODS_GO)
        project.repo.commit(npm.server(repr(answer)))
        settle()

        def change(answer=answer):
            project.repo.git("push", "-q", "origin", "HEAD")
            until_answered(it.router, answer)

        record(f"change with {label} ms", milliseconds(change))
    it.kube("delete", "repo", project.name, "--cascade=foreground")


def under_dev(record, label, count, scratch):
    root = write_files(scratch / "app", {**npm.dependencies(count), **npm.server("'first'")})
    with Dev(root, scratch / "state") as dev:
        dev.wait_answer("/", "first")
        for answer in (f"v{number}" for number in range(CHANGES)):
            time.sleep(1)

            def change(answer=answer):
                write_files(root, npm.server(repr(answer)))
                until_answered(dev.http, answer)

            record(f"dev's change with {label} ms", milliseconds(change))


def measure(it, record):
    for label, count in COUNTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            on_the_cluster(it, record, label, count, Path(scratch))
            under_dev(record, label, count, Path(scratch))
