"""The router's routes, headers, errors and protocols, for objects made with kubectl."""

import json
import socket
from collections import Counter
from urllib.parse import urlsplit

import pytest

from harness import Endpoint, condition, eventually, run
from harness.manifests import environment, plain_function, route
from harness.signing import platform_key, sign

pytestmark = pytest.mark.xdist_group("router")

ECHO = """
const {createHash} = require("crypto");
let calls = 0;
module.exports = async ({request, response}) => {
  const {query, url, method, headers, socket} = request;
  calls += 1;
  if (query.sleep) await new Promise((done) => setTimeout(done, query.sleep * 1000));
  if (query.hangup) return socket.destroy(), {};
  if (query.close) response.on("finish", () => setTimeout(() => socket.destroy(), Number(query.close)));
  if (query.events) {
    response.type("text/event-stream").write("data: first\\n\\n");
    setTimeout(() => response.end("data: last\\n\\n"), query.events * 1000);
    return {};
  }
  if (query.mebibytes) {
    const chunks = function* () { for (let n = 0; n < query.mebibytes; n++) yield Buffer.alloc(1 << 20); };
    return require("stream").Readable.from(chunks()).pipe(response), {};
  }
  let bytes = 0;
  if (!request.readableEnded) for await (const chunk of request) bytes += chunk.length;
  const body = {url, method, headers, calls, bytes};
  return {status: Number(query.status ?? 200), body, headers: {"X-Meitner-Commit": "forged"}};
};
"""


@pytest.fixture(scope="module")
def site(module_kube, router):
    host = f"{module_kube.namespace}.test"
    cors = {
        "allowOrigins": ["https://app.test"],
        "allowHeaders": ["X-Token"],
        "allowCredentials": True,
        "maxAge": "10m",
    }
    weights = {"type": "function-weights", "functionweights": {"echo": 1, "other": 3, "short": 0}}
    module_kube.apply(
        environment("node", poolsize=1),
        *plain_function("echo", ECHO, host, "node", requestsPerPod=100, concurrency=1),
        *plain_function("other", ECHO, host, "node", requestsPerPod=100),
        *plain_function("short", ECHO, host, "node", functionTimeout=3, requestsPerPod=1),
        *plain_function("broken", "syntax error private", host, "node"),
        route("echo", "/users/{name}/files/{path:.+}", "template", host=host),
        route("echo", name="prefix", prefix="/api", host=host),
        route("other", name="kept", prefix="/api/kept/", keepPrefix=True, host=host),
        route("other", "/api/only-put", "put", methods=["PUT"], host=host),
        route("echo", "/cors", "cors", corsConfig=cors, host=host),
        route("other", f"/{host}", "hostless"),
        route("echo", name="hosted", prefix=f"/{host}", host=host),
        route("echo", "/weights", "weights", functionref=weights, host=host),
        route("absent", host=host),
    )
    eventually(lambda: all(condition(trigger) for trigger in module_kube.items("httptriggers")))
    endpoint = Endpoint(router.url, host)
    eventually(lambda: endpoint.get("/weights").status == 200)
    return endpoint


def raw(site, text):
    address = urlsplit(site.url)
    with socket.create_connection((address.hostname, address.port), 30) as connection:
        connection.sendall(text.encode())
        return connection.recv(4096).decode()


@pytest.mark.parametrize(
    ("path", "function", "url"),
    [
        ("/echo?a=b%20c", "echo", "/?a=b%20c"),
        ("/%65cho", "echo", "/"),
        ("/users/ada/files/a/b.txt", "echo", "/"),
        ("/api", "echo", "/"),
        ("/api/a%2Fb/?c", "echo", "/a%2Fb/?c"),
        ("/api/kept", "echo", "/kept"),
        ("/api/kept/a", "other", "/api/kept/a"),
        ("/api/only-put", "echo", "/only-put"),
    ],
)
def test_a_path_reaches_its_function(site, path, function, url):
    seen = site.get(path).json()
    assert (seen["headers"]["x-fission-function-name"], seen["url"]) == (function, url)


def test_a_hosted_prefix_comes_before_a_hostless_path(site, router):
    names = [endpoint.get(f"/{site.host}").json()["headers"]["x-fission-function-name"] for endpoint in [site, router]]
    assert names == ["echo", "other"]


