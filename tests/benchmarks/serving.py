"""Memory, and the warm path beside nginx."""

from benchmarks.machine import load, settle
from harness import eventually
from harness.node import mebibytes, of_pod, proportional_mebibytes

NGINX = """
daemon off; pid /tmp/pid; error_log stderr; worker_processes 1; worker_rlimit_nofile 8192;
events { worker_connections 4096; }
http {
    access_log off; keepalive_requests 100000000;
    client_body_temp_path /tmp/a; proxy_temp_path /tmp/b;
    fastcgi_temp_path /tmp/c; uwsgi_temp_path /tmp/d; scgi_temp_path /tmp/e;
    %s
}"""
ANSWERING = "server { listen 8888; location / { return 200 hello; } }"
PROXYING = """upstream function { server %s:8888; keepalive 1000; keepalive_requests 100000000; }
    server { listen 8888;
        location / { proxy_pass http://function; proxy_http_version 1.1; proxy_set_header Connection ""; } }"""


def script(answer):
    return f"module.exports = async () => ({{status: 200, body: '{answer}'}});\n"


def nginx(server):
    start = 'echo "$0" > /tmp/nginx.conf && exec nginx -e stderr -c /tmp/nginx.conf'
    return {"command": ["sh", "-c", start, NGINX % server]}


def start_pod(it, name, container, **spec):
    spec = {"containers": [{"name": name, **container}], "terminationGracePeriodSeconds": 0, **spec}
    it.kube.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"peer": name}}, "spec": spec}
    )
    return eventually(lambda: it.kube.ready_pods(f"peer={name}"))[0]


def memory(it, record):
    it.kube.apply(it.environment("node", it.options.env_image, 1))
    for number in range(10):
        it.apply_function(f"f{number}", "node", script(number))
    eventually(lambda: it.router.text("/f9") == "9")
    it.wait_pool(1)
    [pod] = eventually(lambda: it.kube.ready_pods("functionName=f9"))
    record("sidecar MiB", mebibytes(of_pod(pod, "fetcher")))
    components = [path for pod in it.home.ready_pods("svc") for path in of_pod(pod)]
    record("installation MiB", mebibytes(components))
    record("installation, shared pages once, MiB", proportional_mebibytes(components))
    record("installation, less mapped files, MiB", mebibytes(components, "RssAnon"))


def start_instant_function(it):
    """Its environment is an nginx that answers anything at once, so that the proxy before it is what counts."""
    it.kube.apply(it.environment("instant", it.options.nginx_image, 1, nginx(ANSWERING)))
    it.apply_function("instant", "instant", "-")
    eventually(lambda: it.router.text("/instant") == "hello")
    it.wait_pool(1)
    return eventually(lambda: it.kube.ready_pods("functionName=instant"))[0]


def warm(it, record):
    upstream = PROXYING % start_instant_function(it)["status"]["podIP"]
    peer = start_pod(it, "nginx", {"image": it.options.nginx_image, **nginx(upstream)})
    eventually(lambda: it.kube.pod(peer, 8888).text("/"))
    proxies = [("router", it.router_pod), ("nginx", peer)]
    for name, pod in proxies * 2:
        settle()
        rate, cpu, failures = load([f"{it.kube.pod(pod, 8888).url}/instant"], it.options.seconds, 16, of_pod(pod))
        assert failures == 0 or not it.is_meitner, f"{failures} requests to {name} failed"
        record(f"{name} requests/s", rate)
        record(f"{name} CPU us", cpu)
    # nginx shows how much of the loss is the machine's.
    for name, pod in proxies:
        settle()
        rate, _, failures = load([f"{it.kube.pod(pod, 8888).url}/instant"], 2 * it.options.seconds, 1000)
        record(f"overloaded {name} requests/s", rate)
        record(f"overloaded {name} failures", failures)
