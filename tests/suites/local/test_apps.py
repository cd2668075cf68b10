"""Apps with no specs under `meitner dev`: each is detected, built with its own tools, and served."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness import eventually, run, write_files

TOOLS = Path(sys.executable).parent
# Installing and building a framework takes minutes on a small machine.
BUILD_TIME = 600

EXPRESS = """
const app = require("express")();
app.get("/hello/:name", (request, response) => response.send(`hello ${request.params.name}`));
app.listen(process.env.PORT, process.env.HOST);
"""
FLASK = """
from flask import Flask

def create_app():
    app = Flask(__name__)
    app.get("/hello/<name>")(lambda name: f"hello {name}")
    return app
"""
GO = """package main

import (
	"fmt"
	"net/http"
	"os"

	"github.com/google/uuid"
)

func main() {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path, " ", uuid.Nil) })
	panic(http.ListenAndServe(os.Getenv("HOST")+":"+os.Getenv("PORT"), nil))
}
"""


def manifest(**fields):
    return json.dumps(fields)


@pytest.fixture
def source(tmp_path):
    return tmp_path / "the app"


@pytest.fixture
def serve(dev, source):
    """Writes the files, and gives `meitner dev` once it serves them."""

    def start(files):
        server = dev(write_files(source, files))
        eventually(lambda: re.search(r"^(Live|Failed): ", server.output, re.M), BUILD_TIME)
        assert "Live: " in server.output, server.output
        return server

    return start


def test_an_express_app_is_installed_and_the_node_that_it_asks_for_is_named(serve, source):
    package = manifest(scripts={"start": "node web.js"}, dependencies={"express": "5"}, engines={"node": ">=20"})
    server = serve({"package.json": "\ufeff" + package, "web.js": EXPRESS, ".nvmrc": "v12\r\n"})
    assert server.http.text("/hello/ada") == "hello ada"
    assert re.findall(r"warning: (.*), and this is v\d+", server.output) == [".nvmrc asks for Node.js v12"]

    write_files(source, {"web.js": EXPRESS.replace("hello $", "welcome $")})
    server.wait_answer("/hello/ada", "welcome ada")


def test_a_module_that_only_exports_fetch_is_built_and_served(serve):
    module = """export default { async fetch(request) {
        const headers = [["set-cookie", "a=1"], ["set-cookie", "b=2"]];
        return new Response(`${request.url} ${await request.text()}`, { status: 201, headers });
    } };"""
    scripts = {"prebuild": "echo 'const built = 1;' >>index.js", "build": "grep built index.js"}
    server = serve({"package.json": manifest(type="module", scripts=scripts), "index.js": module})
    answer = server.http.post("/a?b=c", "order")
    assert (answer.status, answer.text) == (201, f"{server.http.url}/a?b=c order")
    assert answer.headers.get_all("Set-Cookie") == ["a=1", "b=2"]


def test_a_flask_app_gets_a_server_and_its_requirements_may_come_from_powershell(serve):
    server = serve({"requirements.txt": "flask\r\n".encode("utf-16"), "shop/__init__.py": FLASK})
    assert server.http.text("/hello/ada") == "hello ada"


def test_a_python_that_the_app_cannot_run_on_is_named(dev, source):
    project = '[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.99"\ndependencies = ["flask"]\n'
    server = dev(write_files(source, {"pyproject.toml": project, "app.py": FLASK}))
    server.wait_output("error: pyproject.toml asks for Python >=3.99, and this is 3.")


@pytest.mark.long
def test_a_go_module_is_compiled(serve, source):
    write_files(source, {"go.mod": "module shop\ngo 1.22\nrequire github.com/google/uuid v1.6.0\n"})
    write_files(source, {"cmd/server/main.go": GO})
    run("go", "mod", "tidy", cwd=source)
    assert serve({}).http.text("/a") == "/a 00000000-0000-0000-0000-000000000000"


@pytest.mark.long
@pytest.mark.parametrize(
    ("lock", "version"),
    [
        (["npm", "install", "--package-lock-only"], "*"),
        (["npx", "--yes", "pnpm@10", "install", "--lockfile-only"], "workspace:*"),
        (["npx", "--yes", "yarn@1", "install"], "*"),
        (["npx", "--yes", "--package=@yarnpkg/cli-dist@4", "yarn", "install", "--mode=update-lockfile"], "workspace:*"),
    ],
    ids=["npm", "pnpm", "yarn", "berry"],
)
def test_a_member_of_a_workspace_is_built_after_those_that_it_uses(serve, source, lock, version):
    word = {"main": "built.js", "scripts": {"build": "cp word.js built.js"}, "dependencies": {"ms": "2"}}
    api = {"scripts": {"start": "node web.js"}, "dependencies": {"express": "5", "word": version}}
    files = {
        ".gitignore": "node_modules\n.yarn\n",
        "meitner.yaml": "functions: {api: {path: apps/api, routes: ['/*']}}",
        "package.json": manifest(private=True, workspaces=["apps/*", "libs/*"]),
        "libs/word/package.json": manifest(name="word", version="1.0.0", **word),
        "libs/word/word.js": "module.exports = require('ms')(60000);",
        "apps/api/package.json": manifest(name="api", version="1.0.0", **api),
        "apps/api/web.js": EXPRESS.replace("hello $", "${require('word')} $"),
    }
    if "pnpm@10" in lock:
        files["pnpm-workspace.yaml"] = "packages: [apps/*, libs/*]"
    registry = run("npm", "config", "get", "registry").stdout.strip()
    registries = {"YARN_NPM_REGISTRY_SERVER": registry} if "yarn" in lock else {"YARN_REGISTRY": registry}
    run(*lock, cwd=write_files(source, files), env={**registries, "YARN_ENABLE_IMMUTABLE_INSTALLS": "false"})
    assert serve({}).http.text("/hello/ada") == "1m ada"


@pytest.mark.long
def test_typescript_with_no_build_runs_as_an_app_and_as_a_handler(serve):
    hono = """import { Hono } from "hono";
        import { word } from "./word";
        export default new Hono().get("/app", (context) => context.text(word));"""
    handler = 'import { word } from "./src/word"; export const main = (): Response => new Response(word);'
    functions = "{app: {routes: [/app]}, job: {handler: job.main, routes: [/job]}}"
    server = serve(
        {
            "meitner.yaml": f"functions: {functions}",
            "package.json": manifest(dependencies={"hono": "4"}),
            "src/index.ts": hono,
            "src/word.ts": 'export const word: string = "typed";',
            "job.ts": handler,
        }
    )
    assert [server.http.text("/app"), server.http.text("/job")] == ["typed", "typed"]


@pytest.mark.long
def test_a_uv_project_runs_its_dependencies_commands_at_another_path(serve, source):
    files = {
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["fastapi", "uvicorn"]\n',
        "src/shop/main.py": "from fastapi import FastAPI\napp = FastAPI()\napp.get('/')(lambda: 'detected')\n",
    }
    run(TOOLS / "uv", "lock", "--python", sys.executable, cwd=write_files(source, files))
    server = serve({})
    assert server.http.text("/") == '"detected"'

    other = files["src/shop/main.py"].replace("detected", "written")
    write_files(source, {"src/shop/other.py": other, "Procfile": "web: uv run uvicorn shop.other:app --port $PORT"})
    server.wait_answer("/", "written", timeout=BUILD_TIME)


@pytest.mark.long
def test_a_python_handler_gets_its_dependencies_and_what_it_includes(serve):
    server = serve(
        {
            "meitner.yaml": "functions: {job: {path: jobs, include: [lib], handler: job.main, routes: [/job]}}",
            "jobs/requirements.txt": "-e ../words\n",
            "jobs/job.py": "import words\nfrom lib import mark\ndef main(): return words.WORD + mark.MARK\n",
            "words/pyproject.toml": '[project]\nname = "words"\nversion = "1"\n',
            "words/words.py": "WORD = 'installed'\n",
            "lib/mark.py": "MARK = '!'\n",
        }
    )
    assert server.http.text("/job") == "installed!"


@pytest.mark.long
@pytest.mark.parametrize(
    "more_settings", ["", "DEBUG = False\nALLOWED_HOSTS = ['*']\nSTATIC_ROOT = BASE_DIR / 'all'\n"]
)
def test_a_new_django_project_serves_its_static_files(serve, source, more_settings):
    write_files(source, {"requirements.txt": "django==5.2.*\n"})
    start = ["tool", "run", "--python", sys.executable, "--from", "django==5.2.*", "django-admin", "startproject"]
    run(TOOLS / "uv", *start, "shop", source)
    server = serve({"shop/settings.py": (source / "shop/settings.py").read_text() + more_settings})
    assert "Django site admin" in server.http.text("/admin/login/")
    assert server.http.get("/static/admin/css/base.css").headers.get_content_type() == "text/css"
    assert ("ALLOWED_HOSTS is empty" in server.output) == (not more_settings)


@pytest.mark.long
def test_a_vite_site_is_built_and_is_a_single_page_app(serve):
    server = serve(
        {
            "package.json": manifest(scripts={"build": "vite build"}, devDependencies={"vite": "7"}),
            "index.html": '<script type="module" src="/main.js"></script>',
            "main.js": "document.title = 'built';",
        }
    )
    page = server.http.text("/orders/7", headers={"Accept": "text/html"})
    assert "built" in server.http.text(re.search(r'src="(/assets/[^"]+)"', page)[1])
    assert server.http.get("/package.json").status == 404


@pytest.mark.long
def test_a_next_app_is_built_and_served(serve):
    dependencies = {"next": "16", "react": "19", "react-dom": "19"}
    server = serve(
        {
            "package.json": manifest(scripts={"build": "next build", "start": "next start"}, dependencies=dependencies),
            "app/hello/route.js": "export const GET = (request) => new Response(new URL(request.url).search);",
        }
    )
    assert server.http.text("/hello?name=ada") == "?name=ada"
