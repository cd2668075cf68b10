"""Functions' state, sticky routing and `meitner state`, under `meitner dev`."""

import base64
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Endpoint, eventually, unique
from harness.wasm import wasm_function
from harness.work import LANGUAGES, App, Refused, app_files, helpers, in_background, running, worker

pytestmark = pytest.mark.xdist_group("state")

# It passes a request on to the state API as code for Fission does, by two variables and a file.
RELAY = """
const { readFileSync } = require("node:fs");
exports.main = async (req, res) => {
  const { namespace, keyspace, token } = JSON.parse(readFileSync(process.env.FISSION_STATE_TOKEN_PATH, "utf8"));
  const { method, path, body } = req.body;
  const identity = { "X-Fission-State-Namespace": namespace, "X-Fission-State-Keyspace": keyspace };
  const headers = { Authorization: `Bearer ${token}`, ...identity };
  const answer = await fetch(`${process.env.FISSION_STATE_URL}/v1/state${path}`, { method, body, headers });
  res.json([answer.status, answer.headers.get("X-Fission-State-Version"), await answer.text()]);
};
"""


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    limits = {"keyspace": "carts", "maxKeys": 2, "maxValueBytes": 16}
    sticky = {"sticky": {"source": "header", "name": "X-Cart"}}
    functions = {
        **{name: {**it, "state": {"keyspace": "shared"}} for name, it in helpers(*LANGUAGES).items()},
        "alone": {**helpers("node")["node"], "routes": ["/alone"]},
        "relay": {"path": "relay", "runtime": "node", "handler": "relay.main", "routes": ["/relay"], "state": limits},
        "cache": worker("/cache", state=sticky, spec={"requestsPerPod": 1, "concurrency": 3}),
    }
    files = {**app_files(directory, functions), "relay/relay.js": RELAY, **wasm_function("module")}
    with running(directory, files) as app:
        yield app


def refusal(app, *call, **options):
    with pytest.raises(Refused) as refused:
        app.ask(*call, **options)
    return refused.value.status


@pytest.mark.parametrize("language", LANGUAGES)
def test_keys_have_versions_and_are_listed_and_deleted(app, language):
    prefix = unique()
    key = f"{prefix}/é ?&"
    assert app.ask(language, "getState", key) is None
    assert app.ask(language, "setState", key, {"tea": 1}, ifVersion=0) == 1
    assert refusal(app, language, "setState", key, {}, ifVersion=0) == 412
    assert app.ask(language, "setState", key, [2], ifVersion=1) == 2
    assert app.ask(language, "getState", key) == {"value": [2], "version": 2}
    assert app.ask("alone", "getState", key) is None

    app.ask(language, "setState", f"{prefix}/a", None)
    assert app.ask(language, "listState", prefix) == [f"{prefix}/a", key]
    assert refusal(app, language, "deleteState", key, ifVersion=1) == 412
    app.ask(language, "deleteState", key)
    assert app.ask(language, "listState", prefix) == [f"{prefix}/a"]
    with pytest.raises(Refused, match="cannot be a key"):
        app.ask(language, "getState", "..")


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_key_expires(app, language):
    prefix = unique()
    app.ask(language, "setState", f"{prefix}-brief", 1, ttl=0.2)
    app.ask(language, "setState", f"{prefix}-long", 1, ttl="1h")
    eventually(lambda: app.ask(language, "getState", f"{prefix}-brief") is None)
    assert app.ask(language, "listState", prefix) == [f"{prefix}-long"]


def test_concurrent_updates_lose_no_increment(app):
    key = unique()
    with ThreadPoolExecutor(12) as pool:
        counts = list(pool.map(lambda language: app.ask(language, "increment", key), LANGUAGES * 50))
    assert sorted(counts) == list(range(1, 101))
    assert app.ask("node", "getState", key) == {"value": 100, "version": 100}


def test_code_for_fission_uses_state_by_its_variables_and_its_token_file(app):
    def send(method, path, body=None):
        return app.http.post("/relay", json={"method": method, "path": path, "body": body}).json()

    swap = '{"expectVersion": 1, "value": "dHdv"}'
    assert send("PUT", "/a", "one")[0] == 204
    assert send("GET", "/a") == [200, "1", "one"]
    assert send("POST", "/a/cas", swap)[0] == 204
    assert send("GET", "/a") == [200, "2", "two"]
    assert send("PUT", "/b", "")[0] == 204
    for (status, _, body), expected, code in [
        (send("POST", "/a/cas", swap), 412, "version_conflict"),
        (send("GET", "/absent"), 404, "not_found"),
        (send("PUT", "/a", "x" * 17), 413, "quota_value_bytes"),
        (send("PUT", "/c", ""), 429, "quota_keys"),
    ]:
        assert (status, f'"{code}"' in body) == (expected, True), body
    assert '"keys":["a","b"]' in send("GET", "")[2]
    assert app.command("state", "get", "carts", "a").stdout == "two"
    assert "at most 16 bytes" in app.command("state", "set", "carts", "a", "x" * 17, check=False).stderr


