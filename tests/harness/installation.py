"""Changes to the installation that end with their context. They are for tests that run alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.kube import PLATFORM, Kubectl
from harness.process import ROOT, run
from harness.wait import eventually

CHART = ROOT / "charts/meitner"


def helm(*arguments: object) -> str:
    __tracebackhide__ = True
    return run("helm", "--namespace", PLATFORM, *arguments).stdout


def upgrade(*settings: str) -> None:
    helm("upgrade", "meitner", CHART, "--reuse-values", "--wait", *(f"--set={it}" for it in settings))


@contextmanager
def upgraded(*settings: str) -> Iterator[None]:
    revision = helm("get", "metadata", "meitner").split("REVISION: ")[1].split()[0]
    upgrade(*settings)
    try:
        yield
    finally:
        helm("rollback", "meitner", revision, "--wait")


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
