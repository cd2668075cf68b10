"""What the commands that need no cluster say of OCI packages."""

from harness import eventually, meitner, write_files
from harness.manifests import fission, route, shell_function


def specs(**oci):
    package = {"packageref": {"name": "image"}, "functionName": "run.sh"}
    return {
        **shell_function("plain", "echo plain"),
        "specs/image.yaml": [
            fission("Package", "image", environment={"name": "binary"}, deployment={"type": "oci", "oci": oci}),
            fission("Function", "image", environment="binary", package=package),
            route("image"),
        ],
    }


def test_check_warns_of_a_tag_and_refuses_a_mistake(tmp_path):
    def check(**oci):
        done = meitner("check", write_files(tmp_path, specs(image="registry.invalid/a:1", **oci)), check=False)
        return done.returncode == 0, done.stdout + done.stderr

    for oci, passes, words in [({}, True, "with no digest"), ({"subPath": "../a"}, False, "subPath must be")]:
        passed, output = check(**oci)
        assert passed == passes and words in output, output
    passed, output = check(digest="sha256:" + "0" * 64)
    assert passed and "digest" not in output, output


def test_dev_names_an_image_and_runs_the_rest(dev, tmp_path):
    running = dev(write_files(tmp_path / "source", specs(image="registry.invalid/a:1")))
    running.wait_answer("/plain", "plain")
    answer = running.http.get("/image")
    assert answer.status >= 500
    eventually(lambda: "an OCI image, which only a cluster pulls" in answer.body.decode() + running.output)
