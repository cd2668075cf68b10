"""Dependencies are installed again only when their lock file changes."""

import json

from harness import npm, write_files
from harness.wait import eventually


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


def spare_copies(server):
    return list(server.state.glob("scratch/.dependencies-*/files/node_modules"))


def test_a_change_takes_spare_copies_and_sees_nothing_that_others_wrote_to_theirs(dev, tmp_path):
    spoil = "require('fs').writeFileSync('node_modules/dep0/index.js', 'module.exports = 0')"
    files = {
        **npm.dependencies(1),
        "meitner.yaml": "functions: {app: {build: node build.js, run: node server.js, routes: ['/*']}}",
        "build.js": f"require('fs').writeFileSync('made.json', JSON.stringify(require('dep0'))); {spoil}",
    }

    def code(word):
        is_marked = "require('fs').existsSync('node_modules/mark')"
        return npm.server(f"['{word}', require('./made.json'), require('dep0'), {is_marked}].join(' '); {spoil}")

    root = write_files(tmp_path / "app", {**files, **code("one")})
    server = dev(root)
    server.wait_answer("/", "one 1.0.0 1.0.0 false")
    write_files(root, code("two"))
    server.wait_answer("/", "two 1.0.0 1.0.0")

    # One is for the build, and one for the process.
    eventually(lambda: len(spare_copies(server)) >= 2)
    for copy in spare_copies(server):
        (copy / "mark").touch()
    write_files(root, code("three"))
    server.wait_answer("/", "three 1.0.0 1.0.0 true")


def test_a_workspaces_link_leads_to_the_changed_member(dev, tmp_path):
    files = {
        "package.json": json.dumps({"workspaces": ["word"], "dependencies": {"word": "*"}}),
        "word/package.json": json.dumps({"name": "word", "version": "1.0.0"}),
        "word/index.js": "module.exports = 'one'",
        **npm.server("require('word')"),
    }
    root = write_files(tmp_path / "app", files)
    server = dev(root)
    server.wait_answer("/", "one")
    eventually(lambda: spare_copies(server))
    write_files(root, {"word/index.js": "module.exports = 'two'"})
    server.wait_answer("/", "two")
    assert server.output.count("Building app") == 1


def test_a_failed_installation_names_the_function(dev, tmp_path):
    files = {**npm.dependencies(1), **npm.server("''"), "vendor/dep0-1.0.0.tgz": "damaged"}
    lock = json.loads(files["package-lock.json"])
    lock["packages"]["node_modules/dep0"]["integrity"] = "sha512-" + "A" * 86 + "=="
    server = dev(write_files(tmp_path / "app", {**files, "package-lock.json": json.dumps(lock)}))
    server.wait_output("Failed: Function app does not build")
