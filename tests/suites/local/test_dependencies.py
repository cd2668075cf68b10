"""Dependencies are installed again only when their lock file changes."""

import json

from harness import npm, write_files


def test_a_change_of_code_installs_nothing_and_a_change_of_the_lock_file_does(dev, tmp_path):
    root = write_files(tmp_path / "app", {**npm.dependencies(2), **npm.server("'one ' + require('dep1')")})
    server = dev(root)
    server.wait_answer("/", "one 1.0.0")
    write_files(root, npm.server("'two ' + require('dep1')"))
    server.wait_answer("/", "two 1.0.0")
    assert server.output.count("Building app") == 1
    write_files(root, npm.dependencies(2, "2.0.0"))
    server.wait_answer("/", "two 2.0.0")


def test_a_build_has_the_dependencies_and_does_not_install_them_again(dev, tmp_path):
    build = {"meitner.yaml": "functions: {app: {build: node build.js, run: node server.js, routes: ['/*']}}"}

    def script(word):
        return {"build.js": f"require('fs').writeFileSync('made.json', JSON.stringify('{word} ' + require('dep0')))"}

    files = {**npm.dependencies(1), **npm.server("require('./made.json') + ' ' + require('dep0')"), **build}
    root = write_files(tmp_path / "app", {**files, **script("one")})
    server = dev(root)
    server.wait_answer("/", "one 1.0.0 1.0.0")
    write_files(root, script("two"))
    server.wait_answer("/", "two 1.0.0 1.0.0")
    assert server.output.count("added 1 package") == 1


def test_a_failed_installation_names_the_function(dev, tmp_path):
    files = {**npm.dependencies(1), **npm.server("''"), "vendor/dep0-1.0.0.tgz": "damaged"}
    lock = json.loads(files["package-lock.json"])
    lock["packages"]["node_modules/dep0"]["integrity"] = "sha512-" + "A" * 86 + "=="
    server = dev(write_files(tmp_path / "app", {**files, "package-lock.json": json.dumps(lock)}))
    server.wait_output("Failed: Function app does not build")
