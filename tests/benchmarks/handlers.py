"""Handlers in our environments, beside the plainest server for the same work."""

import re
import sysconfig
from statistics import median

from benchmarks.machine import compare_rates, load, milliseconds, settle, waits
from benchmarks.serving import script, start_pod
from harness import ROOT, eventually, run
from harness.manifests import config_map, image

FETCH = "module.exports = {fetch: () => new Response('hello')};"
NODE_HTTP = "require('http').createServer((_, response) => response.end('hello')).listen(8888)"
VIEW = "from flask import request\ndef main(): return 'hello' + request.args.get('name', '')\n"
FLASK_APP = VIEW + "import flask\napp = flask.Flask(__name__)\napp.route('/')(main)\n"
# With its default of many threads it is slower.
GRANIAN = "python3 -m granian --interface=wsgi --host=0.0.0.0 --port=8888 --blocking-threads=1 view:app"
WITH_VARIABLES = "module.exports = async () => ({status: 200, body: process.env.FIRST + process.env.SECOND});"
COLD_STARTS = 5


def start(it, name, environment, code, **spec):
    """Returns the address of the function's one pod."""
    it.apply_function(name, environment, code, **spec)
    eventually(lambda: it.router.text(f"/{name}") == "hello")
    return it.kube.pod(eventually(lambda: it.kube.ready_pods(f"functionName={name}"))[0], 8888).url


def start_peer(it, name, container, **spec):
    peer = it.kube.pod(start_pod(it, name, container, **spec), 8888)
    eventually(lambda: peer.text("/") == "hello")
    return peer.url


def mounted(container, **directories):
    """A container that has each volume at /app/<name>, and the fields of its pod."""
    mounts = [{"name": name, "mountPath": f"/app/{name}"} for name in directories]
    return {**container, "volumeMounts": mounts}, [{"name": name, **source} for name, source in directories.items()]


def node(it, record):
    it.kube.apply(it.environment("node", it.options.env_image, 0))
    urls = {"node:http": start_peer(it, "bare", {"image": it.options.env_image, "command": ["node", "-e", NODE_HTTP]})}
    for name, code in {"fission": script("hello"), "fetch": FETCH}.items():
        urls[f"{name} form"] = start(it, name, "node", code)
        urls[f"routed {name} form"] = f"{it.router.url}/{name}"
    compare_rates(urls, it.options.seconds, record)


def connections(it, record):
    it.kube.apply(it.environment("node", it.options.env_image, 0))
    pod = start(it, "busy", "node", script("hello"), requestsPerPod=1000)
    for way, url in {"": f"{pod}/", "routed ": f"{it.router.url}/busy"}.items():
        load([url], 1)
        settle()
        found = waits(url, b"hello", it.options.seconds, 1000)
        record(f"{way}median wait ms", median(found))
        record(f"{way}longest wait ms", max(found))


def python(it, record):
    it.kube.apply(it.environment("python", image("env-python"), 0), config_map("view", **{"view.py": FLASK_APP}))
    variables = [{"name": "PYTHONPATH", "value": "/app/view:/app/vendor:/app/tools"}]
    container, volumes = mounted(
        {"image": image("env-python"), "command": GRANIAN.split(), "env": variables},
        view={"configMap": {"name": "view"}},
        tools={"hostPath": {"path": sysconfig.get_path("platlib")}},
    )
    urls = {"granian": start_peer(it, "granian", container, volumes=volumes)}
    urls["python handler"] = start(it, "view", "python", VIEW)
    compare_rates(urls, it.options.seconds, record)


def released_environment():
    """The files of the last release's Node environment. It takes its modules from the present image."""
    commit = re.search(r"RELEASED_COMMIT=(\w+)", (ROOT / "tests/lib/released.sh").read_text())[1]
    tree = f"{commit}:runtime/environments/node"
    names = run("git", "ls-tree", "--name-only", tree, cwd=ROOT).stdout.split()
    wanted = [name for name in names if name.endswith(".js") or name == "package.json"]
    return {name: run("git", "show", f"{tree}/{name}", cwd=ROOT).stdout for name in wanted}


def cold(it, record):
    it.kube.secret("words", SECOND="ld")
    variables = {"env": [{"name": "FIRST", "value": "co"}], "envFrom": [{"secretRef": {"name": "words"}}]}
    kinds = {"cold": (script("cold"), {})}
    if it.is_meitner:
        kinds["cold with variables"] = (WITH_VARIABLES, variables)
    it.kube.apply(it.environment("node", it.options.env_image, len(kinds)))
    for number in range(COLD_STARTS):
        for index, (code, spec) in enumerate(kinds.values()):
            it.apply_function(f"f{number}-{index}", "node", code, **spec)
    it.kube.apply(config_map("released", **released_environment()), config_map("code", user=script("cold")))
    container, volumes = mounted(
        {"image": image("env-node")},
        released={"configMap": {"name": "released"}},
    )
    # Below /app it would be taken for an ES module.
    container["volumeMounts"].append({"name": "code", "mountPath": "/userfunc"})
    volumes.append({"name": "code", "configMap": {"name": "code"}})
    router = it.router
    for number in range(COLD_STARTS):
        bare_pods = {}
        for version, script_path in {"released": "/app/released/server.js", "present": "/app/server.js"}.items():
            server = {**container, "command": ["node", script_path]}
            bare = bare_pods[version] = it.kube.pod(start_pod(it, f"{version}{number}", server, volumes=volumes), 8888)
            eventually(lambda bare=bare: bare.connect().connect() is None)
        it.wait_pool(len(kinds))

        def load_and_call(bare):
            bare.post("/v2/specialize", json={"filepath": "/userfunc/user", "functionName": ""})
            assert bare.text("/") == "cold"

        def call(path):
            assert router.text(path) == "cold"

        for version, bare in bare_pods.items():
            record(f"{version} load and answer ms", milliseconds(lambda bare=bare: load_and_call(bare)))
        for index, kind in enumerate(kinds):
            record(f"{kind} ms", milliseconds(lambda path=f"/f{number}-{index}": call(path)))
            it.wait_refill(f"f{number}-{index}")
