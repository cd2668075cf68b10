"""The drop-in checks take Fission's own programs as arguments; see docs/testing.md."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--fission-cli", metavar="PATH", help="an installed `fission` command")
    parser.addoption("--fission-namespace", default="fission", help="where Fission is installed, for the migration")
    parser.addoption("--image", metavar="LANGUAGE=NAME", action="append", default=[], help="one of Fission's images")


def pytest_generate_tests(metafunc):
    if "language" in metafunc.fixturenames:
        images = [given.split("=", 1) for given in metafunc.config.getoption("--image")]
        if not images:
            raise pytest.UsageError("name at least one environment, as --image node=ghcr.io/fission/node-env")
        metafunc.parametrize(("language", "image"), images, ids=[language for language, _ in images])
