"""Node apps whose dependencies are tarballs in the repository, so that installing them needs no network."""

import base64
import gzip
import hashlib
import io
import json
import random
import tarfile

from harness.git import Files

# About what a package that Express depends on has.
FILES_EACH = 10
BYTES_EACH = 4000


def _tarball(files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def dependencies(count: int, version: str = "1.0.0") -> Files:
    """The manifest, the lock file and the tarballs of `dep0` and so on. Each exports its version."""
    words = random.Random(1)
    files: Files = {}
    wanted, locked = {}, {}
    for name in (f"dep{number}" for number in range(count)):
        padding = {f"lib/{it}.js": f"// {words.randbytes(BYTES_EACH // 2).hex()}" for it in range(FILES_EACH - 2)}
        manifest = json.dumps({"name": name, "version": version})
        tarball = _tarball({"package.json": manifest, "index.js": f"module.exports = '{version}'", **padding})
        path = f"vendor/{name}-{version}.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()
        files[path] = tarball
        wanted[name] = f"file:{path}"
        locked[f"node_modules/{name}"] = {"version": version, "resolved": f"file:{path}", "integrity": integrity}
    root = {"name": "app", "dependencies": wanted}
    files["package.json"] = json.dumps({**root, "scripts": {"start": "node server.js"}})
    files["package-lock.json"] = json.dumps({"name": "app", "lockfileVersion": 3, "packages": {"": root, **locked}})
    return files


def server(answer: str) -> Files:
    """A server that answers with the value of a JavaScript expression."""
    script = f"const text = {answer};\nrequire('http').createServer((_, it) => it.end(text)).listen(process.env.PORT);"
    return {"server.js": script}
