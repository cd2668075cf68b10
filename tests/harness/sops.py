"""The real sops and age, which `tests/run` installs."""

import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from harness.process import run


def program(name: str, package: str) -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "meitner-tests"
    found = shutil.which(name, path=Path(os.environ.get("MEITNER_TEST_TOOLS", cache)) / package / "bin")
    if not (found := found or shutil.which(name)):
        raise RuntimeError(f"{name} is missing: install it, or run `tests/run local` once")
    return found


class AgeKey:
    """A new key in a file."""

    def __init__(self, path: Path) -> None:
        keygen = program("age-keygen", "age")
        run(keygen, "--output", path)
        self.path = path
        self.recipient = run(keygen, "-y", path).stdout.strip()
        self.env = {"SOPS_AGE_KEY_FILE": str(path)}

    def sops(self, *arguments: object, **options: Any) -> str:
        __tracebackhide__ = True
        return run(program("sops", "go-sops"), *arguments, env=self.env, **options).stdout

    def encrypt(self, text: str, *arguments: str) -> str:
        as_yaml = ["--filename-override", "secret.yaml"]
        return self.sops("encrypt", "--age", self.recipient, *as_yaml, *arguments, input=text)

    def secret(self, name: str, /, **values: str) -> str:
        """The file of a Secret, encrypted as Flux's guide does it."""
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
        return self.encrypt(yaml.safe_dump(secret), "--encrypted-regex", "^(data|stringData)$")
