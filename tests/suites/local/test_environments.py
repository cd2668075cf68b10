"""Functions written for Fission's environments, in ours."""

import base64
import hashlib
from pathlib import Path

import pytest
import werkzeug

from harness import Dev, write_files
from harness.manifests import environment, function, route, zipped
from harness.runtime import Runtime

DEPENDENCIES = ".meitner/python"
NODE = {
    "promise": "module.exports = async ({request: it}) => ({status: 201, body: {got: it.body.a, q: it.query.q}});",
    "callback": "module.exports = (context, done) => done(202, 'called', {'X-Own': 'yes'});",
    "express": "module.exports = async ({response}) => { response.status(203).json({own: true}); return {}; };",
    "throws": "module.exports = async () => { throw new Error('private'); };",
}
PYTHON = """
from flask import current_app, request

def handler():
    current_app.logger.info("logged by flask")
    return {"got": request.get_json()["a"], "q": request.args["q"]}, 201
"""
OWN_WERKZEUG = """
import werkzeug
from werkzeug.exceptions import Gone

def main(): raise Gone(werkzeug.OWN)
"""
CGI = r"""printf 'Status: 201 Created\nX-Url: %s\n\n' "$SERVER_NAME $PATH_INFO $QUERY_STRING $CONTENT_LENGTH"; cat"""
WHEEL = {
    "shout.py": "WORD = 'from a wheel'",
    "shout-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shout\nVersion: 1\n",
    "shout-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "shout-1.dist-info/RECORD": "",
}


def served(name, language, entry, files, **spec):
    code = {f"functions/{name}/{path}": content for path, content in files.items()}
    return {f"specs/{name}.yaml": [function(name, language, entry, **spec), route(name)], **code}


def own_werkzeug():
    """A copy that works, and can be told from the server's."""
    directory = Path(werkzeug.__file__).parent
    files = {f"werkzeug/{file.relative_to(directory)}": file.read_text() for file in directory.rglob("*.py")}
    files["werkzeug/__init__.py"] += "\nOWN = 'the own one'\n"
    return files


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    languages = ["node", "python", "binary"]
    files = {
        "specs/environments.yaml": [
            *(environment(language) for language in languages),
            *(environment(language, f"{language}-v1", version=1) for language in languages),
            *(environment(language, f"{language}-built", builder=True) for language in languages),
        ],
        "specs/variables.yaml": [
            route(name, f"/{name}/{{user_id}}", f"{name}-variable") for name in ["sh-params", "py-params"]
        ],
        **served("sh-params", "binary", "run.sh", {"run.sh": "echo $HTTP_X_FISSION_PARAMS_USER_ID"}),
        **served(
            "py-params",
            "python",
            "main.main",
            {"main.py": "from flask import request\ndef main(): return request.headers['X-Fission-Params-user_id']"},
        ),
        **served(
            "tsc",
            "node",
            "jobs/index",
            {
                "jobs/index.js": "Object.defineProperty(exports, '__esModule', {value: true});"
                "exports.default = async () => ({status: 200, body: process.env.NODE_ENV});"
            },
        ),
        **served(
            "nested",
            "python",
            "jobs/report.main",
            {
                "jobs/report.py": "import beside, installed, lib.shared\n"
                "def main(): return beside.A + installed.B + lib.shared.C",
                "jobs/beside.py": "A = 'a'",
                f"{DEPENDENCIES}/installed.py": "B = 'b'",
                "lib/shared.py": "C = 'c'",
            },
        ),
        **served("email", "python", "email.main", {"email.py": "def main(): return 'not the standard library'"}),
        **served(
            "importing",
            "python",
            "main.main",
            {
                "main.py": "import logging, threading\nfrom flask import current_app\n"
                "current_app.config['A'] = 'set'\n"
                "def main():\n    logging.getLogger(__name__).info('took an order')\n"
                "    return f\"{current_app.config['A']} on {threading.current_thread().name}\""
            },
        ),
        **served("werkzeug", "python", "main.main", {"main.py": OWN_WERKZEUG, **own_werkzeug()}),
        **served(
            "click",
            "python",
            "main.main",
            {
                "click.py": "WORD = 'own click'",
                "main.py": "import click, flask\ndef main(): return f'{click.WORD} {flask.request.method}'",
            },
        ),
        **served("html", "binary", "run.sh", {"run.sh": "echo '<h1>Hello</h1>'"}),
        **served("real-cgi", "binary", "run.sh", {"run.sh": CGI}, env=[{"name": "HANDLER_FORM", "value": "cgi"}]),
        **served(
            "crlf",
            "binary-built",
            "run.sh",
            {
                "build.sh": b"#!/bin/sh\r\necho Ada >name\r\n",
                "run.sh": b'#!/bin/sh\r\nname=$(cat name)\r\n\r\nif :; then\r\necho "$name in ${0##*/}!"\r\nfi\r\n',
            },
        ),
        **served(
            "esm", "node", "code.named", {"code.mjs": "export const named = async () => ({status: 200, body: 'esm'});"}
        ),
        **served("flask", "python", "app.handler", {"app.py": PYTHON}),
        **served("cgi", "binary", "run.sh", {"run.sh": 'echo "$REQUEST_METHOD $REQUEST_URI $CONTENT_LENGTH $(cat)"'}),
        **served("exits", "binary", "run.sh", {"run.sh": "exit 3"}),
        **served("variable", "binary", "run.sh", {"run.sh": "echo $WORD"}, env=[{"name": "WORD", "value": "own"}]),
        **served(
            "node-v1",
            "node-v1",
            "",
            {"a.js": "require('express'); module.exports = async () => ({status: 200, body: 'v1'});"},
        ),
        **served("python-v1", "python-v1", "", {"a.py": "def main(): return 'v1'"}),
        **served("binary-v1", "binary-v1", "", {"a.sh": "echo v1"}),
        **served(
            "npm",
            "node-built",
            "index",
            {
                "package.json": '{"dependencies": {"shout": "file:shout"}}',
                "shout/package.json": '{"name": "shout", "version": "1.0.0"}',
                "shout/index.js": "module.exports = 'from npm';",
                "index.js": "module.exports = async () => ({status: 200, body: require('shout')});",
            },
        ),
        **served(
            "pip",
            "python-built",
            "main.main",
            {
                "requirements.txt": "--no-index\n./shout-1-py3-none-any.whl\n",
                "shout-1-py3-none-any.whl": zipped(WHEEL),
                "main.py": "import shout\ndef main(): return shout.WORD",
            },
        ),
    }
    for name, script in NODE.items():
        files.update(served(name, "node", "index", {"index.js": script}))
    with Dev(write_files(tmp_path_factory.mktemp("app"), files), tmp_path_factory.mktemp("state")) as dev:
        dev.wait_output("Live: ")
        yield dev


