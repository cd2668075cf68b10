"""The drop-in checks take Fission's own programs as arguments; see docs/testing.md."""

import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--fission-cli", metavar="PATH", help="an installed `fission` command")
    parser.addoption("--fission-namespace", default="fission", help="where Fission is installed, for the migration")
    parser.addoption("--fission-tests", metavar="PATH", help="the test program of Fission's integration suite")
    parser.addoption("--fission-run", metavar="PATTERN", default=".", help="which of its tests to run, as Go's -run")
    parser.addoption("--fission-parallel", metavar="N", type=int, default=4, help="how many of them run at once")
    logs = f"{tempfile.gettempdir()}/meitner-fission-logs"
    parser.addoption("--fission-logs", metavar="DIR", default=logs, help="where to keep their output")
    parser.addoption("--image", metavar="LANGUAGE=NAME", action="append", default=[], help="one of Fission's images")


def pytest_generate_tests(metafunc):
    if "language" in metafunc.fixturenames:
        images = [given.split("=", 1) for given in metafunc.config.getoption("--image")]
        if not images:
            raise pytest.UsageError("name at least one environment, as --image node=ghcr.io/fission/node-env")
        metafunc.parametrize(("language", "image"), images, ids=[language for language, _ in images])
