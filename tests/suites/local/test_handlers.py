"""The forms of handler that people write for other platforms, in our environments."""

import base64
import gzip
import hashlib
import json
import os
import re
from contextlib import closing
from pathlib import Path

import pytest
from websockets.sync.client import connect

from harness import ROOT, Dev, eventually, in_parallel, run, write_files
from harness.manifests import environment, function, route

# Each of these answers with the URL, the route's variables and a digest of the body that it got.
SHA = "const sha = (bytes) => require('crypto').createHash('sha256').update(bytes ?? '').digest('hex');\n"
PARAMS = "Object.fromEntries(new URLSearchParams(req.headers['x-meitner-params']))"
NODE_ECHOES = {
    "worker": """module.exports = {async fetch(request, env, {params}) {
        return Response.json({url: request.url, params, sha: sha(Buffer.from(await request.arrayBuffer()))});
    }};""",
    "web": """module.exports = async (request) =>
        Response.json({url: request.url, params: request.params, sha: sha(Buffer.from(await request.arrayBuffer()))});
    """,
    "web-passed-on": """const echo = async (it) =>
        Response.json({url: it.url, params: it.params, sha: sha(Buffer.from(await it.arrayBuffer()))});
        module.exports = (request) => echo(request);""",
    "listener": """module.exports = (req, res) =>
        res.json({url: `${req.protocol}://${req.get('host')}${req.url}`, params: req.params, sha: sha(req.rawBody)});
    """,
    "minified": """module.exports = (e, t) => { const n = []; e.on('data', (t) => n.push(t)).on('end', () => t.end(
        JSON.stringify({url: `${e.protocol}://${e.host}${e.url}`, params: e.params, sha: sha(Buffer.concat(n))}))); };
    """,
    "lambda": """module.exports = async (event, context) => ({
        url: `${event.headers['x-forwarded-proto']}://${event.headers.host}${event.rawPath}?${event.rawQueryString}`,
        params: event.pathParameters, sha: sha(Buffer.from(event.body, event.isBase64Encoded ? 'base64' : 'utf8'))});
    """,
    "express": f"""const express = require('express');
        module.exports = express().post('/express/:a/:b', express.raw({{type: '*/*', limit: '9mb'}}), (req, res) =>
        res.json({{url: `${{req.protocol}}://${{req.host}}${{req.url}}`, params: {PARAMS}, sha: sha(req.body)}}));""",
    "hono": """module.exports = new (require('hono').Hono)().post('/hono/:user_id/:Name', async (c) =>
        c.json({url: c.req.url, params: c.req.param(), sha: sha(Buffer.from(await c.req.arrayBuffer()))}));""",
    "server": f"""module.exports = require('http').createServer(async (req, res) => res.end(JSON.stringify({{
        url: `http${{req.socket.encrypted ? 's' : ''}}://${{req.headers.host}}${{req.url}}`, params: {PARAMS},
        sha: sha(await require('stream/consumers').buffer(req))}})));""",
}
ECHO = """import base64, hashlib, json
def echo(url, params, body): return {"url": url, "params": params, "sha": hashlib.sha256(body).hexdigest()}
"""
PYTHON_ECHOES = {
    "py-async": """from flask import request
async def main(): return echo(request.host_url[:-1] + request.environ["REQUEST_URI"], request.path_params, request.data)
""",
    "py-request": """def main(request):
    return echo(request.host_url[:-1] + request.environ["REQUEST_URI"], request.path_params, request.get_data())
""",
    "py-lambda": """def main(event, context):
    headers, body = event["headers"], event["body"]
    url = f"{headers['x-forwarded-proto']}://{headers['host']}{event['rawPath']}?{event['rawQueryString']}"
    return echo(url, event["pathParameters"], base64.b64decode(body) if event["isBase64Encoded"] else body.encode())
""",
    "py-wsgi": """from flask import Flask, request
main = Flask(__name__)
@main.post("/py-wsgi/<user_id>/<Name>")
def view(**params): return echo(request.host_url[:-1] + request.environ["REQUEST_URI"], params, request.get_data())
""",
    "py-asgi": """async def main(scope, receive, send):
    assert scope["type"] == "http"
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message["body"]
    url = b"%s://%s%s?%s" % (
        scope["scheme"].encode(), dict(scope["headers"])[b"host"], scope["raw_path"], scope["query_string"])
    await send({"type": "http.response.start", "status": 200})
    answer = echo(url.decode(), scope["meitner.params"], body)
    await send({"type": "http.response.body", "body": json.dumps(answer).encode()})
""",
}
NODE = {
    "event": "module.exports = async (event) => event.rawPath.endsWith('result') ? JSON.parse(event.body) : event;",
    "callback": "module.exports = (event, context, done) => done(null, {statusCode: 201, body: context.functionName});",
    "named-event": """const own = ({request}) => ({status: 201, body: request.body});
        module.exports = (event) => own(event);""",
    "response": "module.exports = async () => Response.json({id: 7}, {status: 201});",
    "object": "module.exports = async ({request}) => ({id: 7});",
    "late": "module.exports = (context) => { setTimeout(() => context.response.send('late'), 50); return {a: 1}; };",
    "silent": "module.exports = async ({response}) => ({id: 7});",
    "declared": "const own = (a, b) => b.end('declared'); module.exports = (a, b) => own(a, b);",
    "raw": SHA + "module.exports = ({request, params}) => ({status: 200, body: [sha(request.rawBody), request.body]});",
    "unread": """const {text} = require('stream/consumers');
        module.exports = async ({request}) => ({status: 200, body: await text(request)});""",
    "sockets": "module.exports = (ws, clients) => ws.on('message', (text) => ws.send(`${clients.size}${text}`));",
    "web-throws": "module.exports = {fetch() { throw new Error('private'); }};",
    "web-nothing": "module.exports = {async fetch() {}};",
    "listener-throws": "module.exports = async (req, res) => { throw new Error('private'); };",
    "lambda-throws": "module.exports = async (event, context) => { throw new Error('private'); };",
    "server-throws": "module.exports = require('http').createServer(async () => { throw new Error('private'); });",
}
PYTHON = {
    "py-event": """import json
def main(event, context): return json.loads(event["body"]) if event["rawPath"].endswith("result") else event""",
    "py-throws": "async def main(event, context): raise ValueError('private')",
    "py-loop": """import asyncio
barrier, waiting = asyncio.Event(), []
async def main():
    waiting.append(1)
    if len(waiting) == 3: barrier.set()
    await barrier.wait()
    return "met"
""",
    "py-injected": """import functools
def inject(view): return functools.wraps(view)(lambda *args: view("a", "b"))
@inject
def main(first, second): return first + second""",
}
# Each answers at once, and works until the file `go` exists in the directory that is its query.
WAIT = """const fs = require('fs');
const work = async (at) => { while (!fs.existsSync(`${at}/go`)) await new Promise((done) => setTimeout(done, 50));
    fs.writeFileSync(`${at}/done`, ''); };
"""
PY_WAIT = """import asyncio, os, pathlib
async def work(at):
    while not os.path.exists(f"{at}/go"): await asyncio.sleep(0.05)
    pathlib.Path(at, "done").touch()
"""
WAITERS = {
    "node": WAIT
    + "module.exports = {fetch(request, env, context) { context.waitUntil(work(request.url.split('?')[1]));"
    + "return new Response(`${process.pid}`); }};",
    "python": PY_WAIT
    + "def main(request):\n    request.wait_until(work(request.query_string.decode()))\n    return str(os.getpid())",
    "asgi": PY_WAIT
    + """async def main(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"%d" % os.getpid()})
    await work(scope["query_string"].decode())""",
}

