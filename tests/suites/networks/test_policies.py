"""With NetworkPolicies enforced. It needs `tests/cluster up --policies`."""

import pytest

from harness import PLATFORM, GitRepo, Kubectl, eventually, node
from harness.manifests import built_function, shell_function

# Prints the name of each target, given as NAME=HOST:PORT, that takes a connection.
PROBE = """for target in {}; do
  address=${{target#*=}}
  if nc -w 2 "${{address%:*}}" "${{address##*:}}" -e true; then printf '%s ' "${{target%%=*}}"; fi
done"""


@pytest.fixture
def targets(project, platform):
    """Deploys production, and returns what untrusted code might try to reach."""
    assert node.processes("kube-router"), "this test needs `tests/cluster up --policies`"
    project.spec["previews"] = {"enabled": True}
    project.deploy(
        {
            **shell_function("kept", "echo production", project.host, idletimeout=900),
            **shell_function("probe", PROBE.format("$(cat)"), project.host),
            **built_function("built", "echo echo >run.sh", project.host),
        }
    )
    production = project.kube.get("pod", eventually(lambda: project.kube.pods_of("kept"))[0])
    addresses = {name: f"{name}.{PLATFORM}:80" for name in ("router", "storagesvc", "executor", "reconciler")}
    addresses |= {"production": f"{production['status']['podIP']}:8888", "gitea": f"{node.address()}:3000"}
    return " ".join(f"{name}={address}" for name, address in {**addresses, "api": "kubernetes.default:443"}.items())


def open_pull(project, gitea, head):
    path = f"/repos/{project.remote.owner}/{project.remote.name}/pulls"
    eventually(lambda: gitea.api("POST", path, {"head": head, "base": "main", "title": head}))


def test_a_previews_pod_reaches_only_the_routers_and_storagesvc(project, gitea, targets):
    everything_else = ["router", "storagesvc", "reconciler", "production", "gitea", "api"]
    assert project.router.post("/probe", targets).text.split() == everything_else

    commit = project.push_branch("idea", {"functions/kept/run.sh": "echo idea"})
    open_pull(project, gitea, "idea")
    preview = project.preview("pr-1", commit)
    assert preview.text("/kept") == "idea"
    assert preview.post("/probe", targets).text.split() == ["router", "storagesvc"]

    sandbox = Kubectl(f"{project.namespace}-app-preview")
    pod = sandbox.get("pod", eventually(lambda: sandbox.pods_of("kept"))[0])
    target = f"preview={pod['status']['podIP']}:8888"
    assert [it.post("/probe", target).text for it in (project.router, preview)] == ["", ""]


def test_a_forks_build_reaches_only_storagesvc(project, gitea, targets, tmp_path):
    # The answer of the function is what its build could reach.
    probing = built_function("built", f'echo "echo $({PROBE.format(targets)})" >run.sh', project.host)
    owner = f"{project.namespace}-fork"
    gitea.api("POST", "/orgs", {"username": owner})
    gitea.api("POST", f"/repos/{project.remote.owner}/{project.remote.name}/forks", {"organization": owner})
    fork = GitRepo(tmp_path / "fork", project.remote.push_url.replace(f"/{project.remote.owner}/", f"/{owner}/"))
    fork.git("pull", "-q", "origin", "main")
    commit = fork.push(probing)
    project.connect(previews={"enabled": True, "forks": True})
    open_pull(project, gitea, f"{owner}:main")
    eventually(lambda: project.kube("annotate", "preview", "app-pr-1", f"meitner.dev/approve={commit}"))
    assert project.preview("pr-1", commit).text("/built") == "storagesvc"

    project.deploy(probing)
    assert "production" in project.router.text("/built").split()
