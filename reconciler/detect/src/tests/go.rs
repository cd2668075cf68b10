//! Go modules.

use super::*;

const MODULE: (&str, &str) = ("go.mod", "module example.com/shop/v2\n\ngo 1.22\n\nrequire example.com/a v1.0.0\n");
const MAIN: &str = "// A program.\npackage main\n\nfunc main() {}\n";

#[test]
fn the_main_package_is_found() {
    let generator = ("gen.go", "//go:build ignore\n\npackage main\nfunc main() {}");
    assert_eq!(command(&recipe(&[MODULE, ("main.go", MAIN), ("cmd/server/main.go", MAIN)])), "exec bin/shop");
    assert_eq!(command(&recipe(&[MODULE, generator, ("shop.go", "package shop"), ("cmd/x/x.go", MAIN)])), "exec bin/x");
    assert_eq!(command(&recipe(&[MODULE, ("cmd/a/main.go", MAIN), ("cmd/web/main.go", MAIN)])), "exec bin/web");
    assert_has(
        &error(&[MODULE, ("cmd/a/main.go", MAIN), ("cmd/b/main.go", MAIN)]),
        "cmd/a, cmd/b; name it in meitner.yaml, as in `run: go run ./cmd/a`",
    );
    assert_has(&error(&[("main.go", MAIN)]), "go mod init");
}

#[test]
fn what_a_command_runs_is_compiled() {
    for (written, output, run) in [
        ("shop -v", "bin/shop", "exec shop -v"),
        ("./out/app", "out/app", "exec ./out/app"),
        ("A=1 go run main.go util.go -v", "bin/server", "A=1 exec bin/server -v"),
    ] {
        let found = recipe(&[MODULE, ("main.go", MAIN), ("Procfile", &format!("web: {written}"))]);
        assert_has(build(&found), &format!("compile . {output}\n"));
        assert_eq!(command(&found), run);
    }
}

#[test]
fn modules_are_downloaded_for_the_build_alone() {
    let module = ("api/go.mod", "module api\nrequire lib v0.0.0\nreplace lib => ../lib // ours\n");
    let files = [module, ("api/go.sum", ""), ("api/main.go", MAIN), ("lib/go.mod", "module lib"), ("other/x", "")];
    let found = try_with(&files, &at("api")).unwrap();
    assert_eq!(found.sources, ["api", "lib"]);
    let dependencies = found.dependencies.unwrap();
    assert_eq!(dependencies.files, ["api/go.mod", "api/go.sum", "lib/go.mod"]);
    assert!(!dependencies.needed_to_run);
}

#[test]
fn vendored_modules_are_compiled_apart_from_the_code() {
    let found = recipe(&[MODULE, ("main.go", MAIN), ("vendor/modules.txt", "")]);
    assert_has(install(&found), "prepare_vendored_modules\n");
    assert_has(build(&found), "use_kept_caches\n");
    assert_eq!(found.dependencies.unwrap().files, ["go.mod", "vendor"]);
    assert_eq!(recipe(&[MODULE, ("main.go", MAIN), ("go.work", "")]).dependencies, None);
}