pytestmark = pytest.mark.xdist_group("environments")


@pytest.mark.parametrize("name", ["promise", "flask"])
def test_a_json_body_and_a_query_arrive(server, name):
    response = server.http.post(f"/{name}?q=x", json={"a": 1})
    assert (response.status, response.json()) == (201, {"got": 1, "q": "x"})


def test_flasks_logger_is_printed(server):
    server.http.post("/flask?q=x", json={"a": 1})
    server.wait_output("flask | INFO logged by flask")


def test_node_answers_through_a_callback_or_through_express(server):
    response = server.http.get("/callback")
    assert (response.status, response.text, response.headers["X-Own"]) == (202, "called", "yes")
    assert server.http.get("/express").status == 203


def test_node_answers_have_expresss_etag(server):
    digest = base64.b64encode(hashlib.sha1(b"esm").digest()).decode().rstrip("=")
    assert server.http.get("/esm", headers={"If-None-Match": f'W/"3-{digest}"'}).status == 304


@pytest.mark.parametrize("name", ["throws", "exits"])
def test_a_failure_is_a_500_that_shows_no_internals(server, name):
    response = server.http.get(f"/{name}")
    assert response.status == 500
    assert "private" not in response.text


def test_an_executable_gets_the_request_as_in_cgi(server):
    assert server.http.post("/cgi?a=b", "body").text.strip() == "POST /?a=b 4 body"


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("esm", "esm"),
        ("variable", "own"),
        ("node-v1", "v1"),
        ("python-v1", "v1"),
        ("binary-v1", "v1"),
        ("npm", "from npm"),
        ("pip", "from a wheel"),
        ("tsc", "production"),
        ("nested", "abc"),
        ("email", "not the standard library"),
        ("importing", "set on MainThread"),
        ("click", "own click GET"),
        ("crlf", "Ada in run.sh!"),
        ("sh-params/7", "7"),
        ("py-params/7", "7"),
    ],
)
def test_it_loads(server, name, answer):
    assert server.http.text(f"/{name}") == answer


def test_a_modules_logger_is_printed(server):
    server.http.get("/importing")
    server.wait_output("importing | took an order")


def test_flask_runs_on_the_packages_own_werkzeug(server):
    response = server.http.get("/werkzeug")
    assert (response.status, "the own one" in response.text) == (410, True)


def test_the_type_of_a_scripts_output_is_detected(server):
    assert server.http.get("/html").headers["Content-Type"] == "text/html; charset=utf-8"


def test_a_cgi_program_sets_its_status_and_headers(server):
    response = server.http.post("/real-cgi?a=b", iter([b"in ", b"chunks"]), headers={"Host": "shop.test:8080"})
    assert (response.status, response.headers["X-Url"], response.text) == (
        201,
        "shop.test /real-cgi a=b 9",
        "in chunks",
    )


FAILING_STARTUP = """async def main(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.failed", "message": "no database"})"""


@pytest.mark.parametrize(
    ("file", "code", "form", "cause"),
    [
        ("main.py", "def main(a, b, c, d): pass", "", "the function takes (a, b, c, d); a handler takes"),
        ("main.py", "def main(*, key): pass", "", "needs the keyword argument 'key'"),
        ("main.py", "def main(): pass", "rack", "HANDLER_FORM is 'rack'"),
        ("main.py", FAILING_STARTUP, "", "the app's startup failed: no database"),
        ("main.js", "exports.main = class {};", "", 'exports no function or app "main"'),
        ("main.js", "exports.main = require('http').createServer();", "", "the exported server has no listener"),
        ("main.js", "exports.main = () => {};", "rack", 'HANDLER_FORM is "rack"'),
    ],
)
def test_what_cannot_serve_fails_at_load(tmp_path, file, code, form, cause):
    with Runtime(tmp_path, file, code, HANDLER_FORM=form) as runtime:
        response = runtime.load()
    assert response.status == 500
    assert cause in response.text.splitlines()[0]
