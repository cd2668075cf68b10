"""The WebAssembly host, through `meitner dev`."""

import os
import shutil
import threading

import pytest

from harness import EXAMPLES, Dev, binary, eventually, meitner, run, write_files
from harness.wasm import module, wasm_function

KINDS = ["component", "command"]
pytestmark = pytest.mark.xdist_group("wasm")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("wasm")
    # The calls that must succeed have this timeout too, some while four others spin.
    limits = {"functionTimeout": 10, "resources": {"limits": {"memory": "16Mi"}}}
    for kind in KINDS:
        variables = [{"name": "WHO", "value": kind}, {"name": "HTTP_X_ROLE", "value": "guest"}]
        write_files(root / "source", wasm_function(kind, kind, env=variables, allowedHosts=["localhost"], **limits))
        write_files(root / "source", {f"functions/{kind}/data/note": f"{kind}'s"})
    with Dev(root / "source", root / "state", env={"LEAK": "1"}) as dev:
        dev.wait_output("Live: ")
        yield dev


@pytest.mark.parametrize("kind", KINDS)
def test_each_request_has_a_fresh_instance_with_its_own_files_and_variables(site, kind):
    def ask(path, **options):
        return site.http.text(f"/{kind}/{path}", **options)

    assert [ask("count"), ask("count")] == ["1", "1"]
    assert [ask("env/WHO"), ask("env/LEAK"), ask("env/PATH")] == [kind, "unset", "unset"]
    assert ask("env/HTTP_X_ROLE", headers={"X-Role": "admin"}) == "guest"
    assert ask("read/data/note") == f"{kind}'s"
    assert [ask("read/etc/passwd"), ask("above/."), ask("write/data/note")] == ["refused"] * 3
    body = os.urandom(300_000)
    assert site.http.post(f"/{kind}/echo", body).body == body
    ask("log/a-line")
    site.wait_output(f"{kind} | a-line")


def test_a_command_gets_the_variables_of_an_executable(site):
    assert site.http.text("/command/env/HTTP_X_TAG", headers={"X-Tag": "a"}) == "a"
    assert site.http.post("/command/env/CONTENT_LENGTH", "four").text == "4"
    assert site.http.get("/command/exit/0").status == 200
    assert site.http.get("/command/exit/3").text == "the function exited with status 3\n"


@pytest.mark.parametrize("kind", KINDS)
def test_a_trap_a_loop_and_a_hog_fail_alone_with_the_cause(site, kind):
    spun = []
    spinners = [threading.Thread(target=lambda: spun.append(site.http.get(f"/{kind}/spin"))) for _ in range(4)]
    for spinner in spinners:
        spinner.start()
    trap, hog = site.http.get(f"/{kind}/trap"), site.http.get(f"/{kind}/hog/64")
    assert (trap.status, hog.status) == (500, 500)
    assert "trapped: wasm `unreachable`" in trap.text and "more than its 16 MiB" in hog.text
    assert site.http.text(f"/{kind}/hog/4") == str(4 << 20)
    for spinner in spinners:
        spinner.join()
    assert {answer.status for answer in spun} == {504} and all(" 10 s" in answer.text for answer in spun)
    assert site.http.text(f"/{kind}") == "hello"


def test_a_component_reaches_only_the_hosts_that_it_lists(site):
    listed = site.http.url.replace("http://127.0.0.1", "localhost")
    other = listed.replace("localhost", "127.0.0.1")
    assert site.http.text(f"/component/fetch/{listed}") == "200"
    assert "HttpRequestDenied" in site.http.text(f"/component/fetch/{other}")
    site.wait_output(f"{other} is not in the function's allowedHosts")
    assert site.http.text(f"/component/dial/{other}") == "refused"


def test_a_component_calls_other_functions_with_no_host_listed(site):
    assert [site.http.text(f"/component/call/{name}") for name in ["command", "nobody"]] == ["200", "404"]


def test_what_is_no_module_fails_its_release_and_a_precompiled_one_too(dev, tmp_path):
    source = write_files(tmp_path / "source", wasm_function("a", "command"))
    running = dev(source)
    running.wait_output("Live: ")
    run(binary("meitner-wasm"), "compile", source / "functions/a/main.wasm", tmp_path / "precompiled")
    for content, cause in [
        ((tmp_path / "precompiled").read_bytes(), "main.wasm: it is precompiled"),
        (b"(module)", "not WebAssembly in the binary format"),
        (module("command")[:5000], "not valid WebAssembly"),
        (b"\0asm\x01\0\0\0", "exports no function `_start`"),
        (b"\0asm\x0d\0\x01\0", "not of WASI HTTP"),
    ]:
        write_files(source, {"functions/a/main.wasm": content})
        running.wait_output(cause)
        assert running.http.text("/a") == "hello"


def test_check_names_a_bad_host_and_an_environment_that_cannot_run(tmp_path):
    builder = {"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": {"name": "go"}}
    pooled = wasm_function("b", environment="go", InvokeStrategy={})
    files = {"specs/go.yaml": {**builder, "spec": {"builder": {"image": "golang"}}}, **pooled}
    write_files(tmp_path, {**wasm_function("a", allowedHosts=["https://example.com"]), **files})
    done = meitner("check", tmp_path, check=False)
    assert '"https://example.com" is not a host' in done.stdout + done.stderr
    assert "only builds wasm functions" in done.stdout + done.stderr


@pytest.mark.xdist_group("go")
@pytest.mark.long
def test_the_go_example_is_built_and_answers(dev, tmp_path):
    shutil.copytree(EXAMPLES / "functions/reverse", tmp_path / "source/functions/reverse")
    shutil.copytree(EXAMPLES / "overlays/wasm", tmp_path / "source/specs")
    running = dev(tmp_path / "source")
    eventually(lambda: running.http.post("/reverse", "déjà").text == "àjéd\n")
