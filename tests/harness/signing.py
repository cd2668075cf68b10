"""Fission's HMAC scheme, written from its description and sharing no code with the platform's."""

import base64
import hashlib
import hmac
import time

from harness.kube import PLATFORM, Kubectl


def platform_key() -> bytes:
    return base64.b64decode(Kubectl(PLATFORM).get("secret", "fission-internal-auth")["data"]["secret"])


def sign(
    master: bytes,
    service: str,
    method: str,
    target: str,
    body: bytes = b"",
    namespace: str = "",
    age: int = 0,
    digest: str = "",
) -> dict[str, str]:
    """`digest` stands in for a body that is too large to hold."""
    info = ":".join(filter(None, ["fission-internal-v1", service, namespace]))
    key = hmac.digest(hmac.digest(b"", master, "sha256"), info.encode() + b"\x01", "sha256")
    now = int(time.time()) - age
    text = "\n".join([method, target, digest or hashlib.sha256(body).hexdigest(), str(now - now % 60)])
    headers = {
        "X-Fission-Auth-Timestamp": str(now),
        "X-Fission-Auth-Signature": hmac.digest(key, text.encode(), "sha256").hex(),
    }
    return {**headers, "X-Fission-Auth-Namespace": namespace} if namespace else headers