pytestmark = pytest.mark.xdist_group("handlers")


def served(name, language, code, url=None, **spec):
    """The Node functions are of protocol v1, which lends them the environment's Express and Hono."""
    file, entry = ("index.js", "") if language.startswith("node") else ("main.py", "main.main")
    trigger = route(name, url) if url else route(name, prefix=f"/{name}")
    return {f"specs/{name}.yaml": [function(name, language, entry, **spec), trigger], f"functions/{name}/{file}": code}


def environments(**spec):
    return {"specs/environments.yaml": [environment("node", version=1, **spec), environment("python", **spec)]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = environments()
    for language, prelude, echoes in [("node", SHA, NODE_ECHOES), ("python", ECHO, PYTHON_ECHOES)]:
        for name, code in echoes.items():
            # Half of them get the client's URL from the router, and the others from its headers.
            files |= served(
                name, language, prelude + code, f"/{name}/{{user_id}}/{{Name}}", originalRequest=len(name) % 2 == 0
            )
    for name, code in NODE.items():
        variables = [{"name": "HANDLER_FORM", "value": "node"}] if name == "declared" else []
        files |= served(name, "node", code, env=variables)
    for name, code in PYTHON.items():
        files |= served(name, "python", code, requestsPerPod=10)
    with Dev(write_files(tmp_path_factory.mktemp("app"), files), tmp_path_factory.mktemp("state")) as dev:
        dev.wait_output("Live: ")
        yield dev


@pytest.mark.parametrize("name", [*NODE_ECHOES, *PYTHON_ECHOES])
@pytest.mark.parametrize(
    ("scheme", "body"), [("http", b'{"not":  json'), ("https", b"\xff\0" * 2**20)], ids=["bad-json", "large"]
)
def test_a_handler_gets_the_request_as_the_client_sent_it(server, name, scheme, body):
    target = f"/{name}/%C3%A9%20%E6%97%A5/a+b?q=%26"
    headers = {"Host": "shop.test", "Content-Type": "application/json"}
    if scheme == "https":
        headers["X-Forwarded-Proto"] = scheme
    assert server.http.post(target, body, headers=headers).json() == {
        "url": f"{scheme}://shop.test{target}",
        "params": {"user_id": "é 日", "Name": "a+b"},
        "sha": hashlib.sha256(body).hexdigest(),
    }


@pytest.mark.parametrize("name", ["event", "py-event"])
class TestLambda:
    def test_the_event_is_that_of_payload_format_2(self, server, name):
        headers = {"Host": "shop.test", "Cookie": "a=1; b=2", "User-Agent": "agent", "Content-Type": "image/png"}
        event = server.http.post(f"/{name}/my%20path?a=1&a=2&b=", b"png", headers=headers).json()
        context = event.pop("requestContext")
        assert event.pop("headers").items() >= {"host": "shop.test", "content-type": "image/png"}.items()
        assert event == {
            "version": "2.0",
            "routeKey": "$default",
            "rawPath": f"/{name}/my%20path",
            "rawQueryString": "a=1&a=2&b=",
            "cookies": ["a=1", "b=2"],
            "queryStringParameters": {"a": "1,2", "b": ""},
            "body": base64.b64encode(b"png").decode(),
            "isBase64Encoded": True,
        }
        assert context["http"] == {
            "method": "POST",
            "path": f"/{name}/my%20path",
            "protocol": "HTTP/1.1",
            "sourceIp": "127.0.0.1",
            "userAgent": "agent",
        }
        assert re.fullmatch(r"\d\d/[A-Z][a-z]{2}/\d{4}(:\d\d){3} \+0000", context["time"])
        assert (context["domainName"], context["stage"]) == ("shop.test", "$default")
        assert {"body", "cookies", "queryStringParameters"}.isdisjoint(server.http.get(f"/{name}").json())

    def test_a_result_with_a_status_code_describes_the_response(self, server, name):
        result = {"statusCode": 418, "headers": {"X-N": 1}, "cookies": ["a=1", "b=2"], "body": "/wA="}
        response = server.http.post(f"/{name}/result", json=result | {"isBase64Encoded": True})
        assert (response.status, response.body, response.headers["X-N"]) == (418, b"\xff\0", "1")
        assert response.headers.get_all("Set-Cookie") == ["a=1", "b=2"]

    @pytest.mark.parametrize(("result", "text"), [("Hello", "Hello"), ([7], "[7]"), (None, "null")])
    def test_any_other_result_is_the_body(self, server, name, result, text):
        response = server.http.post(f"/{name}/result", json.dumps(result), headers={"Content-Type": "text/plain"})
        assert (response.status, response.headers["Content-Type"], response.text) == (200, "application/json", text)


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("callback", 201, "callback"),
        ("named-event", 201, '{"a":1}'),
        ("response", 201, '{"id":7}'),
        ("object", 200, '{"id":7}'),
        ("late", 200, "late"),
        ("declared", 200, "declared"),
        ("py-injected", 200, "ab"),
    ],
)
def test_it_answers(server, name, status, text):
    response = server.http.post(f"/{name}", json={"a": 1})
    assert (response.status, response.text) == (status, text)


