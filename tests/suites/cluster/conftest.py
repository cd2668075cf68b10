"""Starting pods takes much of this suite's CPU, so its tests start none that they do not ask for."""

import pytest

from harness import manifests

FEW_PODS = manifests.Defaults()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Runs before any fixture does. The `long` and the `disruptive` tests keep the usual defaults."""
    if item.get_closest_marker("long") or item.get_closest_marker("disruptive"):
        return
    manifests.DEFAULTS = FEW_PODS


def pytest_runtest_teardown():
    manifests.DEFAULTS = manifests.Defaults()
