"""Changes to the installation that end with their context. They are for tests that run alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.kube import PLATFORM, Kubectl
from harness.process import ROOT, run
from harness.wait import eventually

CHART = ROOT / "charts/meitner"


def helm(*arguments: object) -> str:
    __tracebackhide__ = True
    return run("helm", "--namespace", PLATFORM, *arguments).stdout


def upgrade(*settings: str, values: Path | None = None) -> None:
    files = [f"--values={values}"] if values else []
    helm("upgrade", "meitner", CHART, "--reuse-values", "--wait", *files, *(f"--set={it}" for it in settings))


@contextmanager
def upgraded(*settings: str, values: Path | None = None) -> Iterator[None]:
    revision = helm("get", "metadata", "meitner").split("REVISION: ")[1].split()[0]
    upgrade(*settings, values=values)
    try:
        yield
    finally:
        helm("rollback", "meitner", revision, "--wait")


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
