"""Real Express and FastAPI apps and a static site, deployed by Git, beside nginx and beside starting them by hand."""

import importlib.metadata
import io
import json
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import redirect_stdout, suppress
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.handlers import mounted
from benchmarks.machine import compare_rates, milliseconds, settle
from benchmarks.serving import PROXYING, nginx, start_pod
from harness import Background, Endpoint, Gitea, Project, eventually, free_port, node, unique
from harness.manifests import config_map

EXPRESS = """const app = require("express")();
app.get("/:name", (request, response) => response.json({hello: "world"}));
app.listen(process.env.PORT);
"""
FASTAPI = """from fastapi import FastAPI
app = FastAPI()
@app.get("/{name}")
async def hello(name: str): return {"hello": "world"}
"""
BY_HAND = {
    "express": {"by hand": "node server.js", "by npm": "npm start"},
    "fastapi": {"by hand": "python3 -m uvicorn main:app --port $PORT"},
}
PAGE = "<p>hello</p>\n" * 300
COLD_STARTS = 4


def pack_express(directory):
    """Express with its dependencies, from the Node environment's modules, as the cluster reaches no registry."""
    modules = Path(sys.prefix).parent / "node/node_modules"
    manifest = json.loads((modules / "express/package.json").read_text())
    text = json.dumps({**manifest, "bundleDependencies": list(manifest["dependencies"])}).encode()
    with tarfile.open(directory / "express.tgz", "w:gz") as archive:
        archive.add(modules / "express", "package", filter=lambda it: None if it.name == "package/package.json" else it)
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
        for module in modules.glob("[a-z]*"):
            if module.name not in ("express", "acorn", "hono", "ws"):
                archive.add(module, f"package/node_modules/{module.name}")


def pack_wheels(directory, name):
    """The same for a package among the test tools, and for what it requires."""
    package = importlib.metadata.distribution(name)
    tag = package.read_text("WHEEL").partition("Tag: ")[2].split()[0].replace("py2-", "py3-")
    with zipfile.ZipFile(directory / f"{name.replace('-', '_')}-{package.version}-{tag}.whl", "w") as wheel:
        for file in package.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                wheel.write(file.locate(), file)
    for needed in map(Requirement, package.requires or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            pack_wheels(directory, needed.name)


def deploy(it, scratch, files, functions):
    """The deploy loads only one function of each Environment."""
    project = Project(it.kube, Gitea(), scratch / "work", unique("bench"))
    project.spec.update(interval="10m", deletionPolicy="Delete", verify="Busy")
    project.deploy({**files, "meitner.yaml": json.dumps({"functions": functions})})


def deploy_servers(it, scratch):
    (packages := scratch / "packages").mkdir()
    pack_express(packages)
    for name in ("fastapi", "uvicorn"):
        pack_wheels(packages, name)
    host, port = node.address(), free_port()
    manifest = {
        "scripts": {"start": "node server.js"},
        "dependencies": {"express": f"http://{host}:{port}/express.tgz"},
    }
    sources = f"--no-index\n--trusted-host {host}\n--find-links http://{host}:{port}/\n"
    files = {
        "express/package.json": json.dumps(manifest),
        "express/server.js": EXPRESS,
        "fastapi/requirements.txt": f"{sources}fastapi\nuvicorn\n",
        "fastapi/main.py": FASTAPI,
    }
    names = [(app, f"{app}{number}") for app in BY_HAND for number in range(COLD_STARTS)]
    with redirect_stdout(None), Background(sys.executable, "-m", "http.server", "--bind", host, port, cwd=packages):
        deploy(it, scratch, files, {name: {"path": app, "routes": [f"/{name}"]} for app, name in names})


def start_by_hand(command, directory):
    """The milliseconds from the command to its first answer."""
    port = free_port()
    variables = {"PORT": str(port), "PYTHONPATH": ".meitner/python", "NODE_ENV": "production"}
    # The interpreter itself, which the images have too, and not a version manager's script before it.
    command = command.replace("python3", f"{sys.base_prefix}/bin/python3")
    began = time.perf_counter()
    with redirect_stdout(None), Background("sh", "-c", f"exec {command}", cwd=directory, env=variables) as server:
        while server.process.poll() is None:
            with suppress(ConnectionRefusedError):
                Endpoint(f"http://127.0.0.1:{port}").text("/a")
                return 1000 * (time.perf_counter() - began)
            time.sleep(0.003)
        raise AssertionError(f"`{command}` ended: {server.output}")


def servers(it, record):
    router, urls = it.router, {}
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        deploy_servers(it, scratch)
        it.wait_refill("express0")
        for app, commands in BY_HAND.items():
            for number in range(COLD_STARTS):
                is_cold = not it.kube.items("pods", f"functionName={app}{number}")
                elapsed = milliseconds(lambda path=f"/{app}{number}": router.text(path))
                if is_cold:
                    record(f"cold {app} ms", elapsed)
                it.wait_refill(f"{app}{number}")
            [pod] = eventually(lambda app=app: it.kube.ready_pods(f"functionName={app}0"))
            installed = f"/proc/{node.of_pod(pod, 'fetcher')[0]}/root/userfunc/deployarchive"
            shutil.copytree(installed, scratch / app, symlinks=True)
            proxy = {"image": it.options.nginx_image, **nginx(PROXYING % pod["status"]["podIP"])}
            urls[f"{app} behind nginx"] = f"{it.kube.pod(start_pod(it, f'before-{app}', proxy), 8888).url}/{app}0"
            urls[f"routed {app}"] = f"{router.url}/{app}0"
            settle()
            for way, command in [*commands.items()] * COLD_STARTS:
                record(f"{app} {way} ms", start_by_hand(command, scratch / app))
    compare_rates(urls, it.options.seconds, record)


def static(it, record):
    with tempfile.TemporaryDirectory() as scratch:
        deploy(it, Path(scratch), {"site/page.html": PAGE}, {"site": {"static": "site", "routes": ["/*"]}})
    it.kube.apply(config_map("site", **{"page.html": PAGE}))
    server = nginx("server { listen 8888; root /app/site; }")
    container, volumes = mounted({"image": it.options.nginx_image, **server}, site={"configMap": {"name": "site"}})
    servers = {"nginx's file": it.kube.pod(start_pod(it, "nginx", container, volumes=volumes), 8888)}
    servers["routed file"] = it.router
    eventually(lambda: all(server.get("/page.html").text == PAGE for server in servers.values()))
    compare_rates({name: f"{server.url}/page.html" for name, server in servers.items()}, it.options.seconds, record)
