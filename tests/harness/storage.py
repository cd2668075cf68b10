"""A storagesvc and a MinIO of a test's own, on loopback."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from harness.http import Endpoint, Response
from harness.node import mebibytes
from harness.process import Background, binary, free_port, run
from harness.signing import sign
from harness.wait import eventually

KEY = b"a key for this test"
PATH = "/v1/archive"
LOGS = "/v1/logs"
FORM_HEAD = b'--edge\r\nContent-Disposition: form-data; name="uploadfile"; filename="a"\r\n\r\n'
FORM_TAIL = b"\r\n--edge--\r\n"


def log_line(namespace: str, function: str, at: object, request: str, text: str) -> bytes:
    """A line of output, as the executor sends it."""
    return f"{namespace}\tshop\t{function}\t{at}\tshop-1\t{request}\t\tpod\t\t\t\t0\t0\t{text}\n".encode()


class Storage(Background):
    def __init__(self, *arguments: object, env: Mapping[str, str] | None = None, prune: bool = False) -> None:
        address = f"127.0.0.1:{free_port()}"
        variables = {"FISSION_INTERNAL_AUTH_SECRET": KEY.decode(), "PRUNE_ENABLED": str(prune).lower(), **(env or {})}
        listen = ["--listen", address, "--metrics-listen", "127.0.0.1:0"]
        super().__init__(binary(), "serve", "storagesvc", *listen, *arguments, env=variables)
        self.http = Endpoint(f"http://{address}")

    def ready(self) -> "Storage":
        eventually(lambda: self.http.text("/readyz"), 60)
        return self

    def call(
        self, method: str, id: str = "", headers: Mapping[str, str] | None = None, key: bytes = KEY, **how: Any
    ) -> Response:
        target = f"{PATH}?id={quote(id, safe='')}" if id else PATH
        return self.http.request(
            method, target, headers={**sign(key, "storagesvc", method, target, **how), **(headers or {})}
        )

    def upload(self, content: bytes, times: int = 1, size: int | None = None, namespace: str = "") -> Response:
        """Uploads `content`, repeated."""

        def pieces() -> Iterator[bytes]:
            yield from [FORM_HEAD, *[content] * times, FORM_TAIL]

        digest = hashlib.sha256()
        for piece in pieces():
            digest.update(piece)
        headers = sign(KEY, "storagesvc", "POST", PATH, namespace=namespace, digest=digest.hexdigest())
        headers["Content-Type"] = "multipart/form-data; boundary=edge"
        headers["X-File-Size"] = str(len(content) * times if size is None else size)
        connection = self.http.connect()
        connection.request("POST", PATH, pieces(), headers)
        answer = connection.getresponse()
        return Response(answer.status, answer.headers, answer.read())

    def put(self, content: bytes, **how: Any) -> str:
        return str(self.upload(content, **how).json()["id"])

    def post_logs(self, path: str, body: bytes, **how: Any) -> Response:
        return self.http.post(path, body, headers=sign(KEY, "storagesvc", "POST", path, body, **how))

    def search_logs(self, namespace: str, **query: object) -> list[str]:
        """The texts of the newest lines that match."""
        answer = self.post_logs(f"{LOGS}/search", json.dumps({"namespace": namespace, "limit": 100, **query}).encode())
        assert answer.status == 200, answer
        return [line.split("\t")[-1] for line in answer.json()["lines"]]

    def peak_mib(self) -> float:
        return mebibytes([self.process.pid], "VmHWM")


class Minio(Background):
    def __init__(self, directory: Path, host: str = "127.0.0.1", address: str = "") -> None:
        self._directory, self.address = directory, address or f"{host}:{free_port()}"
        login = {"MINIO_ROOT_USER": "root", "MINIO_ROOT_PASSWORD": "root-password"}
        quiet = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(directory)}
        super().__init__("minio", "server", "--address", self.address, directory / "data", env={**login, **quiet})
        eventually(lambda: [self.mc("ls", "s3")])

    def mc(self, *arguments: object, input: str | None = None) -> str:
        env = {"MC_HOST_s3": f"http://root:root-password@{self.address}", "MC_CONFIG_DIR": str(self._directory / "mc")}
        return run("mc", "--quiet", *arguments, env=env, input=input).stdout

    def add_object_only_user(self, name: str, bucket: str) -> None:
        """A user whose password is its name, and who can neither make nor inspect buckets."""
        actions = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:ListBucket", "s3:AbortMultipartUpload"]
        statement = {
            "Effect": "Allow",
            "Action": actions,
            "Resource": [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"],
        }
        (policy := self._directory / "policy.json").write_text(
            json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        )
        self.mc("admin", "user", "add", "s3", name, name)
        self.mc("admin", "policy", "create", "s3", name, policy)
        self.mc("admin", "policy", "attach", "s3", name, "--user", name)

    def chart_values(self) -> list[str]:
        s3 = {
            "endPoint": self.address,
            "bucketName": "archives",
            "accessKeyId": "root",
            "secretAccessKey": "root-password",
        }
        return ["persistence.storageType=s3", *(f"persistence.s3.{key}={value}" for key, value in s3.items())]

    def settings(self, bucket: str, user: str = "root", password: str = "root-password") -> dict[str, str]:
        values = {"ENDPOINT": self.address, "BUCKET_NAME": bucket, "ACCESS_KEY_ID": user, "SECRET_ACCESS_KEY": password}
        return {f"STORAGE_S3_{name}": value for name, value in values.items()}
