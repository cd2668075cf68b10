"""A signed upload of 200 MiB, and its download."""

import base64
import os
from urllib.parse import quote

from benchmarks.machine import milliseconds, settle
from harness.node import mebibytes, of_pod
from harness.signing import sign
from harness.storage import FORM_HEAD, FORM_TAIL, PATH

MIB = 200


def transfer(it, record):
    key = base64.b64decode(it.home.get("secret", "fission-internal-auth")["data"]["secret"])
    [pod] = it.home.ready_pods("svc=storagesvc")
    store, answers = it.home.pod(pod, 8000), []
    for _ in range(2):
        body = FORM_HEAD + os.urandom(1 << 20) * MIB + FORM_TAIL
        form = {"Content-Type": "multipart/form-data; boundary=edge", "X-File-Size": str(MIB << 20)}
        headers = {**sign(key, "storagesvc", "POST", PATH, body), **form}
        os.sync()
        settle()
        elapsed = milliseconds(
            lambda body=body, headers=headers: answers.append(store.post(PATH, body, headers=headers))
        )
        record("upload MiB/s", 1000 * MIB / elapsed)
        target = f"{PATH}?id={quote(answers.pop().json()['id'], safe='')}"

        def download(target=target):
            connection, buffer = store.connect(), bytearray(1 << 20)
            connection.request("GET", target, headers=sign(key, "storagesvc", "GET", target))
            answer = connection.getresponse()
            assert sum(iter(lambda: answer.readinto(buffer), 0)) == MIB << 20

        os.sync()
        settle()
        record("download MiB/s", 1000 * MIB / milliseconds(download))
        store.request("DELETE", target, headers=sign(key, "storagesvc", "DELETE", target))
    record("storagesvc peak MiB", mebibytes(of_pod(pod), "VmHWM"))
