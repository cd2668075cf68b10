"""A real image registry, which needs a password. It is on loopback unless pods or nodes must reach it."""

import base64
import gzip
import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.http import Endpoint, Response
from harness.process import Background, binary, free_port, run
from harness.wait import eventually

ARCHITECTURE, OTHER_ARCHITECTURE = ("arm64", "amd64") if platform.machine() == "aarch64" else ("amd64", "arm64")
LOGIN = base64.b64encode(b"tester:not-a-secret").decode()
# The bcrypt hash of that password.
HTPASSWD = "tester:$2b$04$DyXsflzWCPHyKwAUp/MqVO3escBG34A.XUuU2W8dHMWkAL290Cz8K\n"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


def layer(files: Mapping[str, bytes], links: Mapping[str, str] | None = None) -> bytes:
    """A tar of executable files, and of symbolic links."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as writer:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            writer.addfile(entry, io.BytesIO(content))
        for path, target in (links or {}).items():
            entry = tarfile.TarInfo(path)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            writer.addfile(entry)
    return archive.getvalue()


class Registry(Background):
    def __init__(self, directory: Path, address: str = "") -> None:
        """Another one in the same directory has the same images."""
        directory.mkdir(exist_ok=True)
        self.directory, self.address = directory, address or f"127.0.0.1:{free_port()}"
        (directory / "htpasswd").write_text(HTPASSWD)
        self.docker_config = json.dumps({"auths": {self.address: {"auth": LOGIN}}})
        (directory / "config.json").write_text(self.docker_config)
        settings = {
            "version": "0.1",
            "log": {"level": "warn", "accesslog": {"disabled": True}},
            "storage": {"filesystem": {"rootdirectory": str(directory / "data")}},
            "http": {"addr": self.address},
            "auth": {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}},
        }
        (directory / "registry.yaml").write_text(yaml.safe_dump(settings))
        super().__init__("docker-registry", "serve", directory / "registry.yaml")
        eventually(lambda: self.call("GET", "/v2/"))

    def call(self, method: str, path: str, body: bytes | None = None) -> Response:
        headers = {"Authorization": f"Basic {LOGIN}", "Accept": f"{MANIFEST}, {INDEX}", "Content-Type": MANIFEST}
        response = Endpoint(f"http://{self.address}").request(method, path, body, headers=headers)
        assert response.status < 300, response
        return response

    def push_images(self, *arguments: object, **options: Any) -> Any:
        command = [binary("meitner-images"), f"{self.address}/team", f"--insecure={self.address}", *arguments]
        return run(*command, **{"env": {"DOCKER_CONFIG": str(self.directory), "no_proxy": "127.0.0.1"}, **options})

    def put_base(
        self, name: str, files: dict[str, bytes], architecture: str = ARCHITECTURE, tag: str = "latest"
    ) -> str:
        return self.put_image(name, layer(files), architecture=architecture, tag=tag)["image"]

    def put_image(
        self, name: str, *layers: bytes, architecture: str = ARCHITECTURE, tag: str = "latest"
    ) -> dict[str, str]:
        """Returns its `image` and its `digest`."""

        def blob(kind: str, content: bytes) -> dict[str, Any]:
            digest = "sha256:" + hashlib.sha256(content).hexdigest()
            place = self.call("POST", f"/v2/{name}/blobs/uploads/").headers["Location"].split(self.address)[1]
            self.call("PUT", f"{place}&digest={digest}", content)
            return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(content)}

        rootfs = {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(tar).hexdigest() for tar in layers]}
        config = {"os": "linux", "architecture": architecture, "rootfs": rootfs, "config": {"Env": ["PATH=/base"]}}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": blob("config.v1+json", json.dumps(config).encode()),
            "layers": [blob("layer.v1.tar+gzip", gzip.compress(tar)) for tar in layers],
        }
        body = json.dumps(manifest).encode()
        self.call("PUT", f"/v2/{name}/manifests/{tag}", body)
        return {"image": f"{self.address}/{name}:{tag}", "digest": "sha256:" + hashlib.sha256(body).hexdigest()}

    def unpack(self, image: str, into: Path) -> Any:
        """Returns the image's configuration."""
        name, digest = image.removeprefix(f"{self.address}/").split("@")
        manifest = self.call("GET", f"/v2/{name}/manifests/{digest}").json()
        for each in manifest["layers"]:
            with tarfile.open(fileobj=io.BytesIO(self.call("GET", f"/v2/{name}/blobs/{each['digest']}").body)) as files:
                files.extractall(into)
        return self.call("GET", f"/v2/{name}/blobs/{manifest['config']['digest']}").json()["config"]
