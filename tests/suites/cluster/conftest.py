"""Starting pods takes much of this suite's CPU, so its tests start none that they do not ask for."""

import pytest

from harness import manifests

# A pool refills after each claim, so its last pod is never used. A test of waiting pods sets `poolsize`.
# With one slot, a pod passes between the two routers. On a busy node that is slow enough to start a second pod.
FEW_PODS = manifests.Defaults(poolsize=0, requests_per_pod=10)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Runs before any fixture does. The `long` and the `disruptive` tests keep the usual defaults."""
    if not item.get_closest_marker("long") and not item.get_closest_marker("disruptive"):
        manifests.DEFAULTS = FEW_PODS


def pytest_runtest_teardown():
    manifests.DEFAULTS = manifests.Defaults()