@pytest.mark.parametrize("name", [name for name in NODE | PYTHON if name.endswith(("throws", "nothing"))])
def test_a_failure_is_a_500_whose_cause_is_in_the_log(server, name):
    response = server.http.get(f"/{name}")
    assert (response.status, response.text) == (500, "Internal server error")
    eventually(lambda: re.search(rf"{name} +\| \w*Error: ", server.output))


def test_a_function_that_returns_and_never_answers_is_told_why(server):
    with closing(server.http.connect()) as connection:
        connection.request("GET", "/silent")
        server.wait_output("has not answered")


def test_fissions_form_has_the_exact_bytes_beside_the_parsed_body(server):
    for body, encoding in [(b'{"a":  1}', "identity"), (gzip.compress(b'{"a": 1}'), "gzip")]:
        headers = {"Content-Type": "application/json", "Content-Encoding": encoding}
        assert server.http.post("/raw", body, headers=headers).json() == [hashlib.sha256(body).hexdigest(), {"a": 1}]
    assert server.http.post("/unread", "<a/>", headers={"Content-Type": "application/xml"}).text == "<a/>"


@pytest.mark.parametrize("name", ["raw", "named-event"])
def test_fissions_form_says_why_it_refuses_a_body(server, name):
    headers = {"Content-Type": "application/json"}
    broken, large = (server.http.post(f"/{name}", body, headers=headers) for body in ["{", f'["{"x" * 2**20}"]'])
    assert (broken.status, broken.text[:22]) == (400, "cannot parse the body:")
    assert (large.status, large.text) == (413, "request entity too large; BODY_PARSER_LIMIT is 1mb")


