"""Fission's own integration suite, against Meitner. It changes the installation and empties the namespace `default`."""

import os
import re
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from harness import PLATFORM, Background, Kubectl, eventually, free_port, node, run, write_files
from harness.installation import settled, upgraded
from harness.manifests import image
from harness.parts import Traefik, metrics_server
from harness.signing import platform_key
from harness.tls import certify

EXPECTED = {
    name: (result, reason)
    for result, tests in yaml.safe_load(Path(__file__).with_name("expected.yaml").read_text()).items()
    for name, reason in tests.items()
}
RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (Test\S+) \((\S+)\)")
IMAGES = {
    "node": image("env-node"),
    "node-builder": "ghcr.io/fission/node-builder:latest",
    "python": image("env-python"),
    "python-builder": image("offline-builder-python"),
    "go": image("handler-env-go"),
    "go-builder": image("handler-builder-go"),
    "container": image("httpd"),
}
# The test cluster's DNS gives this name the address at which the tests run.
EXAMPLES_HOST = "raw.githubusercontent.com"
HELLO = "module.exports = async () => ({status: 200, body: 'hello'});"
EXAMPLES = {
    "master/nodejs/hello.js": HELLO,
    "main/nodejs/hello.js": HELLO,
    "main/nodejs/hello-callback.js": "module.exports = (context, callback) => callback(200, 'by callback');",
    "main/go/hello-world/hello.go": """package main
import "net/http"
func Handler(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("Hello")) }
""",
}
# The suite waits five minutes for an archive to go, and a pass takes the grace period.
FAST_PRUNER = ["storagesvc.archivePruner.interval=20s", "storagesvc.archivePruner.grace=90s"]
# It runs last and alone. With a package registry, builds have no archive, which another test downloads.
PRODUCER = "TestOCIProducerBuild"
FISSION_KINDS = "httptriggers,timetriggers,kuberneteswatchtriggers,canaryconfigs,functions,packages,environments"


def image_variables(given):
    """`node=IMAGE` sets NODE_RUNTIME_IMAGE, and `node-builder=IMAGE` sets NODE_BUILDER_IMAGE."""
    variables = {}
    for name, reference in (IMAGES | dict(it.split("=", 1) for it in given)).items():
        role = name if name.endswith("-builder") else f"{name}-runtime"
        variables[f"{role}-image".upper().replace("-", "_")] = reference
    return variables


@contextmanager
def examples_site(directory):
    """Serves stand-ins for the examples that the suite downloads, with the certificate in `directory`."""
    write_files(directory / "site/fission/examples", EXAMPLES)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    handler = partial(SimpleHTTPRequestHandler, directory=directory / "site")
    with ThreadingHTTPServer((node.address(), 443), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def open_registry(directory):
    """Yields the address of an image registry that needs no password, with the certificate in `directory`."""
    address = f"{node.address()}:{free_port()}"
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(directory / "registry")}},
        "http": {"addr": address, "tls": {"certificate": f"{directory}/tls.crt", "key": f"{directory}/tls.key"}},
    }
    (directory / "registry.yaml").write_text(yaml.safe_dump(settings))
    with Background("docker-registry", "serve", directory / "registry.yaml") as registry:
        registry.wait_output("listening on")
        yield address


@pytest.fixture
def program(request):
    path = request.config.getoption("--fission-tests")
    assert path, "give --fission-tests PATH"
    return Path(path).resolve()


