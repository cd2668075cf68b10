"""Secrets in Git against the real sops, `meitner secret`, and `.env` under `meitner dev`."""

import base64

import pytest
import yaml

from harness import Endpoint, eventually, meitner, write_files
from harness.manifests import function, route, shell_function
from harness.sops import AgeKey

STRIPE = [{"secretRef": {"name": "stripe"}}]
AWKWARD = {"no": "0123", "EMPTY": "", "PEM": "-----BEGIN A-----\n  ä: #b\n-----END A-----\n", "A.b-c": "x=y $z"}


@pytest.fixture
def key(tmp_path):
    return AgeKey(tmp_path / "key.txt")


def pay(**spec):
    return shell_function("pay", 'echo "token=$TOKEN"', envFrom=STRIPE, **spec)


def test_sops_reads_what_meitner_writes_and_each_edits_the_others_file(key, tmp_path):
    source = write_files(tmp_path / "source", pay())
    path = source / "secrets/stripe.sops.yaml"

    def secret(*arguments, **options):
        return meitner("secret", *arguments, cwd=source, env=key.env, **options).stdout

    def values():
        return yaml.safe_load(key.sops("decrypt", path))["stringData"]

    secret("set", "stripe", *(f"{name}={value}" for name, value in AWKWARD.items()))
    secret("set", "stripe", "TOKEN", input="sk_live_1\n")
    assert values() == {**AWKWARD, "TOKEN": "sk_live_1"}

    key.sops("set", path, '["stringData"]["PORT"]', "5432")
    secret("rm", "stripe", *AWKWARD)
    assert values() == {"TOKEN": "sk_live_1", "PORT": 5432}
    assert meitner("secret", "list", cwd=source).stdout.split()[3:] == [
        "stripe",
        "PORT,",
        "TOKEN",
        "secrets/stripe.sops.yaml",
    ]

    # By default sops encrypts the name too.
    path.write_text(key.encrypt("kind: Secret\nmetadata: {name: stripe}\ndata: {OLD: b2xk}\n"))
    secret("set", "stripe", "TOKEN=sk_live_2")
    assert values() == {"TOKEN": "sk_live_2"}

    path.write_text(key.encrypt("kind: Secret\nmetadata: {name: stripe}\ndata: {}\n", "--encrypted-regex", "^data$"))
    secret("set", "stripe", "TOKEN=sk_live_3")
    assert base64.b64decode(yaml.safe_load(key.sops("decrypt", path))["data"]["TOKEN"]) == b"sk_live_3"

    secret("rm", "stripe")
    assert not path.exists()


def test_a_new_file_needs_only_a_recipient_and_a_refused_edit_changes_nothing(key, tmp_path):
    stranger = AgeKey(tmp_path / "stranger.txt")
    source = write_files(tmp_path / "source", {".sops.yaml": {"creation_rules": [{"age": key.recipient}]}})
    meitner("secret", "set", "db", "URL=one", cwd=source, env=stranger.env)
    path = source / "secrets/db.sops.yaml"
    before = path.read_text()
    assert "URL: one" in key.sops("decrypt", path)

    for arguments, who, cause in [
        (["set", "db", "URL=two"], stranger, f"it is encrypted to {key.recipient}"),
        (["set", "db", "bad key=two"], key, "not a valid key"),
        (["set", "../db", "URL=two"], key, "not the name of a Secret"),
        (["set", "db", "URL"], key, "standard input is empty"),
        (["rm", "db", "URL", "OTHER"], key, "has no key OTHER"),
    ]:
        refused = meitner("secret", *arguments, cwd=source, env=who.env, check=False)
        assert (refused.returncode, path.read_text()) == (1, before) and cause in refused.stderr


def test_offline_commands_need_no_key_and_show_no_value(key, repo):
    repo.commit({**pay(), "stripe.sops.yaml": key.secret("stripe", TOKEN="sk_live_1", KEPT="sk_live_0")})
    meitner("secret", "set", "stripe", "TOKEN=sk_live_2", cwd=repo.path, env=key.env)
    meitner("check", "--strict", repo.path)
    diff = meitner("diff", repo.path, "--against", "HEAD", check=False).stdout
    assert "changed Secret stripe" in diff and "+  TOKEN:" in diff and "+  KEPT:" not in diff
    assert "sk_live" not in diff + meitner("render", repo.path).stdout