def test_what_matches_nothing(site, module_kube):
    assert [site.get(path).status for path in ["/apis", "/echo/", "/absent", "/fission-function/echo"]] == [404] * 4
    refused = site.request("DELETE", "/echo")
    assert (refused.status, refused.headers["Allow"]) == (405, "GET, POST")
    assert condition(module_kube.get("httptrigger", "absent"), "RouteAdmitted")["reason"] == "FunctionNotFound"
    assert [site.get(path).status for path in ["/", "/router-healthz", "/readyz", "/_version"]] == [200] * 4


def test_fissions_headers_are_added_and_cannot_be_forged(site, module_kube):
    forged = dict.fromkeys(
        ["X-Fission-Params-Admin", "X_Fission_Params_Name", "X-Meitner-Commit", "X-Fission-Function-Name"], "forged"
    )
    response = site.get(
        "/users/a%20b%0D%0A/files/x/y?q",
        headers={**forged, "X-Fission-Request-ID": "mine", "X-Forwarded-For": "192.0.2.1"},
    )
    headers = response.json()["headers"]
    assert "forged" not in json.dumps(headers) + str(response.headers)
    assert (headers["x-fission-params-name"], headers["x-fission-params-path"]) == ("a b%0D%0A", "x/y")
    assert headers["x-fission-full-url"] == "/users/a%20b%0D%0A/files/x/y?q"
    assert headers["x-fission-function-uid"] == module_kube.get("function", "echo")["metadata"]["uid"]
    assert (headers["forwarded"], headers["x-forwarded-host"]) == (f"host={site.host};", site.host)
    assert headers["x-forwarded-for"].startswith("192.0.2.1, ")
    assert headers["x-fission-request-id"] == response.headers["X-Fission-Request-ID"] == "mine"
    assert (response.headers["X-Content-Type-Options"], response.headers["Vary"]) == ("nosniff", "Origin")


@pytest.mark.parametrize(
    "path", ["/specialize", "/v2/specialize", "/V2//Specialize/", "/v2%2fspecialize", "/a/../%73pecialize"]
)
def test_the_loading_paths_are_out_of_reach(site, path):
    assert site.post(f"/api{path}").json()["message"] == "this path is reserved for loading functions"


def test_weights_share_the_requests(site):
    names = Counter(site.get("/weights").json()["headers"]["x-fission-function-name"] for _ in range(200))
    assert set(names) == {"echo", "other"}
    assert names["other"] > names["echo"]


def test_errors_have_their_own_status(site, module_kube):
    assert site.get("/echo?status=503").json()["url"] == "/?status=503"
    for path, status, component in [
        ("/short?sleep=10", 504, "timeout"),
        ("/echo?hangup=1", 502, "function"),
        ("/broken", 502, "executor"),
    ]:
        response = site.get(path)
        assert (response.status, response.headers["X-Fission-Component"], response.json()["component"]) == (
            status,
            component,
            component,
        )
        assert response.json()["requestId"] == response.headers["X-Fission-Request-ID"]
        assert "private" not in response.text
    eventually(lambda: "SyntaxError" in condition(module_kube.get("function", "broken"))["message"])


def test_a_request_runs_once_even_when_connections_close_under_it(site, routers):
    one = Endpoint(routers[0].url, site.host)
    before = one.get("/echo").json()["calls"]
    assert one.get("/echo?hangup=1").status == 502
    assert {one.get(f"/echo?close={number % 4}").status for number in range(300)} == {200}
    assert one.get("/echo").json()["calls"] == before + 302


def test_cors(site):
    asking = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    preflight = site.request("OPTIONS", "/cors", headers=asking)
    allowed = [
        preflight.headers[f"Access-Control-{name}"]
        for name in ["Allow-Origin", "Allow-Methods", "Allow-Headers", "Max-Age"]
    ]
    assert (preflight.status, allowed) == (204, ["https://app.test", "GET, POST", "X-Token", "600"])
    assert site.request("OPTIONS", "/cors", headers={**asking, "Origin": "https://other.test"}).status == 403
    assert site.request("OPTIONS", "/echo", headers=asking).status == 405
    assert (
        site.get("/cors", headers={"Origin": "https://app.test"}).headers["Access-Control-Allow-Credentials"] == "true"
    )
    assert "Access-Control-Allow-Origin" not in site.get("/cors", headers={"Origin": "https://other.test"}).headers


def test_events_pass_as_they_come_and_outlast_the_function_timeout(site):
    connection = site.connect()
    connection.request("GET", "/echo?events=600", headers={"Host": site.host})
    assert connection.getresponse().readline() == b"data: first\n"
    connection.close()
    assert site.text("/short?events=4").endswith("data: last")


