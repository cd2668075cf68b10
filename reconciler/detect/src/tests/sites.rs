//! Static sites.

use serde_json::json;

use super::*;

fn site(fallback: Option<&str>) -> Serve {
    Serve::Static { directory: String::new(), fallback: fallback.map(str::to_owned) }
}

#[test]
fn plain_files_need_no_runtime() {
    let found = recipe(&[("public/index.html", ""), ("README.md", "")]);
    assert_eq!((found.runtime, found.root.as_str(), found.build, found.serve), (None, "public", None, site(None)));
    let tools = ("package.json", r#"{"devDependencies": {"prettier": "3"}}"#);
    let script = ("index.js", "export const load = () => fetch('/a'); observer.observe(body)");
    assert_eq!(recipe(&[("index.html", ""), script, tools]).serve, site(None));
    assert_eq!(recipe(&[("index.html", ""), ("_redirects", "/* /index.html 200")]).serve, site(Some("index.html")));
}

#[test]
fn a_server_that_is_not_understood_is_not_published_as_files() {
    assert_has(
        &error(&[("index.html", ""), ("package.json", r#"{"dependencies": {"express": "5"}}"#)]),
        "no `start` script",
    );
}

#[test]
fn a_hugo_site_is_not_taken_for_a_server() {
    let tools = ("package.json", r#"{"devDependencies": {"postcss": "8"}}"#);
    for other in [("README.md", ""), ("go.mod", "module site"), tools] {
        assert_has(&error(&[("hugo.toml", ""), other]), "hugo.toml belongs to a Hugo site");
    }
    assert_has(&error(&[("config.toml", ""), ("content/a.md", ""), ("archetypes/a.md", "")]), "`static: public`");
    assert_has(&error(&[("config.toml", "")]), "no app was found");
    assert_eq!(recipe(&[("hugo.toml", ""), ("public/index.html", "")]).root, "public");
}

#[test]
fn a_generator_says_where_its_site_is() {
    let angular = r#"{"projects": {"shop": {"projectType": "application", "architect": {"build": {"builder": "@angular/build:application"}}}}}"#;
    for (package, start, file, output, fallback) in [
        ("vite", "", ("README.md", ""), "dist", Some("index.html")),
        (
            "vite",
            "vite preview",
            ("vite.config.ts", "// outDir: 'old'\nbuild: { outDir: './www' }"),
            "www",
            Some("index.html"),
        ),
        ("react-scripts", "react-scripts start", ("README.md", ""), "build", Some("index.html")),
        ("astro", "astro dev", ("README.md", ""), "dist", None),
        ("next", "next start", ("next.config.mjs", "export default { output: \"export\" }"), "out", None),
        ("@angular/cli", "ng serve", ("angular.json", angular), "dist/shop/browser", Some("index.html")),
    ] {
        let manifest = json!({"scripts": {"start": start, "build": "make"}, "devDependencies": {package: "1"}});
        let found = recipe(&[("package.json", &manifest.to_string()), ("index.html", ""), file]);
        assert_has(build(&found), &format!("deliver_site {output}\n"));
        assert_eq!(found.serve, site(fallback));
        assert!(!found.dependencies.unwrap().needed_to_run);
    }
}

#[test]
fn a_server_beside_a_generator_is_the_app() {
    let manifest =
        r#"{"scripts": {"start": "node server.js", "build": "vite build"}, "devDependencies": {"vite": "7"}}"#;
    assert_eq!(command(&recipe(&[("package.json", manifest), ("index.html", "")])), "exec node server.js");
}

#[test]
fn a_written_directory_must_be_there_or_be_built() {
    let request = written("web", Written::Static, "dist");
    assert_has(&try_with(&[("web/a", "")], &request).unwrap_err().to_string(), "no files to serve in web/dist/");
    let built = try_with(&[("web/a", "")], &Request { build: Some("./make.sh".into()), ..request }).unwrap();
    assert_has(build(&built), "step '' ./make.sh\ndeliver_site dist\n");
}

#[test]
fn an_astro_server_for_another_host_is_no_site() {
    let scripts = json!({"build": "astro build", "start": "astro dev"});
    let manifest = json!({"scripts": scripts, "dependencies": {"astro": "5", "@astrojs/vercel": "8"}});
    let files = [("package.json", &*manifest.to_string()), ("astro.config.ts", "output: 'server',")];
    assert_has(&error(&files), "needs the adapter @astrojs/node");
}
