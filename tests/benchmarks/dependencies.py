"""From a change of code to its first answer, for an app with 50 dependencies and for one with none."""

import os
import tempfile
import time
from pathlib import Path

from benchmarks.deploys import CHANGES, UNTIL_OLD_PODS_GO
from benchmarks.machine import milliseconds, settle
from harness import ROOT, Gitea, Project, go_modules, npm, run, unique, write_files
from harness.dev import Dev

COUNTS = {"none": 0, "50 dependencies": 50}
# By the start of a measure's name: what makes the files of some dependencies, and those of a server with an answer.
LANGUAGES = {
    "": (npm.dependencies, lambda answer: npm.server(repr(answer))),
    "Go: ": (go_modules.dependencies, go_modules.server),
}
# The first build of a Go app compiles the standard library.
FIRST_BUILD_SECONDS = 600


def until_answered(endpoint, answer):
    end = time.monotonic() + 120
    while endpoint.get("/").text != answer:
        assert time.monotonic() < end, f"no answer {answer}"
        time.sleep(0.005)


def on_the_cluster(it, record, name, dependencies, server, scratch):
    project = Project(it.kube, Gitea(), scratch / "work", unique("bench"))
    project.spec.update(interval="10m", deletionPolicy="Delete")
    project.wait_live(project.push({**dependencies, **server("first")}), timeout=FIRST_BUILD_SECONDS)
    for answer in (f"v{number}" for number in range(CHANGES)):
        time.sleep(UNTIL_OLD_PODS_GO)
        project.repo.commit(server(answer))
        settle()

        def change(answer=answer):
            project.repo.git("push", "-q", "origin", "HEAD")
            until_answered(it.router, answer)

        record(name, milliseconds(change))
    it.kube("delete", "repo", project.name, "--cascade=foreground")


def under_dev(record, name, dependencies, server, scratch):
    root = write_files(scratch / "app", {**dependencies, **server("first")})
    with Dev(root, scratch / "state") as dev:
        dev.wait_answer("/", "first", timeout=FIRST_BUILD_SECONDS)
        for answer in (f"v{number}" for number in range(CHANGES)):
            time.sleep(1)

            def change(answer=answer):
                write_files(root, server(answer))
                until_answered(dev.http, answer)

            record(name, milliseconds(change))


def measure(it, record):
    if "MEITNER_TEST_IMAGE_BUILDER_GO" not in os.environ:
        run(ROOT / "tests/cluster", "go", timeout=FIRST_BUILD_SECONDS)
    for language, (dependencies_of, server) in LANGUAGES.items():
        for label, count in COUNTS.items():
            files = dependencies_of(count)
            with tempfile.TemporaryDirectory() as scratch:
                on_the_cluster(it, record, f"{language}change with {label} ms", files, server, Path(scratch))
                under_dev(record, f"{language}dev's change with {label} ms", files, server, Path(scratch))