def test_the_commands_read_and_edit_what_functions_see(app):
    def error(*arguments):
        done = app.command("state", *arguments, check=False)
        assert done.returncode == 1, done
        return done.stderr

    key = f"{unique()}/../é&preview=a"
    assert app.json("state", "set", "shared", key, "@-", "--ttl", "1h", input='{"tea": 2}') == {"version": 1}
    assert app.ask("python", "getState", key)["value"] == {"tea": 2}
    entry = app.json("state", "get", "shared", key)
    assert (base64.b64decode(entry["value"]), entry["version"], bool(entry["expiresAt"])) == (b'{"tea": 2}', 1, True)
    assert app.command("state", "list", "shared", "--prefix", key[:9]).stdout == f"{key}\n"
    assert "shared" in [keyspace["name"] for keyspace in app.json("state", "list")]
    assert "version" in error("set", "shared", key, "1", "--if-version", 7)
    assert "no function with the keyspace typo" in error("set", "typo", key, "1")
    assert "is not a duration" in error("set", "shared", key, "1", "--ttl", "soon")
    app.command("state", "rm", "shared", key, "--if-version", 1)
    assert "there is no key" in error("get", "shared", key)


def test_a_webassembly_function_reads_its_state(app):
    url = app.http.text("/module/env/MEITNER_URL").removeprefix("http://")
    assert app.http.text(f"/module/fetch/{url}/state/seen") == "404"
    app.command("state", "set", "module", "seen", "yes")
    assert app.http.text(f"/module/fetch/{url}/state/seen") == "200"


def test_requests_with_one_sticky_key_reach_one_process(app, tmp_path):
    def process(cart):
        return app.http.post("/cache", json={}, headers={"X-Cart": cart}).json()["pid"]

    with ThreadPoolExecutor(3) as pool:
        held = [pool.submit(app.http.post, "/cache", json={"hold": str(tmp_path / "go")}) for _ in range(3)]
        try:
            eventually(lambda: len(app.calls("cache")) == 3)
        finally:
            (tmp_path / "go").touch()
    assert len({it.result().json()["pid"] for it in held}) == 3

    # It is best effort: a slot may still be taken just after its answer, and then another process answers.
    def is_sticky():
        carts = [f"cart-{number}" for number in range(16)]
        first, second = ({cart: process(cart) for cart in order} for order in (carts, sorted(carts)))
        return first == second and len(set(first.values())) > 1

    eventually(is_sticky)


def test_state_outlasts_its_function_and_a_crash_until_it_is_erased(dev, repo, tmp_path):
    both = {**helpers("node"), "other": worker("/other")}
    repo.push(app_files(tmp_path, both))
    app = App(dev(repo.url), tmp_path)
    app.ask("node", "setState", "kept", 7)
    repo.push(app_files(tmp_path, {"other": both["other"]}))
    eventually(lambda: app.http.post("/node").status == 404)
    assert app.command("state", "get", "node", "kept").stdout == "7"
    app.server.stop(signal.SIGKILL)

    repo.push(app_files(tmp_path, both, version="two"))
    app = App(dev(repo.url), tmp_path)
    assert eventually(lambda: app.ask("node", "getState", "kept")) == {"value": 7, "version": 1}
    assert "would delete 1 key of node" in app.command("state", "erase", "node", check=False).stderr
    assert app.json("state", "erase", "node", "--yes") == {"count": 1}
    assert app.ask("node", "getState", "kept") is None


def test_a_preview_has_a_store_of_its_own_which_starts_empty_and_goes_with_it(dev, repo, tmp_path):
    functions = {**helpers("node"), "mail": worker(in_background("/mail"), topics=["news"])}
    repo.push(app_files(tmp_path, functions))
    app = App(dev(repo.url, "--previews"), tmp_path)
    app.ask("node", "setState", "who", "production")
    live_job = app.start("/mail", {})
    repo.git("checkout", "-q", "-b", "idea")
    repo.push(app_files(tmp_path, functions, version="idea"))
    preview = Endpoint(app.http.url, "idea.localhost")
    eventually(lambda: app.ask("node", "getState", "who", http=preview) is None)
    assert app.json("jobs", "list", "--preview", "idea") == []
    assert app.command("jobs", "show", live_job, "--preview", "idea", check=False).returncode == 1

    app.ask("node", "setState", "who", "preview", http=preview)
    app.ask("node", "publish", "news", {"tag": "from-idea"}, http=preview)
    assert [call["version"] for call in eventually(lambda: app.calls(tag="from-idea"))] == ["idea"]
    assert app.command("state", "get", "node", "who", "--preview", "idea").stdout == '"preview"'
    assert app.command("state", "get", "node", "who").stdout == '"production"'
    assert [job["id"] for job in app.json("jobs", "list")] == [live_job]

    repo.git("push", "-q", "origin", "--delete", "idea")
    eventually(lambda: app.command("state", "list", "--preview", "idea", check=False).returncode == 1)
    repo.push()
    eventually(lambda: app.ask("node", "getState", "who", http=preview) is None)
