"""Starting pods takes much of this suite's CPU, so its tests start none that they do not ask for."""

import pytest

from harness import manifests

FEW_PODS = manifests.Defaults()
# A pool refills after each claim, so its last pod is never used. A test of waiting pods sets `poolsize`.
FEW_PODS.poolsize = 0


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Runs before any fixture does. The `long` and the `disruptive` tests keep the usual defaults."""
    if item.get_closest_marker("long") or item.get_closest_marker("disruptive"):
        return
    manifests.DEFAULTS = FEW_PODS
    # With one slot, a pod passes between the two routers. On a busy node that is slow enough to start a second pod.
    manifests.DEFAULTS.requests_per_pod = 10


def pytest_runtest_teardown():
    manifests.DEFAULTS = manifests.Defaults()
