"""The bytecode that the command for images adds to env-python."""

import marshal
import sys
from importlib.util import MAGIC_NUMBER
from pathlib import Path

import pytest
import yaml

from harness import binary
from harness.registry import Registry, layer

UNCHECKED_HASH = (1).to_bytes(4, "little")


@pytest.mark.long
def test_the_python_image_has_bytecode_of_its_server_and_of_its_bases_own_library(tmp_path):
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    library = f"usr/local/lib/python{version}"
    lower = layer({f"{library}/{name}.py": b"origin = 'lower'" for name in ["replaced", "linked"]})
    files = {f"{library}/replaced.py": b"origin = 'upper'", f"{library}/broken.py": b"("}
    upper = layer(files, {f"{library}/linked.py": "replaced.py"})
    with Registry(tmp_path / "registry") as registry:
        base = registry.put_image("library/python", lower, upper)["image"]
        arguments = [f"--base=env-python={base}", f"--python-version={version}", f"--binaries={binary().parent}"]
        values = yaml.safe_load(registry.push_images("--only=env-python", *arguments).stdout)
        registry.unpack(values["runtimes"]["python"]["image"], tmp_path / "image")

    def cached(module):
        path = Path(module)
        return tmp_path / "image" / path.parent / f"__pycache__/{path.name}.{sys.implementation.cache_tag}.pyc"

    for module in ["app/meitner_forms", "app/vendor/flask/app", f"{library}/replaced"]:
        assert cached(module).read_bytes()[:8] == MAGIC_NUMBER + UNCHECKED_HASH
    code = marshal.loads(cached(f"{library}/replaced").read_bytes()[16:])
    assert code.co_filename == f"/{library}/replaced.py" and "upper" in code.co_consts
    assert not cached(f"{library}/linked").exists() and not cached(f"{library}/broken").exists()
