"""Dependencies are a Package of their own, which changes of code and previews share."""

from harness import eventually, npm


def installations(project):
    packages = project.kube.items("packages")
    return [it["metadata"]["uid"] for it in packages if it["spec"].get("buildcmd") == "sh .meitner/install"]


def test_code_previews_and_rollbacks_share_one_installation(project):
    project.spec["previews"] = {"enabled": True, "branches": "idea"}
    routes = [{"path": "/*", "host": project.host}]
    deployed = {"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "newdeploy"}}}
    functions = {
        "app": {"run": "node server.js", "routes": routes},
        "built": {
            "build": "node -p \"require('dep0')\" > built.txt",
            "run": "test -s built.txt && exec node server.js",
            "routes": [{"path": "/built", "host": project.host}],
            "spec": deployed,
        },
    }
    first = {**npm.dependencies(2), **npm.server("'one ' + require('dep1')"), "meitner.yaml": {"functions": functions}}
    project.deploy(first)
    assert [project.router.text(path) for path in ("/", "/built")] == ["one 1.0.0"] * 2
    first_installations = installations(project)

    second = project.deploy(npm.server("'two ' + require('dep1')"))
    assert project.router.text("/") == "two 1.0.0"
    status = project.release(second)["status"]
    assert (status["reusedBuilds"], status["newBuilds"]) == (["app"], ["built"])

    commit = project.push_branch("idea", npm.server("'idea ' + require('dep1')"))
    assert project.preview("br-idea", commit).text("/") == "idea 1.0.0"
    assert installations(project) == first_installations != []

    project.meitner("rollback")
    assert project.router.text("/") == "one 1.0.0"


def test_a_waiting_pod_unpacks_the_dependencies_before_its_cold_start(project):
    app = {"run": "node server.js", "routes": [{"path": "/*", "host": project.host}], "spec": {"idletimeout": 1}}
    # A file keeps its inode when it is moved.
    server = npm.server("String(require('fs').statSync('node_modules/dep0/index.js').ino)")
    # Fewer would be small enough to come with the claim.
    project.deploy({**npm.dependencies(20), **server, "meitner.yaml": {"functions": {"app": app}}})

    def only_pod():
        pods = project.kube.items("pods", "executorType=poolmgr")
        assert [pod["metadata"]["labels"]["managed"] for pod in pods] == ["true"]
        return pods[0]["metadata"]["name"]

    eventually(only_pod)
    project.router.text("/")
    stat = "stat -c %i /userfunc/.partial-*/node_modules/dep0/index.js"
    inode = eventually(lambda: project.kube("exec", only_pod(), "--", "sh", "-c", stat))
    assert project.router.text("/") == inode.strip()
