"""`meitner migrate`, against an installed Fission that serves two namespaces. It installs Meitner beside it."""

import os
import re

from harness import PLATFORM, ROOT, Endpoint, Kubectl, Load, Project, eventually, meitner, run, write_files
from harness.installation import CHART
from harness.manifests import image

SCRIPT = "module.exports = async () => ({{status: 200, body: '{0}'}});\n// {1}\n"


def test_namespaces_are_handed_over_under_load_adopted_and_handed_back(request, gitea, tmp_path):
    program, home = request.config.getoption("--fission-cli"), Kubectl(request.config.getoption("--fission-namespace"))
    variables = home.get("deployment", "executor")["spec"]["template"]["spec"]["containers"][0]["env"]
    first, second = next(it["value"] for it in variables if it["name"] == "FISSION_RESOURCE_NAMESPACES").split(",")
    router = home.service("router")

    def fission(namespace, words):
        env = {"FISSION_NAMESPACE": home.namespace, "FISSION_DEFAULT_NAMESPACE": namespace}
        return run(program, *words.split(), cwd=tmp_path / namespace, env=env).stdout

    for namespace in (first, second):
        # Large enough to go to the store.
        write_files(tmp_path / namespace, {"index.js": SCRIPT.format(namespace, os.urandom(200_000).hex())})
        fission(namespace, "spec init")
        fission(
            namespace,
            f"env create --spec --name node --image {image('env-node')} --version 3 --poolsize 2 --graceperiod 1",
        )
        fission(namespace, "fn create --spec --name hello --env node --code index.js --requestsperpod 10")
        fission(namespace, f"route create --spec --name hello --function hello --url /{namespace} --method GET")
        fission(namespace, "spec apply")
        eventually(lambda namespace=namespace: router.text(f"/{namespace}") == namespace)

    def migrate(namespace, *arguments):
        done = meitner("migrate", "-n", namespace, *arguments, check=False, timeout=900)
        print(done.stdout, done.stderr)
        return done

    queue = {
        "messageQueueType": "gcp-pubsub",
        "mqtkind": "keda",
        "topic": "a",
        "functionref": {"type": "name", "name": "hello"},
    }
    Kubectl(first).apply(
        {"apiVersion": "fission.io/v1", "kind": "MessageQueueTrigger", "metadata": {"name": "pubsub"}, "spec": queue}
    )
    assert re.search(
        r"Gaps:\n  MessageQueueTrigger pubsub: .*gcp-pubsub", (blocked := migrate(first, "--execute")).stdout
    )
    assert blocked.returncode == 3
    Kubectl(first)("delete", "messagequeuetrigger", "pubsub")
    assert "copy 1 archive" in migrate(first).stdout

    install = [
        "helm",
        "install",
        "meitner",
        CHART,
        "-n",
        PLATFORM,
        "--create-namespace",
        "--wait",
        f"--values={ROOT}/tests/lib/values.yaml",
    ]
    install += ["--take-ownership", "--force-conflicts"]
    assert f"still serves {first}, {second}" in run(*install, check=False).stderr
    run(*install, f"--set=namespaces={{{PLATFORM}}}")

    def is_meitners(namespace):
        return bool(Kubectl(namespace).ready_pods("meitner.dev/managed-by=executor,functionName=hello"))

    with Load(lambda: router.get(f"/{first}"), 1) as moving, Load(lambda: router.get(f"/{second}"), 1) as staying:
        assert migrate(first, "--execute").returncode == 0
        moving.wait_more()
    print(
        f"failed: {moving.failures} of {len(moving.responses)}; staying: {staying.failures} of {len(staying.responses)}"
    )
    assert moving.failures == []
    assert is_meitners(first) and not is_meitners(second)
    assert router.text(f"/{second}") == second
    eventually(lambda: not Kubectl(first).items("pods,deployments", "!meitner.dev/managed-by"))
    assert not Kubectl(first).get("function", "hello")["metadata"].get("finalizers")

    with Load(lambda: router.get(f"/{first}"), 1) as load:
        assert migrate(second, "--execute").returncode == 0
        project = Project(Kubectl(first), gitea, tmp_path / first)
        commit = project.deploy()
        assert router.get(f"/{first}").headers["X-Meitner-Commit"] == commit
    assert load.failures == []
    assert home.get("deployment", "executor")["spec"]["replicas"] == 0
    assert "Repository app exists" in migrate(first, "--back").stdout

    assert migrate(second, "--back", "--execute").returncode == 0
    eventually(lambda: router.text(f"/{second}") == second)
    eventually(lambda: not is_meitners(second))
    assert migrate(second, "--execute").returncode == 0

    run("helm", "uninstall", "fission", "-n", home.namespace)
    by_name = Endpoint(f"http://router.{home.namespace}.svc.cluster.local")
    eventually(lambda: by_name.text(f"/{second}") == second)