def test_large_bodies_stream_in_bounded_memory(site, platform):
    pod = platform.ready_pods("svc=router")[0]
    connection = platform.pod(pod, 8888).connect()

    def peak_mib():
        status = platform("exec", pod["metadata"]["name"], "--", "grep", "VmHWM", "/proc/1/status")
        return int(status.split()[1]) / 1024

    before = peak_mib()
    connection.request(
        "POST", "/echo", (bytes(1 << 20) for _ in range(256)), {"Host": site.host, "Content-Type": "x/y"}
    )
    assert json.load(connection.getresponse())["bytes"] == 256 << 20
    connection.request("GET", "/echo?mebibytes=256", headers={"Host": site.host})
    response = connection.getresponse()
    assert sum(map(len, iter(lambda: response.read(1 << 20), b""))) == 256 << 20
    assert peak_mib() < before + 32


def test_http2_without_tls(site):
    script = """
      const session = require("http2").connect(process.argv[1]);
      const head = {":path": "/api/a", ":method": "POST", ":authority": process.argv[2], cookie: ["a=1", "b=2"]};
      const stream = session.request(head);
      stream.on("end", () => session.close()).end("body").pipe(process.stdout);
    """
    seen = json.loads(run("node", "-e", script, site.url, site.host).stdout)
    assert (seen["url"], seen["bytes"], seen["headers"]["cookie"]) == ("/a", 4, "a=1; b=2")


def test_an_oversized_head_is_refused(site):
    assert site.get("/echo", headers={"X-Large": "a" * 30_000}).status == 200
    assert raw(site, f"GET /echo HTTP/1.1\r\nX-Large: {'a' * 66_000}").startswith("HTTP/1.1 431")


def test_the_internal_routes_need_a_signature(site, platform, module_kube):
    internal, key = platform.service("router-internal", 8889), platform_key()
    path = f"/fission-function/{module_kube.namespace}/echo/below?a=b"
    headers = {**sign(key, "router-internal", "POST", path, b"body"), "X-Fission-Timer-Name": "tick"}
    seen = internal.post(path, "body", headers=headers).json()
    assert (seen["url"], seen["headers"]["x-fission-timer-name"]) == ("/below?a=b", "tick")
    assert "x-fission-auth-signature" not in seen["headers"]
    assert internal.post(path, "other", headers=headers).status == internal.get(path).status == 401
    assert internal.get(path, headers=sign(key, "storagesvc", "GET", path)).status == 401
    # Where NetworkPolicies are enforced, only the platform's pods reach the executor directly.
    assert platform.forward("service/executor", 80).get("/v1/link").status == 401


def test_only_a_port_forward_calls_functions_by_name_on_the_public_port(site, platform, module_kube):
    path, forwarded = f"/fission-function/{module_kube.namespace}/echo", platform.forward("service/router", 80)
    assert forwarded.get(path).status == 200
    assert forwarded.get(path, headers={"X-Forwarded-For": "192.0.2.1"}).status == site.get(path).status == 404


def test_metrics_count_calls_by_route(site, platform, module_kube):
    pod = platform.ready_pods("svc=router")[0]
    Endpoint(platform.pod(pod, 8888).url, site.host).get("/api/a?status=418")
    labels = f'function_namespace="{module_kube.namespace}",function_name="echo",path="/api",method="GET",code="418"'
    assert f"fission_function_errors_total{{{labels}}} 1" in platform.pod(pod, 8080).text("/metrics")


def test_a_trigger_can_ask_for_an_ingress(site, platform, module_kube):
    name, annotations = module_kube.namespace, {"a.test/b": "c", "nginx.ingress.kubernetes.io/server-snippet": "x"}
    config = {"host": site.host, "path": "/public", "tls": "certificate", "annotations": annotations}
    module_kube.apply(route("echo", "/public", name, host=site.host, createingress=True, ingressconfig=config))
    ingress = eventually(lambda: platform.get("ingress", name))
    [rule] = ingress["spec"]["rules"]
    assert (rule["host"], rule["http"]["paths"][0]["backend"]["service"]["name"]) == (site.host, "router")
    assert ingress["spec"]["tls"] == [{"hosts": [site.host], "secretName": "certificate"}]
    assert set(annotations) & set(ingress["metadata"]["annotations"]) == {"a.test/b"}
    eventually(lambda: "server-snippet" in condition(module_kube.get("httptrigger", name))["message"])
    module_kube("delete", "httptrigger", name)
    eventually(lambda: not platform.get("ingress", name))
