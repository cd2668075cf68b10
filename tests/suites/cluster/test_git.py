"""What a Repository can fetch, from a real Gitea."""

import socket
from urllib.parse import urlsplit

from harness import GitRepo, eventually, run, unique
from harness.manifests import environment, function, route, shell_function
from harness.tls import TlsProxy

# For the tests that only ask whether a commit arrives. It goes live with no pod.
NO_FUNCTION = {"specs/env.yaml": environment(poolsize=0)}


def ssh_key(directory):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path := directory / unique("key"))
    return path, path.with_suffix(".pub").read_text()


def test_branches_tags_ranges_commits_and_force_pushes(project):
    commits = [project.repo.push(shell_function("a", "echo 0", project.host))]
    for number, tag in enumerate(["v1.9.0", "v1.10.0", "v2.0.0"], 1):
        commits.append(project.repo.push({"functions/a/run.sh": f"echo {number}"}))
        project.repo.git("tag", "-a", "-m", tag, tag)
    project.repo.git("push", "origin", "--tags", f"{commits[1]}:refs/heads/stable")
    for ref, number in [
        ({"semver": "<2"}, 2),
        ({"branch": "stable"}, 1),
        ({"commit": commits[0]}, 0),
        ({"tag": "v2.0.0"}, 3),
    ]:
        project.connect(ref=ref)
        project.wait_live(commits[number])
        assert project.router.text("/a") == str(number)
    project.connect(ref={"branch": "stabel"})
    assert "stable" in project.wait_reason("GitNotFound")

    del project.spec["ref"]
    project.connect()
    project.repo.git("reset", "--hard", commits[0])
    project.deploy({"functions/a/run.sh": "echo rewritten"})
    assert project.router.text("/a") == "rewritten"


def test_ssh_verifies_the_host_key(project, gitea, tmp_path):
    remote, host = project.remote, urlsplit(gitea.url).hostname
    (key, public), (_, impostor) = ssh_key(tmp_path), ssh_key(tmp_path)
    gitea.api("POST", f"/repos/{remote.owner}/{remote.name}/keys", {"title": "deploy", "key": public})
    project.kube.secret("ssh", identity=key.read_text(), known_hosts=f"[{host}]:2222 {impostor}")
    project.spec.update(url=f"ssh://git@{host}:2222/{remote.owner}/{remote.name}.git", secretRef={"name": "ssh"})
    commit = project.push(NO_FUNCTION)
    project.wait_reason("UntrustedServer")
    project.kube.secret("ssh", identity=key.read_text(), known_hosts=run("ssh-keyscan", "-p", 2222, host).stdout)
    project.wait_live(commit)


def test_https_with_a_token_and_a_private_authority(project, gitea, tmp_path):
    with TlsProxy(gitea.url, tmp_path) as proxy:
        project.kube.secret("https", token=project.remote.token)
        project.spec.update(url=project.remote.url.replace(gitea.url, proxy.url), secretRef={"name": "https"})
        commit = project.push(NO_FUNCTION)
        project.wait_reason("UntrustedServer")
        project.kube.secret("https", token="not-the-token", **{"ca.crt": proxy.authority.read_text()})
        assert "not-the-token" not in project.wait_reason("AuthenticationFailed")
        project.kube.secret("https", token=project.remote.token, **{"ca.crt": proxy.authority.read_text()})
        project.wait_live(commit)


def test_only_commits_signed_by_a_listed_key_deploy(project, gitea, tmp_path):
    (key, public), (stranger, _) = ssh_key(tmp_path), ssh_key(tmp_path)
    project.kube.secret("signers", allowed=public)
    project.spec["signersRef"] = {"name": "signers"}
    for setting in [("gpg.format", "ssh"), ("commit.gpgsign", "true"), ("user.signingkey", key)]:
        project.repo.git("config", *setting)
    project.deploy(shell_function("a", "echo signed", project.host))
    for setting in [("user.signingkey", stranger), ("commit.gpgsign", "false")]:
        project.repo.git("config", *setting)
        commit = project.push({"functions/a/run.sh": "echo other"})
        eventually(lambda commit=commit: commit in project.wait_reason("SignatureRefused"))
    assert project.router.text("/a") == "signed"
    statuses = f"/repos/{project.remote.owner}/{project.remote.name}/statuses/{commit}"
    [status] = eventually(lambda: gitea.api("GET", statuses))
    assert status["status"] == "failure"
    assert status["description"] == "this commit is not signed"


def test_a_signed_webhook_deploys_and_an_unsigned_one_is_refused(project, platform):
    project.spec["interval"] = "24h"
    project.deploy(NO_FUNCTION)
    project.deploy({"specs/more.yaml": environment(name="more", poolsize=0)})
    assert project.repository()["status"]["lastWebhook"]
    hooks, path = platform.service("reconciler"), f"/hooks/{project.namespace}/app"
    assert hooks.post(path, "{}", headers={"X-Gitea-Event": "push"}).status == 401
    assert hooks.post(path, "{}", headers={"X-Gitea-Event": "push", "X-Gitea-Signature": "00"}).status == 401
    assert hooks.post(path, "", headers={"Content-Length": str(1 << 30)}).status == 413
    assert hooks.post(f"{path}s", "{}").status == 404


def test_polling_needs_no_webhook_and_a_silent_server_delays_nobody(project, gitea):
    with socket.create_server((urlsplit(gitea.url).hostname, 0)) as silent:
        url = "http://{}:{}/slow.git".format(*silent.getsockname())
        head = {"apiVersion": "meitner.dev/v1", "kind": "Repository"}
        project.kube.apply(*({**head, "metadata": {"name": f"slow-{n}"}, "spec": {"url": url}} for n in range(8)))
        del project.spec["forge"]
        project.spec["interval"] = "1s"
        project.deploy(NO_FUNCTION)
        project.deploy({"specs/more.yaml": environment(name="more", poolsize=0)})
    project.connect(url="file:///cache")
    project.wait_reason("ForbiddenAddress")


def test_submodules_and_other_repositories_are_pinned_and_lfs_pointers_refused(project, gitea, tmp_path):
    remote = gitea.create_repo(unique("library"))
    library = GitRepo(tmp_path / "library", remote.push_url)
    pinned = library.push({"run.sh": "echo one"})
    project.repo.git("submodule", "add", "-q", remote.url, "functions/inner")
    package = {"type": "git", "url": remote.url, "ref": "main", "subpath": "/", "functionName": "run.sh"}
    routes = [route(name, host=project.host) for name in ["inner", "outer"]]
    commit = project.deploy(
        {"specs/a.yaml": [environment(), function("inner"), function("outer", package=package), *routes]}
    )
    assert project.release(commit)["spec"]["sources"] == [{"url": remote.url, "ref": "main", "commit": pinned}]

    library.push({"run.sh": "echo two"})
    project.kube("delete", "packages", "--all")
    eventually(lambda: project.kube.items("packages"))
    assert [project.router.text(path) for path in ["/inner", "/outer"]] == ["one", "one"]
    project.sync()
    eventually(lambda: project.router.text("/outer") == "two")

    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    files = {"specs/b.yaml": function("b"), "functions/b/run.sh": ":", "functions/b/model.bin": pointer}
    assert "functions/b/model.bin" in project.failure(project.push(files))