@pytest.fixture
def variables(request, program, platform, kube, tmp_path):
    """Starts all that the suite needs beside Meitner, and yields the variables that tell it so."""
    assert "." in node.address(), "this test needs a cluster with IPv4"
    loaded = run("ctr", "--namespace=k8s.io", "images", "list", "--quiet").stdout.split()
    assert IMAGES["container"] in loaded, "run `tests/cluster fission` first"
    # The platform's image in the test cluster trusts the cluster's authority.
    authority = certify(tmp_path, EXAMPLES_HOST, node.address(), by=Path(os.environ["MEITNER_TEST_STATE"]) / "pki")
    (tmp_path / "edge").mkdir()
    with ExitStack() as running:
        running.enter_context(upgraded(*FAST_PRUNER))
        running.callback(Kubectl("default"), "delete", FISSION_KINDS, "--all")
        running.enter_context(metrics_server(tmp_path / "metrics"))
        running.enter_context(Traefik(kube, tmp_path / "edge", "*.example.com"))
        running.enter_context(examples_site(tmp_path))
        registry = running.enter_context(open_registry(tmp_path))
        settled(platform)
        # One router, as the suite takes a route that has answered once to be there for the next request too.
        router = eventually(lambda: platform.ready_pods("svc=router"))[0]
        # Two tests call these ports of localhost, whatever the variables say.
        forward = ["kubectl", "--namespace", PLATFORM, "port-forward", router["metadata"]["name"], 8888, 8889]
        running.enter_context(Background(*forward)).wait_output("-> 8889")
        yield {
            "FISSION_NAMESPACE": PLATFORM,
            "FISSION_ROUTER": platform.pod(router, 8888).url,
            "FISSION_ROUTER_INTERNAL": platform.pod(router, 8889).url,
            "FISSION_MCP_BASE_URL": platform.pod(router, 8890).url,
            "FISSION_INTERNAL_AUTH_SECRET": os.fsdecode(platform_key()),
            "FISSION_TEST_REGISTRY": registry,
            "FISSION_TEST_REGISTRY_INCLUSTER": registry,
            "TEST_GATEWAY_PARENTREF": f"{kube.namespace}/edge",
            "SSL_CERT_FILE": str(authority),
            **image_variables(request.config.getoption("--image")),
        }


def run_suite(command, variables, log, show):
    """Shows each result as it comes, and returns them all by the names of tests and subtests."""
    results = {}
    env = {**os.environ, **variables, "LOG_DIR": str(log.parent / "failures")}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        log.open("a", buffering=1) as kept,
        subprocess.Popen(command, cwd=log.parent, env=env, text=True, errors="replace", **streams) as suite,
    ):
        try:
            for line in suite.stdout:
                kept.write(line)
                if found := RESULT.search(line):
                    result, name, duration = found.groups()
                    results[name] = result
                    expected, reason = EXPECTED.get(name, ("", ""))
                    show(f"{result} {name} ({duration}) {reason if result == expected else ''}")
        finally:
            suite.kill()
    return results


def surprises(tests, results):
    """How the results differ from the list. The subtests of a listed test do not count."""
    subtests = [name for name in results if "/" in name and name.split("/")[0] not in EXPECTED]
    found = []
    for name in [*tests, *subtests]:
        result, expected = results.get(name, "no result"), EXPECTED.get(name, ("PASS", ""))[0]
        if result != expected:
            found.append(f"{name}: {result}, and not {expected}")
    return found


@pytest.mark.timeout(2 * 3600)
def test_each_of_fissions_tests_ends_as_listed(request, program, variables, platform, capsys):
    pattern, parallel = (request.config.getoption(f"--fission-{name}") for name in ["run", "parallel"])
    log = Path(request.config.getoption("--fission-logs")).resolve() / "suite.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    unknown = set(EXPECTED) - set(run(program, "-test.list=.").stdout.split())
    assert not unknown, "expected.yaml names tests that this program does not have"
    tests = run(program, f"-test.list={pattern.split('/')[0]}").stdout.split()
    assert tests, f"no test matches {pattern}"

    command = [program, "-test.v", f"-test.parallel={parallel}", "-test.timeout=100m"]
    show = partial(print, flush=True)
    with capsys.disabled():
        show(f"\nThe whole log is in {log}")
        results = run_suite([*command, f"-test.run={pattern}", f"-test.skip=^{PRODUCER}$"], variables, log, show)
        if PRODUCER in tests:
            prefix = f"{variables['FISSION_TEST_REGISTRY']}/builds"
            with upgraded("packageRegistry.enabled=true", f"packageRegistry.repositoryPrefix={prefix}"):
                settled(platform)
                producing = {**variables, "FISSION_TEST_OCI_PRODUCER": "1"}
                results |= run_suite([*command, f"-test.run=^{PRODUCER}$"], producing, log, show)
        ends = [results.get(name) for name in tests]
        print(f"Of {len(tests)} tests, {ends.count('PASS')} pass, {ends.count('FAIL')} fail, {ends.count('SKIP')} skip")
    found = surprises(tests, results)
    assert not found, "\n".join(found)
