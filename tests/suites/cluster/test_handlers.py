"""Handlers' background work in pods. The forms themselves are tested under `dev`."""

from harness import consistently, eventually
from harness.manifests import environment, executor, function, route

# It works until the file /tmp/go exists.
WORKER = """
const {existsSync} = require("fs");
const work = async () => { while (!existsSync("/tmp/go")) await new Promise((done) => setTimeout(done, 100)); };
module.exports = {fetch(request, env, {params, waitUntil}) {
  if (request.method === "POST") waitUntil(work());
  return Response.json({pod: require("os").hostname(), url: request.url, params});
}};
"""
ASGI = """
async def main(scope, receive, send):
    assert scope["type"] == "http"
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": scope["raw_path"]})
"""


def test_a_replaced_pod_stays_until_its_background_work_is_done(project):
    specs = [
        environment("node", terminationGracePeriod=300),
        environment("python"),
        function("worker", "node", "index"),
        route("worker", "/worker/{User_id}", host=project.host),
        function("asgi", "python", "main.main"),
        route("asgi", host=project.host),
    ]
    project.deploy({"specs/all.yaml": specs, "functions/worker/index.js": WORKER, "functions/asgi/main.py": ASGI})
    assert project.router.text("/asgi") == "/asgi"
    answer = project.router.post("/worker/%C3%A9").json()
    pod = answer.pop("pod")
    assert answer == {"url": f"http://{project.host}/worker/%C3%A9", "params": {"User_id": "é"}}

    def exists():
        return pod in [each["metadata"]["name"] for each in project.kube.items("pods")]

    project.deploy({"functions/worker/index.js": WORKER + "// changed"})
    eventually(lambda: project.router.get("/worker/a").json()["pod"] != pod)
    # A pod with no work goes 5 s after the switch.
    consistently(exists, 12)
    project.kube("exec", pod, "-c", "node", "--", "touch", "/tmp/go")
    eventually(lambda: not exists(), timeout=60)


def test_a_deployments_pod_that_is_stopped_stays_until_its_background_work_is_done(project):
    specs = [
        environment("node", poolsize=0, terminationGracePeriod=300),
        function("worker", "node", "index", **executor("newdeploy", MinScale=1, MaxScale=1)),
        route("worker", host=project.host),
    ]
    project.deploy({"specs/all.yaml": specs, "functions/worker/index.js": WORKER})
    pod = project.router.post("/worker").json()["pod"]
    project.kube("delete", "pod", pod, "--wait=false")
    eventually(lambda: project.router.get("/worker").json()["pod"] != pod)
    consistently(lambda: project.kube.get("pod", pod), 6)
    project.kube("exec", pod, "-c", "node", "--", "touch", "/tmp/go")
    # Well before its grace period ends.
    eventually(lambda: not project.kube.get("pod", pod), timeout=60)
