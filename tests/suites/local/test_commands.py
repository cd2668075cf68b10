"""init, check, render and diff, which need no cluster."""

import json
import shutil

import pytest
import yaml

from harness import EXAMPLES, GitRepo, meitner, read_files, write_files
from harness.manifests import environment, fission, function, route, shell_function


def rendered(directory, *arguments):
    listing = json.loads(meitner("render", directory, "-o", "json", *arguments).stdout)
    assert listing["kind"] == "List"
    return {(item["kind"], item["metadata"]["name"]): item for item in listing["items"]}


def test_init_makes_a_repository_that_serves_hello(tmp_path, dev):
    meitner("init", tmp_path / "new")
    assert (tmp_path / "new/.git").is_dir()
    assert "0 warnings" in meitner("check", tmp_path / "new").stdout
    dev(tmp_path / "new").wait_answer("/hello", "Hello")


def test_init_overwrites_nothing(tmp_path):
    write_files(tmp_path, {"specs/hello.yaml": "mine"})
    assert "exists already" in meitner("init", tmp_path, check=False).stderr
    assert read_files(tmp_path) == {"specs/hello.yaml": "mine"}


@pytest.mark.parametrize(("overlay", "added"), [(None, 0), ("production", 0), ("queue", 0), ("wasm", 1)])
def test_the_examples_are_clean(overlay, added):
    done = meitner("check", EXAMPLES, *(["--overlay", overlay] if overlay else []))
    assert done.stdout.endswith(f"\nok: {9 + added} functions, {9 + added} routes, 0 warnings\n")


def test_check_reports_every_mistake_with_its_place(tmp_path):
    files = shell_function("hello", "echo hi")
    files["specs/a.yaml"] = (
        "kind: HTTPTrigger\nmetadata: {name: a}\nspec:\n  relativeurl: /a\n  functionref: {name: helo}\n"
    )
    files["specs/b.yaml"] = "kind: Environment\nmetadata: {name: b}\nspec:\n  poolsize: many\n  colour: red\n"
    done = meitner("check", write_files(tmp_path, files), check=False)
    assert done.returncode == 1
    for expected in ["specs/a.yaml:5", "did you mean `hello`?", "specs/b.yaml:4", "poolsize: many", "warning: unknown"]:
        assert expected in done.stdout
    assert meitner("render", tmp_path, check=False).returncode == 1


def test_check_strict_fails_on_a_warning(tmp_path):
    write_files(tmp_path, shell_function("hello", "echo hi"))
    meitner("check", tmp_path, "--strict")
    aliased = {"type": "name", "name": "hello", "alias": "prod"}
    write_files(tmp_path, {"specs/later.yaml": route("hello", "/later", name="later", functionref=aliased)})
    assert meitner("check", tmp_path).stdout.endswith("ok: 1 function, 2 routes, 1 warning\n")
    done = meitner("check", tmp_path, "--strict", check=False)
    assert done.returncode == 1
    assert "alias has no effect" in done.stdout
    assert done.stdout.endswith("failed: 0 errors, 1 warning\n")


def test_a_variable_does_not_take_the_requests_of_a_literal_route(tmp_path, dev):
    files = shell_function("me", "echo myself") | shell_function("other", "echo someone")
    files["specs/users.yaml"] = [route("other", "/users/{id}", name="by-id"), route("me", "/users/me", name="self")]
    running = dev(write_files(tmp_path / "app", files))
    running.wait_answer("/users/7", "someone")
    running.wait_answer("/users/me", "myself")


def test_check_fix_includes_the_source_of_a_zip_that_is_not_there(tmp_path):
    upload = "\ufeffkind: ArchiveUploadSpec\r\nname: code\r\ninclude: [hello.zip] # made by hand\r\n"
    package = fission("Package", "code", environment={"name": "binary"}, deployment={"url": "archive://code"})
    user = function("hello", package={"packageref": {"name": "code"}})
    write_files(tmp_path, {"specs/a.yaml": upload, "specs/b.yaml": [environment(), package, user], "hello/run.sh": ":"})
    assert "hello.zip is not in Git" in meitner("check", tmp_path, check=False).stdout
    meitner("check", tmp_path, "--fix")
    assert (tmp_path / "specs/a.yaml").read_bytes() == upload.replace("hello.zip", "hello/*").encode()


def test_render_prints_the_same_objects_as_yaml_and_as_json():
    as_yaml = list(yaml.safe_load_all(meitner("render", EXAMPLES).stdout))
    assert as_yaml == list(rendered(EXAMPLES).values())


def test_rendered_text_is_text_to_another_yaml_reader(tmp_path):
    texts = [
        "1.10",
        "0644",
        "no",
        "y",
        "null",
        "~",
        "",
        "1e3",
        "1234e56789",
        ".inf",
        "12:30:45",
        "2024-01-02",
        "=",
        "<<",
    ]
    lines = "".join(f"  key{index}: {text}\n" for index, text in enumerate(texts))
    write_files(tmp_path, {"specs/a.yaml": f"kind: ConfigMap\nmetadata: {{name: a}}\ndata:\n{lines}"})
    [printed] = yaml.safe_load_all(meitner("render", tmp_path).stdout)
    assert printed["data"] == {f"key{index}": text for index, text in enumerate(texts)}


def test_an_overlay_changes_what_is_rendered():
    assert rendered(EXAMPLES, "--overlay", "production")["Environment", "nodejs"]["spec"]["poolsize"] == 3
    assert "staging" in meitner("check", EXAMPLES, "--overlay", "staging", check=False).stdout


def test_a_source_in_another_repository_is_rendered_from_its_commit(tmp_path):
    library = GitRepo(tmp_path / "library")
    library.push({"run.sh": "echo one"})
    package = {"type": "git", "url": library.url, "ref": "main", "subpath": "/", "functionName": "run.sh"}
    root = write_files(tmp_path / "app", {"specs/a.yaml": [environment(), function("a", package=package), route("a")]})
    first = rendered(root)
    assert rendered(root) == first
    library.push({"run.sh": "echo two"})
    assert rendered(root)["Function", "a"] != first["Function", "a"]


def test_diff_against_a_commit(repo):
    shutil.copytree(EXAMPLES, repo.path / "apps/shop")
    repo.commit()
    repo.commit({"README": "not a function's"})
    shop = repo.path / "apps/shop"
    assert meitner("diff", shop, "--against", "HEAD~1").stdout == "no changes\n"
    write_files(shop, {"functions/hello/hello.sh": "echo changed", "specs/greet.yaml": None})
    done = meitner("diff", shop, "--against", "HEAD~1", check=False)
    assert done.returncode == 1
    assert "changed Function hello" in done.stdout
    assert "removed HTTPTrigger greet" in done.stdout
    assert "words" not in done.stdout
    assert meitner("diff", shop, "--against", "nowhere", check=False).returncode == 2
