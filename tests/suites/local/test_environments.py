"""Functions written for Fission's environments, in ours."""

import pytest

from harness import Dev, write_files
from harness.manifests import environment, function, route, zipped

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
WHEEL = {
    "shout.py": "WORD = 'from a wheel'",
    "shout-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shout\nVersion: 1\n",
    "shout-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "shout-1.dist-info/RECORD": "",
}


def served(name, language, entry, files, **spec):
    code = {f"functions/{name}/{path}": content for path, content in files.items()}
    return {f"specs/{name}.yaml": [function(name, language, entry, **spec), route(name)], **code}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    languages = ["node", "python", "binary"]
    files = {
        "specs/environments.yaml": [
            *(environment(language) for language in languages),
            *(environment(language, f"{language}-v1", version=1) for language in languages),
            *(environment(language, f"{language}-built", builder=True) for language in ["node", "python"]),
        ],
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
    ],
)
def test_it_loads(server, name, answer):
    assert server.http.text(f"/{name}") == answer
