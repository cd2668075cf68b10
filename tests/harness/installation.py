"""Changes to the installation that end with their context. They are for tests that run alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.kube import PLATFORM, Kubectl
from harness.manifests import Object
from harness.process import ROOT, run, unique
from harness.wait import eventually

CHART = ROOT / "charts/meitner"
# A test that has scaled a Deployment with kubectl has taken its `replicas` from Helm.
APPLY = ["--wait", "--force-conflicts"]


def helm(*arguments: object) -> str:
    __tracebackhide__ = True
    return run("helm", "--namespace", PLATFORM, *arguments).stdout


def rendered(*arguments: object) -> list[Object]:
    """The chart's objects. The parser in C is several times faster than PyYAML's own."""
    return [it for it in yaml.load_all(helm("template", "meitner", CHART, *arguments), yaml.CSafeLoader) if it]


def upgrade(*settings: str, values: Path | None = None) -> None:
    files = [f"--values={values}"] if values else []
    helm("upgrade", "meitner", CHART, "--reuse-values", *APPLY, *files, *(f"--set={it}" for it in settings))


@contextmanager
def upgraded(*settings: str, values: Path | None = None) -> Iterator[None]:
    revision = helm("get", "metadata", "meitner").split("REVISION: ")[1].split()[0]
    upgrade(*settings, values=values)
    try:
        yield
    finally:
        helm("rollback", "meitner", revision, *APPLY)


@contextmanager
def on_small_volume(disk: Path, mebibytes: int) -> Iterator[None]:
    """Gives storagesvc an empty volume of that size, which is mounted at `disk` for the test."""
    platform, name, size = Kubectl(PLATFORM), unique("small"), {"storage": f"{mebibytes}Mi"}
    disk.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={mebibytes}m,mode=777", "tmpfs", disk)
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": name}
    specs = {
        "PersistentVolume": {**common, "capacity": size, "hostPath": {"path": str(disk)}},
        "PersistentVolumeClaim": {**common, "resources": {"requests": size}},
    }
    platform.apply(
        *({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": it} for kind, it in specs.items())
    )
    try:
        with upgraded(f"persistence.existingClaim={name}"):
            settled(platform)
            yield
    finally:
        platform("delete", "pvc,pv", name, "--wait=false")
        run("umount", "--lazy", disk)


@dataclass
class Released:
    """What a test needs while the last release is installed."""

    # That release's command line.
    cli: Path
    # The values that the checkout was installed with.
    checkout_values: Path


@contextmanager
def released_installed(directory: Path) -> Iterator[Released]:
    """Installs the last release from its own chart, as Helm's revision 1, in place of the checkout."""
    assert "MEITNER_TEST_RELEASED" in os.environ, "this test needs `tests/cluster run`"
    source = Path(os.environ["MEITNER_TEST_RELEASED"])
    images = run("ctr", "--namespace=k8s.io", "images", "list", "--quiet").stdout.split()
    assert "meitner.local/meitner:released" in images, "run `tests/cluster released` first"
    released = Released(source / "target/debug/meitner", directory / "checkout-values.yaml")
    released.checkout_values.write_text(helm("get", "values", "meitner", "--output=yaml"))
    helm("uninstall", "meitner", "--wait")
    try:
        values = [f"--values={source}/tests/lib/values.yaml", "--set=image.tag=released"]
        helm("install", "meitner", source / "charts/meitner", "--wait", *values)
        yield released
    finally:
        helm("upgrade", "--install", "meitner", CHART, "--wait", f"--values={released.checkout_values}")


@contextmanager
def scaled(platform: Kubectl, **replicas: int) -> Iterator[None]:
    before = {name: platform.get("deployment", name)["spec"]["replicas"] for name in replicas}
    try:
        for name, count in replicas.items():
            platform.scale(name, count)
        yield
    finally:
        for name, count in before.items():
            platform.scale(name, count)


def leader(platform: Kubectl, component: str) -> str:
    """The name of the pod that leads."""
    return str(eventually(lambda: platform.get("lease", f"meitner-{component}")["spec"]["holderIdentity"]))


def settled(platform: Kubectl) -> None:
    """Waits until no pod of the platform is on its way out."""
    eventually(lambda: len(platform.items("pods", "svc")) == len(platform.ready_pods("svc")))
