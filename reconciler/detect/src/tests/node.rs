//! Node apps.

use serde_json::{Value, json};

use super::*;

fn app(manifest: &Value, others: &Tree) -> Recipe {
    recipe(&[&[("package.json", manifest.to_string().as_str())], others].concat())
}

#[test]
fn the_start_script_runs_with_no_package_manager() {
    for (scripts, expected) in [
        (json!({"start": "node ./bin/www"}), "exec node ./bin/www"),
        (json!({"start": "A='x y' npm run serve", "serve": "node a.js"}), "A='x y' exec node a.js"),
        (
            json!({"prestart": "node migrate.js", "start": "yarn serve", "serve": "node a.js"}),
            "node migrate.js && exec node a.js",
        ),
        (json!({"start": "node a.js | pino-pretty"}), "node a.js | pino-pretty"),
        (json!({"prestart": "cd db && ./up", "start": "node a.js"}), "sh -c 'cd db && ./up' && exec sh -c 'node a.js'"),
        (json!({"start": "cd api && npm start"}), "cd api && exec npm start"),
        (json!({"start": "npm start"}), "exec npm start"),
        (json!({"start": "nest start", "start:prod": "node dist/main"}), "exec node dist/main"),
    ] {
        assert_eq!(command(&app(&json!({"scripts": scripts}), &[])), expected);
    }
}

#[test]
fn compiling_moves_from_the_start_to_the_build() {
    let found =
        app(&json!({"scripts": {"start": "npm run build:ts && fastify start dist/app.js", "build:ts": "tsc"}}), &[]);
    assert_eq!(command(&found), "exec fastify start dist/app.js");
    assert_has(build(&found), "step '' tsc");

    let found = app(&json!({"scripts": {"prestart": "npm run build", "start": "node a.js", "build": "make"}}), &[]);
    assert_eq!((command(&found), build(&found).matches("make").count()), ("exec node a.js", 1));
}

#[test]
fn with_no_start_script_the_server_is_found() {
    let exporting = ("app.js", "module.exports = express()");
    assert_eq!(command(&app(&json!({}), &[exporting, ("src/main.js", "app.listen(1)")])), "exec node ./src/main.js");
    assert_eq!(command(&app(&json!({}), &[exporting])), "exec node .meitner/serve.mjs ./app.js");
    assert_eq!(command(&recipe(&[("index.js", "http.createServer().listen(1)")])), "exec node ./index.js");
    assert_eq!(command(&app(&json!({"dependencies": {"next": "15"}}), &[])), "exec next start");

    let typescript = app(&json!({}), &[("src/index.ts", "export default { fetch() {} }")]);
    assert_has(build(&typescript), "compile src/index.ts src/index.mjs");
    assert_has(install(&typescript), "esbuild");
    assert_has(&error(&[("package.json", "{}")]), "no `start` script");
}

#[test]
fn the_lock_file_and_the_manifest_choose_the_manager() {
    for (declared, lock, expected) in [
        (None, ("README.md", ""), "npm install --omit=dev"),
        (None, ("package-lock.json", ""), "npm ci --omit=dev"),
        (None, ("pnpm-lock.yaml", "lockfileVersion: '6.0'"), "use_manager pnpm pnpm 8\n"),
        (None, ("pnpm-lock.yaml", "lockfileVersion: '9.0'"), "pnpm install --frozen-lockfile --prod"),
        (None, ("yarn.lock", "# yarn lockfile v1"), "use_manager yarn yarn 1\n"),
        (None, ("yarn.lock", "__metadata:\n  version: 6\n"), "use_manager yarn @yarnpkg/cli-dist 3\n"),
        (Some("yarn@4.5.0+sha512.abc"), ("yarn.lock", ""), "@yarnpkg/cli-dist 4.5.0\n"),
        (Some("pnpm@9.1.0"), ("package-lock.json", ""), "pnpm install --no-frozen-lockfile"),
    ] {
        let manifest =
            json!({"packageManager": declared, "scripts": {"start": "node a.js"}, "dependencies": {"a": "1"}});
        assert_has(install(&app(&manifest, &[lock])), expected);
    }
}

#[test]
fn dependencies_follow_only_the_manifests() {
    let manifest = json!({"scripts": {"start": "node a.js", "prepare": "husky"}, "dependencies": {"a": "1"}, "engines": {"node": ">=22"}});
    let found = app(&manifest, &[("a.js", ""), ("package-lock.json", ""), (".npmrc", "")]);
    assert_eq!(found.dependencies.as_ref().unwrap().files, [".npmrc", "package-lock.json", "package.json"]);
    assert_has(install(&found), "check_node package.json '>=22'");
    assert_eq!(found.build, None);
}

#[test]
fn hooks_and_local_packages_need_the_whole_source() {
    for manifest in [json!({"scripts": {"postinstall": "node setup.js"}}), json!({"dependencies": {"a": "file:./a"}})] {
        let found = app(&manifest, &[("server.js", "app.listen(1)")]);
        assert_eq!(found.dependencies, None);
        assert_has(build(&found), "npm install");
        assert_has(&found.reasons.join("\n"), "installed again at every change");
    }
}

#[test]
fn a_member_of_a_workspace_gets_the_members_that_it_uses() {
    let members = [
        ("apps/api/package.json", r#"{"name": "api", "scripts": {"start": "node a.js"}, "dependencies": {"ui": "*"}}"#),
        ("apps/web/package.json", r#"{"name": "web"}"#),
        ("libs/core/package.json", r#"{"name": "core", "scripts": {"build": "tsc"}, "devDependencies": {"ui": "*"}}"#),
        ("libs/old/package.json", "{}"),
        ("libs/ui/package.json", r#"{"name": "ui", "scripts": {"build": "tsup"}, "dependencies": {"core": "*"}}"#),
        ("README.md", ""),
    ];
    let npm = [("package.json", r#"{"workspaces": ["apps/*", "./libs/**", "!libs/old"]}"#), ("tsconfig.json", "")];
    let pnpm =
        [("package.json", "{}"), ("pnpm-workspace.yaml", "packages:\n  - apps/*\n  - 'libs/*'\n  - '!**/old'\n")];
    for root in [npm, pnpm] {
        let found = try_with(&[&members[..], &root].concat(), &at("apps/api")).unwrap();
        assert_eq!(found.sources, ["apps/api", "libs/core", "libs/ui", "package.json", root[1].0]);
        let files = &found.dependencies.as_ref().unwrap().files;
        assert!(files.contains(&"apps/web/package.json".into()) && !files.contains(&"libs/old/package.json".into()));
        assert!(build(&found).find("step libs/core tsc").unwrap() < build(&found).find("step libs/ui tsup").unwrap());
    }
}

#[test]
fn a_handler_uses_the_packages_above_it_and_not_their_scripts() {
    let files =
        [("package.json", r#"{"dependencies": {"a": "1"}, "scripts": {"build": "vite build"}}"#), ("jobs/a.js", "")];
    let found = try_with(&files, &written("jobs", Written::Handler, "a.main")).unwrap();
    assert_eq!(found.sources, ["jobs", "package.json"]);
    assert_eq!((found.serve, found.build), (Serve::Handler("jobs/a.main".to_owned()), None));
}
