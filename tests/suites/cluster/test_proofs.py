"""A commit that changes many functions is proven in a few pods. The first eight keep a pod each."""

import pytest

from harness import Background, eventually
from harness.manifests import config_map, environment, function, route

KEPT = 8
NAMES = [f"f{number:02}" for number in range(KEPT + 8)]
FILES = {"node": ("index.js", "index"), "python": ("main.py", "main.main")}
# Each loads only in a fresh process that has its own file of a ConfigMap, and no other function's.
CHECKING = {
    "node": """
const assert = require("assert"), fs = require("fs");
assert(!globalThis.loaded); globalThis.loaded = true;
assert.deepEqual(fs.readdirSync("/configs/NAMESPACE"), ["NAME"]);
module.exports = async () => ({status: 200, body: "NAME"});
""",
    "python": """
import builtins, os
assert not hasattr(builtins, "loaded"); builtins.loaded = True
assert os.listdir("/configs/NAMESPACE") == ["NAME"]
def main(): return "NAME"
""",
}


def commit(project, language, **extra_code):
    file, entry = FILES[language]
    specs, files = [environment(language, poolsize=1)], {}
    for name in NAMES:
        specs += [
            config_map(name, key=name),
            function(name, language, entry, configmaps=[{"name": name}]),
            route(name, host=project.host),
        ]
        code = CHECKING[language].replace("NAMESPACE", project.namespace).replace("NAME", name)
        files[f"functions/{name}/{file}"] = extra_code.get(name, "") + code
    return {"specs/all.yaml": specs, **files}


@pytest.mark.parametrize("language", ["node", pytest.param("python", marks=pytest.mark.long)])
def test_eight_functions_share_one_pod_which_is_then_deleted(project, language):
    watch = ["kubectl", "get", "pods", "--namespace", project.namespace, "--watch", "--output=name"]
    with Background(*watch) as pods:
        project.deploy(commit(project, language))
        # Beside the kept ones, only the pool's pod is left. Up to two more were made for the pool and not needed.
        eventually(lambda: len(project.kube.items("pods")) == KEPT + 1)
        assert len(set(pods.output.split())) <= KEPT + 4, pods.output
    assert project.router.text(f"/{NAMES[-1]}") == NAMES[-1]


@pytest.mark.long
def test_functions_with_variables_share_a_pod_and_each_sees_only_its_own(project):
    specs, files = [environment("node")], {}
    for name in NAMES:
        specs.append(function(name, "node", "index", env=[{"name": f"OF_{name}", "value": "1"}]))
        files[f"functions/{name}/index.js"] = f"""
require("assert").deepEqual(Object.keys(process.env).filter((name) => name.startsWith("OF_")), ["OF_{name}"]);
module.exports = async () => ({{status: 200}});
"""
    watch = ["kubectl", "get", "pods", "--namespace", project.namespace, "--watch", "--output=name"]
    with Background(*watch) as pods:
        project.deploy({"specs/all.yaml": specs, **files})
        # A pod for each function, and the pool's, would be one more.
        assert len(set(pods.output.split())) <= len(NAMES), pods.output


@pytest.mark.long
@pytest.mark.parametrize(
    ("leaves", "needs", "cause"),
    [
        ("", 'require("left-pad");', "Cannot find module 'left-pad'"),
        ('require("fs").writeFileSync("/tmp/left", "");', 'require("fs").readFileSync("/tmp/left");', "ENOENT"),
    ],
)
def test_a_function_that_does_not_load_alone_fails_its_release_in_the_runtimes_words(project, leaves, needs, cause):
    message = project.failure(project.push(commit(project, "node", f09=leaves, f10=needs)))
    assert "Function f10 does not load" in message and cause in message
