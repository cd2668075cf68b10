"""storagesvc as a process: on a directory, on a real MinIO, and with its pruner reading the real cluster."""

import hashlib
import json
import os
import signal
import threading
import uuid
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from harness import consistently, eventually, run, unique, write_files
from harness.manifests import fission
from harness.signing import sign
from harness.storage import FORM_HEAD, KEY, PATH, Minio, Storage
from harness.tls import TlsProxy

pytestmark = pytest.mark.xdist_group("storage")

S3 = "--storage-type=s3"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(params=["local", "s3"])
def start(request, tmp_path):
    """Starts a storagesvc. All of one test's share their backend."""
    if request.param == "s3":
        flag, settings = S3, request.getfixturevalue("minio").settings(unique("bucket"))
    else:
        flag, settings = f"--directory={tmp_path}", {}
    with ExitStack() as running:
        yield lambda prune=False, **env: running.enter_context(
            Storage(flag, env={**settings, **env}, prune=prune)
        ).ready()


def test_fissions_api_with_ranges(start):
    store = start()
    stored = store.put(b"0123456789")
    assert store.put(b"0123456789") == stored
    assert store.call("GET").json() == [stored]
    assert store.call("GET", stored).body == b"0123456789"
    part = store.call("GET", stored, {"Range": "bytes=2-4"})
    assert (part.status, part.body, part.headers["Content-Range"]) == (206, b"234", "bytes 2-4/10")
    assert store.call("HEAD", stored).headers["X-Fission-Storagetype"] in ("local", "s3")
    calls = [
        ("DELETE", stored),
        ("DELETE", stored),
        ("GET", stored),
        ("HEAD", stored),
        ("HEAD", ""),
        ("GET", "../../etc/passwd"),
    ]
    assert [store.call(*call).status for call in calls] == [200, 400, 404, 404, 400, 404]


def test_signatures_rotation_and_namespaces(start):
    store = start(FISSION_INTERNAL_AUTH_SECRET_OLD="old")
    ours = store.put(b"ours", namespace="one")
    assert [store.call("GET", ours, key=key).status for key in [KEY, b"old", b"other"]] == [200, 200, 401]
    assert store.call("GET", ours, age=120).status == store.http.get(PATH).status == 401
    assert [store.call("GET", ours, namespace=name).status for name in ["one", "two"]] == [200, 404]
    assert [store.call("GET", namespace=name).json() for name in ["one", "two"]] == [[ours], []]
    assert store.call("DELETE", ours, namespace="two").status == 404


def test_a_failed_upload_leaves_nothing_and_an_acknowledged_one_survives_a_kill(start):
    store = start(STORAGE_MAX_ARCHIVE_SIZE_MIB="1")
    assert [store.upload(b"four", size=size).status for size in [3, 5]] == [400, 400]
    refused = store.upload(bytes(1 << 20), times=2)
    assert (refused.status, "storagesvc.maxArchiveSizeMib" in refused.text) == (413, True)

    def begin_upload():
        headers = {**sign(KEY, "storagesvc", "POST", PATH), "X-File-Size": "900000", "Content-Length": "900100"}
        connection = store.http.connect()
        connection.request(
            "POST", PATH, FORM_HEAD + bytes(500_000), {**headers, "Content-Type": "multipart/form-data; boundary=edge"}
        )
        return connection

    begin_upload().close()
    kept = store.put(b"kept")
    hanging = begin_upload()
    store.stop(signal.SIGKILL)
    hanging.close()
    store = start()
    assert (store.call("GET").json(), store.call("GET", kept).body) == ([kept], b"kept")


@pytest.mark.long
def test_a_gibibyte_takes_under_64_mib(start):
    store, block = start(), os.urandom(1 << 20)
    stored = store.put(block, times=1024, namespace="one")
    target, connection = f"{PATH}?id={quote(stored, safe='')}", store.http.connect()
    connection.request("GET", target, headers=sign(KEY, "storagesvc", "GET", target))
    assert hashlib.file_digest(connection.getresponse(), "sha256").hexdigest() in stored
    assert store.peak_mib() < 64
    store.call("DELETE", stored)


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path)
    try:
        with Storage(f"--directory={tmp_path}") as store:
            assert store.ready().upload(bytes(1 << 20), times=3).status == 507
            assert store.call("GET").json() == []
            assert store.upload(bytes(1 << 20)).status == 200
    finally:
        run("umount", "--lazy", tmp_path)


def test_ids_on_a_volume_have_fissions_shape_and_the_shorter_ones_open_too(tmp_path):
    digest, root = hashlib.sha256(b"code").hexdigest(), "/fission/fission-functions"
    with Storage(f"--directory={tmp_path}") as store:
        name = store.ready().put(b"code").removeprefix(f"{root}/")
        assert uuid.UUID(name).version == 8
        assert store.put(b"code", namespace="one") == f"{root}/_tenant_/one/{digest}"
        write_files(tmp_path, {f"fission-functions/_shared_/{digest}": "code"})
        for short in [name, f"_shared_/{digest}", f"_tenant_/one/{digest}"]:
            assert store.call("GET", short).body == b"code"


def test_archives_that_fission_stored_open_under_their_old_ids(tmp_path, minio):
    name, bucket = str(uuid.uuid4()), unique("bucket")
    write_files(tmp_path, {f"fission-functions/{name}": "old", f"fission-functions/_tenant_/one/{name}": "tenant"})
    with Storage(f"--directory={tmp_path}") as store:
        assert store.ready().call("GET", f"/fission/fission-functions/{name}").body == b"old"
        assert store.call("GET", f"/fission/fission-functions/_tenant_/one/{name}", namespace="one").body == b"tenant"
    minio.mc("mb", f"s3/{bucket}")
    minio.mc("pipe", f"s3/{bucket}/sub/{name}", input="old")
    with Storage(S3, env={**minio.settings(bucket), "STORAGE_S3_SUB_DIR": "sub"}) as store:
        assert store.ready().call("GET", f"sub/{name}").body == b"old"


