"""Cluster commands choose a proxy as kubectl does."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from harness import meitner, write_files
from harness.proxy import ForwardProxy
from harness.tls import TlsProxy

# To the rules for proxies this is a domain name. The resolver reads it as 127.0.0.1, so nothing leaves the machine.
NAME = "127.0.1"
UNSET = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"], "")


class EmptyCluster(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"metadata": {}, "items": []}).encode()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyCluster) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with TlsProxy(f"http://127.0.0.1:{server.server_port}", tmp_path_factory.mktemp("tls")) as front:
            yield front
        server.shutdown()


@pytest.fixture
def proxy(api_server):
    with ForwardProxy(api_server.url) as proxy:
        yield proxy


@pytest.fixture
def ask(api_server, tmp_path):
    """Runs a command against the API server under that host's name, and checks that it had the server's answer."""

    def ask(host, variables, **settings):
        cluster = {
            "server": f"https://{host}:{urlsplit(api_server.url).port}",
            "certificate-authority": str(api_server.authority),
            "tls-server-name": "127.0.0.1",
            **settings,
        }
        config = {
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": "token"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        path = write_files(tmp_path, {"config": json.dumps(config)}) / "config"
        done = meitner("releases", "--kubeconfig", path, env={**UNSET, **variables}, check=False)
        assert "has no Repository" in done.stderr

    return ask


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        (NAME, "", True),
        (NAME, "other.test", True),
        (NAME, f"other.test, {NAME}", False),
        (NAME, NAME.partition(".")[2], False),
        (NAME, "*", False),
        ("127.0.0.1", "", False),
        ("localhost", "", False),
    ],
)
def test_the_proxy_is_used_but_for_loopback_and_what_no_proxy_covers(ask, proxy, host, no_proxy, is_proxied):
    ask(host, {"HTTPS_PROXY": proxy.url, "NO_PROXY": no_proxy})
    assert bool(proxy.requests) == is_proxied


def test_a_proxy_may_have_a_login_and_no_scheme(ask, proxy):
    ask(NAME, {"https_proxy": f"a:b@{proxy.address}"})
    assert proxy.logins == ["Basic YTpi"]


def test_a_kubeconfigs_own_proxy_is_used_even_for_loopback(ask, proxy):
    ask("127.0.0.1", {"HTTPS_PROXY": "http://127.0.0.1:1"}, **{"proxy-url": proxy.url})
    assert proxy.requests[0].startswith("CONNECT 127.0.0.1:")
