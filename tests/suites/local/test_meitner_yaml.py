"""`meitner.yaml` and `meitner init`, under `meitner dev`."""

import json
import shutil

import pytest

from harness import EXAMPLES, meitner, read_files, write_files
from harness.process import ROOT

SERVER = "require('http').createServer((q, a) => a.end(`{} ${{q.url}} ${{process.pid}}`)).listen(process.env.PORT)"


@pytest.mark.parametrize("template", ["node", "python", pytest.param("go", marks=pytest.mark.long)])
def test_each_template_serves_hello(template, tmp_path, dev):
    meitner("init", tmp_path / "new", "--template", template)
    meitner("check", "--strict", tmp_path / "new")
    dev(tmp_path / "new").wait_answer("/hello", "Hello, world!", timeout=120)


def test_init_takes_an_image_for_the_shell_template(tmp_path):
    meitner("init", tmp_path, "--image", "registry.example.com/binary-env:1")
    assert "image: registry.example.com/binary-env:1" in meitner("render", tmp_path).stdout
    assert "meitner.local" not in meitner("render", tmp_path).stdout


def test_init_writes_down_what_check_detects(tmp_path):
    write_files(tmp_path, {"package.json": '{"scripts": {"start": "node web.js"}}', "web.js": SERVER.format("web")})
    detected = meitner("check", tmp_path).stdout
    assert detected.startswith("app: a server on node") and "package.json" in detected
    before = set(read_files(tmp_path))
    meitner("init", tmp_path)
    assert {name for name in read_files(tmp_path) if not name.startswith(".git/")} == before | {"meitner.yaml"}
    assert meitner("check", tmp_path).stdout.splitlines()[0] == detected.splitlines()[0]
    assert "exists already" in meitner("init", tmp_path, check=False).stderr


def test_check_says_what_to_write_when_it_cannot_tell(tmp_path):
    done = meitner("check", write_files(tmp_path, {"notes.txt": "soon"}), check=False)
    assert done.returncode == 1
    assert "meitner.yaml" in done.stdout.split("help:")[1]


def test_an_edit_restarts_only_the_functions_that_use_the_file(tmp_path, dev):
    description = """
functions:
  web: {run: node server.js, routes: ["/*"]}
  api: {path: api, run: node server.js, include: [lib], routes: ["/api/*"]}
"""
    files = {"server.js": SERVER.format("web"), "api/server.js": SERVER.format("${require('../lib')}")}
    root = write_files(tmp_path / "app", {**files, "lib/index.js": "module.exports = 1", "meitner.yaml": description})
    server = dev(root)
    web = server.wait_answer("/a?b", "web /a?b")
    server.wait_answer("/api/a", "1 /api/a")
    server.wait_output("  ANY  ")

    edited = description.replace('"/api/*"', '"/api/*", /v2/*')
    write_files(root, {"api/server.js": SERVER.format("new ${require('../lib')}"), "meitner.yaml": edited})
    server.wait_answer("/v2/a", "new 1 /v2/a")
    assert server.http.text("/a?b") == web
    write_files(root, {"lib/index.js": "module.exports = 2"})
    server.wait_answer("/api", "new 2 /api")


def test_the_examples_first_routes_need_neither_node_nor_python(tmp_path, dev):
    (tmp_path / "bin").mkdir()
    for program in ["sh", "cp", "mkdir", "chmod", "tr", "sort", "wc"]:
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    server = dev(EXAMPLES, env={"PATH": str(tmp_path / "bin")})
    server.wait_answer("/hello", "Hello, world!")
    server.wait_answer("/", "The tea shop")
    server.wait_output("Cannot run api")


def test_the_printed_schema_is_the_one_in_the_docs():
    assert json.loads(meitner("schema").stdout) == json.loads((ROOT / "docs/meitner.schema.json").read_text())
