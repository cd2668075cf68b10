"""Fission's unmodified environment images, on Meitner."""

import pytest

from harness import eventually, run, write_files
from harness.manifests import executor, fission, function, route

JAVA = """
import org.springframework.http.*;
public class Hello implements io.fission.Function {
    public ResponseEntity<?> call(RequestEntity request, io.fission.Context context) {
        return ResponseEntity.ok("hello " + request.getHeaders().getFirst("X-Fission-Params-Name"));
    }
}
"""
JAVA_BUILD = """
set -e
jar xf /app.jar BOOT-INF/lib
javac -cp 'BOOT-INF/lib/*' Hello.java
jar cf $DEPLOY_PKG Hello.class
"""
GO = """
package main
import "net/http"
func Handler(w http.ResponseWriter, r *http.Request) {
    w.Write([]byte("hello " + r.Header.Get("X-Fission-Params-Name")))
}
"""
NODE = "module.exports = async ({request}) => ({status: 200, body: `hello ${request.get('X-Fission-Params-Name')}`});"
PYTHON = "from flask import request\ndef main(): return 'hello ' + request.headers['X-Fission-Params-Name']"
SHELL = r"echo hello $(tr '\0' '\n' </proc/$$/environ | sed -n 's/^HTTP_X.FISSION.PARAMS.NAME=//p')"
RUBY = """def handler(context) = "hello #{context.request.headers['X-Fission-Params-Name']}" """
PHP = """<?php function handler($context) {
    $context['response']->getBody()->write('hello ' . $context['request']->getHeaderLine('X-Fission-Params-Name'));
}"""

# The entry point, and the files.
FUNCTIONS = {
    "node": ("hello", {"hello.js": NODE}),
    "python": ("hello.main", {"hello.py": PYTHON}),
    "binary": ("hello.sh", {"hello.sh": SHELL}),
    "ruby": ("handler", {"hello.rb": RUBY}),
    "php": ("hello.php::handler", {"hello.php": PHP}),
    "go": ("Handler", {}),
    "jvm": ("Hello", {"Hello.java": JAVA, "build.sh": JAVA_BUILD}),
}


@pytest.mark.parametrize("kind", ["poolmgr", "newdeploy"])
def test_a_pushed_function_answers(project, tmp_path, language, image, kind):
    entry, files = FUNCTIONS[language]
    settings = {"version": 3, "poolsize": int(kind == "poolmgr"), "runtime": {"image": image}}
    if language == "jvm":
        settings |= {"keeparchive": True, "builder": {"image": image, "command": "sh build.sh"}}
    if language == "go":
        # A plugin loads only into a server that the same Go has built.
        write_files(tmp_path / "go", {"hello.go": GO, "go.mod": "module hello"})
        run("go", "build", "-buildmode=plugin", "-o", "hello.so", ".", cwd=tmp_path / "go")
        files = {"hello.so": (tmp_path / "go/hello.so").read_bytes()}
    specs = [
        fission("Environment", "theirs", **settings),
        function("a", "theirs", entry, **executor(kind, MaxScale=1)),
        route("a", "/hello/{name}", host=project.host),
    ]
    project.deploy({"specs/a.yaml": specs, **{f"functions/a/{name}": content for name, content in files.items()}})
    assert [project.router.text(f"/hello/{name}") for name in ["Ada", "Lise"]] == ["hello Ada", "hello Lise"]
    eventually(lambda: project.kube.get("function", "a")["status"]["activePods"] == 1)