def test_fissions_form_takes_websockets(server):
    with connect(f"{server.http.url.replace('http', 'ws')}/sockets", proxy=None) as socket:
        socket.send("st")
        assert socket.recv() == "1st"


def test_async_views_overlap_on_one_loop(server):
    assert [response.text for response in in_parallel(3, lambda: server.http.get("/py-loop"))] == ["met"] * 3


SIGNATURES = {
    "fission": [
        "(context, callback) => callback(200)",
        "(req, res) => res(200)",
        "(req, res) => helper(req.request, res)",
        "(event, context) => { const {response} = event; }",
        "(a, b) => helper(a, b)",
        "(e, t) => { helper(e, t); list.map((t) => t.status); { const e = {}; e.rawPath; } }",
        "(context) => { /* context.json() */ log('statusCode'); return {status: 200, statusCode: 1}; }",
        "(ws, clients) => ws.on('message', () => clients.forEach((each) => each.send('hi')))",
        "(function (req, res) {}).bind(null)",
        "(...all) => helper(...all)",
    ],
    "node": ["(a, b) => b.end()", "(_, res) => helper(res)", "({async handle(a, b) { b.statusCode = 204; }}).handle"],
    "lambda": [
        "(e) => e.rawPath",
        "({pathParameters}) => 1",
        "async (e, t) => { try { return {statusCode: 200}; } finally {} }",
        "(event, context) => helper(event, context)",
        "(a, b) => b.awsRequestId",
    ],
    "fetch": ["(r) => r.json()", "() => new Response()", "(request, env, ctx) => helper(request, env, ctx)"],
}


def test_a_plain_function_has_the_form_that_its_source_shows(server):
    # The copy that `dev` has installed has its dependencies beside it.
    source = (ROOT / "runtime/environments/node/signature.js").read_text()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    module = next(file for file in cache.glob("meitner/environments/node-*/signature.js") if file.read_text() == source)
    forms = {source: form for form, sources in SIGNATURES.items() for source in sources}
    script = f"""import {{inferForm}} from {json.dumps(module.as_uri())};
        console.log(JSON.stringify({json.dumps(list(forms))}.map((source) => inferForm(eval(source)).form)));"""
    assert dict(zip(forms, json.loads(run("node", "--input-type=module", input=script).stdout), strict=True)) == forms


def is_running(pid):
    return run("kill", "-0", pid, check=False).returncode == 0