def test_replicas_share_an_existing_bucket_over_https_with_object_rights_only(minio, tmp_path):
    bucket, user = unique("bucket"), unique("objects")
    minio.mc("mb", f"s3/{bucket}")
    minio.add_object_only_user(user, bucket)
    with TlsProxy(f"http://{minio.address}", tmp_path) as proxy:
        env = {**minio.settings(bucket, user, user), "STORAGE_S3_ENDPOINT": proxy.url, "STORAGE_S3_SUB_DIR": "a/b"}
        with Storage(S3, env=env) as untrusting:
            eventually(lambda: "certificate" in untrusting.http.get("/readyz").text.lower())
        env["STORAGE_S3_CA_FILE"] = str(proxy.authority)
        with Storage(S3, env=env) as first, Storage(S3, env=env) as second:
            stored = first.ready().put(bytes(1 << 20), times=12)
            assert len(second.ready().call("GET", stored).body) == 12 << 20
    assert minio.mc("find", f"s3/{bucket}").split() == [f"s3/{bucket}/{stored}"]


def test_wrong_keys_fail_readiness_with_the_cause(minio):
    with Storage(S3, env=minio.settings("bucket", password="wrong-password")) as store:
        eventually(lambda: "SignatureDoesNotMatch" in store.http.get("/readyz").text)


def test_a_web_identity_takes_the_place_of_keys(minio, tmp_path):
    class Exchange(BaseHTTPRequestHandler):
        """AWS's AssumeRoleWithWebIdentity, from its documentation."""

        def do_POST(self):
            asked = parse_qs(
                urlsplit(self.path).query + "&" + self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
            )
            assert asked["WebIdentityToken"] == ["the-token"]
            fields = {
                "AccessKeyId": "root",
                "SecretAccessKey": "root-password",
                "SessionToken": "",
                "Expiration": "2999-01-01T00:00:00Z",
            }
            body = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            for element in ["Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse"]:
                body = f"<{element}>{body}</{element}>"
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with (
        HTTPServer(("127.0.0.1", 0), Exchange) as exchange,
        TlsProxy(f"http://127.0.0.1:{exchange.server_port}", tmp_path) as proxy,
    ):
        threading.Thread(target=exchange.serve_forever, daemon=True).start()
        env = {
            **minio.settings(unique("bucket"), "", ""),
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(write_files(tmp_path, {"token": "the-token"}) / "token"),
            "AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/archives",
            "AWS_ENDPOINT_URL_STS": proxy.url,
            "STORAGE_S3_CA_FILE": str(proxy.authority),
        }
        with Storage(S3, env=env) as store:
            assert store.call("GET", store.ready().put(b"a")).body == b"a"
        exchange.shutdown()


def package_of(name, stored):
    return fission("Package", name, deployment={"url": f"http://storagesvc{PATH}?id={quote(stored, safe='')}"})


def test_the_pruner_spares_what_packages_and_pods_need_and_what_is_new(start, kube):
    store = start(prune=True, PRUNE_INTERVAL="1s", PRUNE_GRACE="8s")
    orphan, named, running, late = (store.put(content.encode()) for content in ["orphan", "named", "running", "late"])
    pod = {"name": "a", "annotations": {"meitner.dev/archive": running}}
    spec = {"schedulerName": "none", "containers": [{"name": "a", "image": "a"}]}
    kube.apply(package_of("named", named), {"apiVersion": "v1", "kind": "Pod", "metadata": pod, "spec": spec})
    # Each upload renews the age, in the very passes that take the orphan of the same age.
    eventually(lambda: store.put(b"late") and orphan not in store.call("GET").json())
    kube.apply(package_of("late", late))
    consistently(lambda: store.call("GET").json() == sorted([named, running, late]), 11)


def test_the_pruner_spares_foreign_keys_and_everything_when_it_cannot_list(minio, tmp_path, platform):
    bucket = unique("bucket")
    foreign = [f"s3/{bucket}/{key}" for key in [str(uuid.uuid4()), "sub/notes.txt"]]
    minio.mc("mb", f"s3/{bucket}")
    for key in foreign:
        minio.mc("pipe", key, input="theirs")
    env = {**minio.settings(bucket), "STORAGE_S3_SUB_DIR": "sub", "PRUNE_INTERVAL": "1s", "PRUNE_GRACE": "1s"}
    config = json.loads(platform("config", "view", "--raw", "--minify", "-o", "json"))
    config["users"][0]["user"] = {"token": "refused"}
    refused = write_files(tmp_path, {"kubeconfig": config}) / "kubeconfig"
    for settings, words in [({"KUBECONFIG": str(refused)}, "gave up this pass"), ({"PRUNE_DRY_RUN": "true"}, "would")]:
        with Storage(S3, env={**env, **settings}, prune=True) as store:
            stored = store.ready().put(b"orphan")
            eventually(lambda store=store, words=words: store.output.count(words) > 2)
            assert store.call("GET").json() == [stored]
    with Storage(S3, env=env, prune=True) as store:
        eventually(lambda: store.call("GET").json() == [])
    assert minio.mc("find", f"s3/{bucket}").split() == foreign
