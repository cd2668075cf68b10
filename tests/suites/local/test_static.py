"""Static sites, through `meitner dev`. Paths and headers are tested one by one in the host's own crate."""

import gzip
import json
import os
import re

import pytest

from harness import Executable, Load, meitner, write_files
from harness.manifests import environment
from harness.sites import site

BROWSER = {"Accept": "text/html,*/*;q=0.8"}
IMMUTABLE = "public, max-age=31536000, immutable"


def test_sites_are_served_with_nothing_installed(dev, tmp_path):
    script, film = "let a = 1;\n" * 1000, os.urandom(3 << 20)
    files = {
        **site("app", "public", static={"fallback": "index.html"}),
        "sites/app/secret.txt": "secret",
        "sites/app/public/index.html": "app",
        "sites/app/public/assets/index-BxK3a_9Z.js": script,
        "sites/app/public/été 1.mp4": film,
        **site("docs", prefix="/docs"),
        "sites/docs/index.html": "docs",
        "sites/docs/guide/index.html": "guide",
        "sites/docs/404.html": "lost",
    }
    running = dev(write_files(tmp_path / "source", files), env={"PATH": "/nonexistent"})
    running.wait_output("Live: ")
    http = running.http

    assert [http.text(path) for path in ["/", "/cart/7", "/docs/", "/docs/guide/"]] == ["app", "app", "docs", "guide"]
    assert [http.get(path).headers["Location"] for path in ["/docs", "/docs/guide?a"]] == ["/docs/", "/docs/guide/?a"]
    lost = http.get("/docs/nothing", headers=BROWSER)
    assert (lost.status, lost.text) == (404, "lost")
    assert [http.get(path).status for path in ["/missing.js", "/secret.txt"]] == [404, 404]
    assert "secret" not in http.get("/%2e%2e/secret.txt").text
    assert [http.post(path, "{}").status for path in ["/", "/v2/specialize"]] == [405, 405]
    assert http.text("/", headers={"X-Meitner-Function": "docs", "Connection": "x-meitner-function"}) == "app"
    assert http.get("/x/index.html", headers={"X-Meitner-Prefix": "/x"}).status == 404

    path, packing = "/assets/index-BxK3a_9Z.js", {"Accept-Encoding": "gzip"}
    packed = http.get(path, headers=packing)
    assert gzip.decompress(packed.body).decode() == script and packed.headers["Cache-Control"] == IMMUTABLE
    assert "Accept-Encoding" in packed.headers.get_all("Vary")
    assert http.get(path, headers={**packing, "If-None-Match": packed.headers["ETag"]}).status == 304
    assert http.request("HEAD", path, headers=packing).headers["Content-Length"] == str(len(packed.body))

    path = "/%C3%A9t%C3%A9%201.mp4"
    assert http.get(path).body == film
    assert http.get(path, headers={"Range": "bytes=1000000-"}).body == film[1000000:]
    head = http.request("HEAD", path).headers
    assert (head["Content-Length"], head["Content-Type"]) == (str(len(film)), "video/mp4")


def test_a_built_site_changes_with_no_request_lost_and_a_missing_directory_fails(dev, tmp_path):
    def build(directory, text):
        script = f"#!/bin/sh\nmkdir {directory}\necho {text} > {directory}/index.html\necho same > {directory}/a.txt"
        return {"sites/web/build.sh": Executable(script)}

    specs = {
        **site("web", "dist", environment={"name": "tools"}),
        "specs/tools.yaml": environment("binary", "tools", True),
    }
    source = write_files(tmp_path / "source", {**specs, **build("dist", "one")})
    running = dev(source)
    running.wait_answer("/", "one")
    etags = {path: running.http.get(path).headers["ETag"] for path in ["/", "/a.txt"]}
    with Load(lambda: running.http.get("/")) as load:
        write_files(source, build("out", "misplaced"))
        running.wait_output("the package has no directory dist; it has out/, build.sh")
        write_files(source, build("dist", "two"))
        running.wait_answer("/", "two")
    assert load.failures == [] and load.texts() <= {"one", "two"}
    assert [running.http.get(path, headers={"If-None-Match": etag}).status for path, etag in etags.items()] == [
        200,
        304,
    ]


def test_a_site_at_the_root_keeps_the_repositorys_own_files(dev, tmp_path):
    private = {".env": "A=1", ".github/a.txt": "a"}
    public = {"index.html": "home", ".well-known/security.txt": "write to us"}
    for name, specs in [
        ("described", {"meitner.yaml": 'functions: {web: {static: ., routes: ["/*"]}}'}),
        ("specified", site("web", package={"subpath": "/"})),
    ]:
        running = dev(write_files(tmp_path / name, {**private, **public, **specs}), state=tmp_path / f"{name}-state")
        running.wait_answer("/", "home")
        assert {running.http.get(f"/{path}").status for path in [*private, *specs]} == {404}
        assert running.http.text("/.well-known/security.txt") == "write to us"


def test_check_names_what_a_site_cannot_have(tmp_path):
    deployed = {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}
    specs = {**site("a", "../b", prefix="/a"), **site("b", InvokeStrategy=deployed, prefix="/b")}
    specs |= site("c", env=[{"name": "MODE", "value": "1"}], prefix="/c")
    write_files(tmp_path, {**specs, **{f"sites/{name}/index.html": "" for name in "abc"}})
    done = meitner("check", tmp_path, check=False)
    for words in ['"../b" leaves the site', "cannot also be a newdeploy", "env has no effect on this static site"]:
        assert words in done.stdout + done.stderr


@pytest.mark.long
def test_a_vite_app_is_detected_built_and_cached(dev, tmp_path):
    files = {
        "package.json": json.dumps(
            {"type": "module", "scripts": {"build": "vite build"}, "devDependencies": {"vite": "6.3.5"}}
        ),
        "index.html": '<!doctype html><div id="app"></div><script type="module" src="/src/main.js"></script>',
        "src/main.js": 'import "./style.css"; document.querySelector("#app").textContent = location.pathname;',
        "src/style.css": "body { color: teal }",
        "public/robots.txt": "User-agent: *",
    }
    running = dev(write_files(tmp_path / "source", files))
    page = running.wait_answer("/", "/assets/", timeout=240)
    assert running.http.text("/cart/7", headers=BROWSER) == page
    assets = [running.http.get(path).headers for path in re.findall(r'"(/assets/[^"]+)"', page)]
    assert [asset.get_content_type() for asset in assets] == ["text/javascript", "text/css"]
    assert {asset["Cache-Control"] for asset in assets} == {IMMUTABLE}
    assert running.http.get("/robots.txt").headers["Cache-Control"] == "no-cache"
    assert {running.http.get(path).status for path in ["/assets/gone.js", "/package.json", "/src/main.js"]} == {404}