def test_background_work_outlives_idle_reaping_and_a_deploy_up_to_the_grace_period(tmp_path):
    def waiters(comment):
        files = environments(terminationGracePeriod=600)
        files["specs/brief.yaml"] = environment("node", "node-brief", terminationGracePeriod=1)
        for name, code in WAITERS.items():
            language = "node" if name == "node" else "python"
            files |= served(f"{name}-idle", language, code, idletimeout=1)
            files |= served(f"{name}-replaced", language, f"{code}\n{comment}")
        return files | served("endless", "node-brief", WAITERS["node"] + f"\n{comment}")

    source = write_files(tmp_path / "app", waiters(""))
    with Dev(source, tmp_path / "state") as dev:
        dev.wait_output("Live: ")
        names = [f"{name}-{how}" for name in WAITERS for how in ["idle", "replaced"]]
        pids = {name: dev.http.text(f"/{name}?{write_files(tmp_path / name, {'.keep': ''})}") for name in names}
        endless = dev.http.text(f"/endless?{tmp_path}")
        write_files(source, waiters("'changed'"))

        # It is retired with the others, and its grace period is over first.
        dev.wait_output("with its background work not done")
        eventually(lambda: not is_running(endless))
        for name, pid in pids.items():
            assert is_running(pid), name
            assert dev.http.text(f"/{name}?{tmp_path / name}") != pid, name
            (tmp_path / name / "go").touch()
        for name, pid in pids.items():
            eventually(lambda pid=pid: not is_running(pid))
            assert (tmp_path / name / "done").exists()


FRAMEWORKS = {
    "functions/node/package.json": '{"dependencies": {"fastify": "5.12.10", "koa": "3.3.0", "express": "4.22.3"}}',
    "functions/node/apps.js": """
        exports.fastify = require('fastify')().get('/fastify/:id', async (it) => `${it.host} ${it.params.id}`);
        exports.koa = new (require('koa'))().use((it) => { it.body = `${it.host} ${it.query.id}`; });
        const app = require('express')().use((req, res) => res.send(`${req.hostname} ${req.query.id}`));
        exports.express4 = (req, res) => app(req, res);""",
    "functions/python/requirements.txt": "fastapi==0.169.1\nFlask==2.2.5\nWerkzeug==2.2.3\n",
    "functions/python/apps.py": """import fastapi as framework, flask
from werkzeug.urls import url_quote
fastapi = framework.FastAPI()
@fastapi.get("/fastapi/{id}", response_class=framework.responses.PlainTextResponse)
def view(id: int, request: framework.Request): return f"{request.url.hostname} {id}"
def pinned(request): return f"{flask.request.host} {url_quote(request.args['id'])}"
""",
}


@pytest.mark.long
def test_apps_run_on_the_frameworks_that_they_install(tmp_path):
    apps = {"fastify": "node", "koa": "node", "express4": "node", "fastapi": "python", "pinned": "python"}
    specs = [environment("node", builder=True), environment("python", builder=True)]
    for name, language in apps.items():
        package = {"subpath": f"functions/{language}", "functionName": f"apps.{name}"}
        specs += [function(name, language, package=package), route(name, prefix=f"/{name}")]
    with Dev(write_files(tmp_path / "app", FRAMEWORKS | {"specs/all.yaml": specs}), tmp_path / "state") as dev:
        dev.wait_output("Live: ")
        answers = {name: dev.http.text(f"/{name}/7?id=7", headers={"Host": "shop.test"}) for name in apps}
    assert answers == dict.fromkeys(apps, "shop.test 7")


def test_a_lambdas_remaining_time_counts_down_from_its_timeout(tmp_path):
    handlers = {
        "node": "module.exports = async (event, context) => context.getRemainingTimeInMillis();",
        "python": "def main(event, context): return context.get_remaining_time_in_millis()",
    }
    files = environments()
    for language, code in handlers.items():
        files |= served(f"{language}-60", language, code)
        files |= served(f"{language}-600", language, code, functionTimeout=600)
    with Dev(write_files(tmp_path / "app", files), tmp_path / "state") as dev:
        dev.wait_output("Live: ")
        for language in handlers:
            for seconds in (60, 600):
                remaining = int(dev.http.get(f"/{language}-{seconds}", headers={"X-Meitner-Timeout": "1"}).text)
                assert seconds * 500 < remaining <= seconds * 1000