def test_dev_waits_for_the_key_and_rolls_a_secret_back_with_its_release(dev, key, repo, tmp_path):
    guarded = route("pay", "/guarded", "guarded", auth={"apiKey": {"secret": "stripe"}})
    repo.push({**pay(), "specs/guarded.yaml": guarded, "stripe.sops.yaml": key.secret("stripe", TOKEN="sk_one")})
    late = tmp_path / "late.txt"
    env = {"SOPS_AGE_KEY_FILE": str(late)}
    server = dev(repo.url, env=env)
    server.wait_output("cannot decrypt stripe.sops.yaml: cannot use the key file")
    write_files(tmp_path, {late.name: key.path.read_text()})
    server.wait_answer("/pay", "token=sk_one")

    def passes(value):
        return server.http.get("/guarded", headers={"X-API-Key": value}).status == 200

    repo.push({"stripe.sops.yaml": key.secret("stripe", TOKEN="sk_two")})
    server.wait_answer("/pay", "token=sk_two")
    assert passes("sk_two") and not passes("sk_one")

    assert server.page.post("/api/v1/namespaces/default/repositories/local/rollback", json={}).status < 300
    server.wait_answer("/pay", "token=sk_one")
    assert passes("sk_one") and not passes("sk_two")

    server.stop()
    stored = b"".join(path.read_bytes() for path in server.state.rglob("*") if path.is_file())
    assert b"sk_one" not in stored and base64.b64encode(b"sk_one") not in stored and "sk_" not in server.output
    dev(repo.url, env=env).wait_answer("/pay", "token=sk_one")


def test_a_preview_has_only_its_overlays_secrets_and_key(dev, key, repo, tmp_path):
    own = AgeKey(tmp_path / "preview.txt")
    production = key.secret("stripe", TOKEN="sk_live")
    repo.push({**pay(), "stripe.sops.yaml": production})
    for branch, files in {
        "plain": {},
        "copied": {"overlays/preview/stripe.sops.yaml": production},
        "own": {"overlays/preview/stripe.sops.yaml": own.secret("stripe", TOKEN="sk_test")},
    }.items():
        repo.git("checkout", "-q", "-b", branch, "main")
        repo.push(files)
    server = dev(repo.url, "--previews", env={**key.env, "MEITNER_PREVIEW_AGE_KEY_FILE": str(own.path)})
    server.wait_answer("/pay", "token=sk_live")
    assert eventually(lambda: Endpoint(server.http.url, "own.localhost").text("/pay")) == "token=sk_test"
    assert eventually(lambda: Endpoint(server.http.url, "plain.localhost").text("/pay")) == "token="
    server.wait_output(f"cannot decrypt overlays/preview/stripe.sops.yaml: it is encrypted to {key.recipient}")
    assert Endpoint(server.http.url, "copied.localhost").get("/pay").status != 200


def test_dev_follows_the_env_file_and_packs_it_nowhere(dev, tmp_path):
    script = 'echo "$TOKEN $LEVEL $OWN $(ls -A "$(dirname "$0")" | grep -c "^.env$")"'
    whole = function("show", package={"subpath": "/", "functionName": "show.sh"}, env=[{"name": "OWN", "value": "own"}])
    guarded = route("show", "/guarded", "guarded", auth={"apiKey": {"secret": "keys"}})
    files = {**shell_function("show", ""), "show.sh": script, "specs/show.yaml": [whole, route("show"), guarded]}
    source = write_files(tmp_path / "source", {**files, ".env": "\ufeffTOKEN=a$b\r\nLEVEL=file\r\nOWN=file\r\n"})
    server = dev(source, env={"LEVEL": "shell"})
    server.wait_answer("/show", "a$b shell own 0")

    write_files(source, {".env": "TOKEN='two'\nKEYS_ADA=open\n"})
    server.wait_answer("/show", "two shell own 0")
    eventually(lambda: server.http.get("/guarded", headers={"X-API-Key": "open"}).status == 200)

    write_files(source, {".env": "TOKEN=three\nhunter2\n"})
    server.wait_output(".env is not read: line 2 is not NAME=value")
    assert server.http.text("/show").startswith("two") and "hunter2" not in server.output
