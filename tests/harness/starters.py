"""The apps that `tests/cluster starters` has generated, and the registries that have their packages."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness import node
from harness.http import Endpoint
from harness.process import Background, free_port
from harness.wait import eventually

STARTERS = Path(sys.prefix).parent / "starters"
# Where the npm registry was while the lock files were made.
FIRST_NPM_URL = "http://127.0.0.1:20873"


@dataclass
class Registries:
    npm: str
    python: str

    def build_variables(self) -> dict[str, str]:
        """What a Repository grants its builds, so that they use these registries over plain HTTP."""
        return {
            "NPM_CONFIG_REGISTRY": self.npm,
            "YARN_UNSAFE_HTTP_WHITELIST": node.address(),
            "PIP_INDEX_URL": self.python,
            "PIP_TRUSTED_HOST": node.address(),
        }

    def copy_app(self, name: str, into: Path) -> None:
        """Copies an app as it would be had it been generated with these registries."""
        shutil.copytree(STARTERS / "apps" / name, into, dirs_exist_ok=True)
        for lock_file in into.glob("*lock*"):
            lock_file.write_text(lock_file.read_text().replace(FIRST_NPM_URL, self.npm))


@contextmanager
def registries(scratch: Path) -> Iterator[Registries]:
    """Serves the copied packages where pods can reach them."""
    assert STARTERS.with_suffix(".stamp").exists(), "run `tests/cluster starters` first"
    host, npm_port, python_port = node.address(), free_port(), free_port()
    settings = {
        "storage": str(STARTERS / "npm"),
        "packages": {"**": {"access": "$all"}},
        "web": {"enable": False},
        "log": {"type": "stdout", "level": "warn"},
    }
    (scratch / "verdaccio.yaml").write_text(yaml.safe_dump(settings))
    verdaccio = STARTERS / "verdaccio/node_modules/.bin/verdaccio"
    served = Registries(npm=f"http://{host}:{npm_port}", python=f"http://{host}:{python_port}")
    with (
        Background(verdaccio, "--config", scratch / "verdaccio.yaml", "--listen", f"{host}:{npm_port}"),
        Background(sys.executable, "-m", "http.server", "--bind", host, python_port, cwd=STARTERS / "pypi"),
    ):
        eventually(lambda: Endpoint(served.npm).text("/-/ping") and Endpoint(served.python).text("/"))
        yield served
