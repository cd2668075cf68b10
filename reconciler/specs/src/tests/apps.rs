//! `meitner.yaml`, and the repository that is one app.

use std::collections::BTreeMap;

use meitner_crds::{RuntimeImages, names};
use serde_json::{Value, json};

use super::*;

const SHOP: &str = r#"
functions:
  web:
    run: node server.js
    routes: ["/*"]
  api:
    path: api
    run: node server.js
    routes:
      - /api/*
      - POST /hooks/{id}
      - {path: "/users/{id}/*", host: shop.test, methods: [get], cors: {allowOrigins: ["*"]}}
    env: {VERSION: 1.10, DEBUG: no}
    secrets: [stripe]
  report:
    path: ./jobs/
    handler: report.main
    runtime: python
    schedule: "@daily"
    spec: {functionTimeout: 600}
"#;

fn shop(file: &str) -> MemoryTree {
    let code = MemoryTree::new().file("server.js", "web").file("api/server.js", "api").file("jobs/report.py", "job");
    code.file("meitner.yaml", file)
}

/// A file with one function, whose further lines are `rest`.
fn api(rest: &str) -> MemoryTree {
    shop(&format!("functions:\n  api:\n    run: node server.js\n{rest}"))
}

fn spec(rendered: &Rendered, kind: &str, name: &str) -> Value {
    let found = rendered.bundle.members().find(|member| member.kind() == kind && member.name() == name);
    found.unwrap_or_else(|| panic!("no {kind} {name}")).json()["spec"].take()
}

/// The name of each function's Package.
fn packages(tree: MemoryTree) -> BTreeMap<String, String> {
    let functions = rendered(tree).bundle.functions.into_iter();
    functions.map(|it| (it.metadata.name.unwrap(), it.spec.package.packageref.name)).collect()
}

#[test]
fn the_file_expands_to_ordinary_objects() {
    let shop = rendered(shop(SHOP));
    assert_eq!(warnings(&shop), [""; 0]);
    let names = Vec::from_iter(shop.bundle.members().map(|member| member.name())).join(" ");
    assert_eq!(names, "local-node-app local-python api report web api.1 api.2 api.3 web.1 report");

    let api = spec(&shop, "Function", "api");
    assert_eq!(api["env"], json!([{"name": "DEBUG", "value": "no"}, {"name": "VERSION", "value": "1.10"}]));
    assert_eq!(api["envFrom"], json!([{"secretRef": {"name": "stripe"}}]));
    assert_eq!(json!([api["originalRequest"], api["requestsPerPod"], api["concurrency"]]), json!([true, 100, 10]));
    assert_eq!(spec(&shop, "Function", "report")["functionTimeout"], 600);
    assert_eq!(spec(&shop, "TimeTrigger", "report")["cron"], "@daily");
    assert_eq!(spec(&shop, "Environment", "local-node-app")["runtime"]["container"]["command"][0], "meitner-env-app");
    assert_eq!(spec(&shop, "Environment", "local-python")["runtime"], json!({"image": "meitner.local/env-python:dev"}));

    let routes = shop.bundle.http_triggers.iter().map(|it| (it.spec.pattern(), it.spec.methods.len()));
    assert_eq!(Vec::from_iter(routes), [("/api", 9), ("/hooks/{id}", 1), ("/users/{id}/{rest:.*}", 1), ("/", 9)]);
    let third = spec(&shop, "HTTPTrigger", "api.3");
    assert_eq!(json!([third["host"], third["corsConfig"]]), json!(["shop.test", {"allowOrigins": ["*"]}]));
}

#[test]
fn an_edit_changes_the_packages_of_only_the_functions_that_use_the_file() {
    let before = packages(shop(SHOP));
    let changed =
        |tree| Vec::from_iter(packages(tree).into_iter().filter(|(it, new)| before[it] != *new).map(|it| it.0));
    assert_eq!(changed(shop(SHOP).file("api/server.js", "new")), ["api"]);
    assert_eq!(changed(shop(SHOP).file("api2/new.js", "new")), ["web"]);
    assert_eq!(changed(shop(&SHOP.replace("600", "700"))), [""; 0]);
    let beside = shop(SHOP).file("specs/env.yaml", ENVIRONMENT).file("overlays/a/b.yaml", "");
    assert_eq!(changed(beside), [""; 0]);
}

#[test]
fn a_repository_with_no_description_is_one_app() {
    let tree = MemoryTree::new().file("server.js", "web");
    let implied = rendered(tree.clone());
    assert_eq!(spec(&implied, "HTTPTrigger", "app.1")["prefix"], "/");
    assert!(implied.bundle.functions[0].metadata.annotations.as_ref().unwrap().contains_key(names::DETECTED));
    assert!(implied.detections[0].summary.starts_with("a server on node"), "{:?}", implied.detections);

    let written = rendered(tree.clone().file("meitner.yaml", crate::suggest(Arc::new(tree)).unwrap()));
    assert_eq!(written.bundle.functions[0].spec, implied.bundle.functions[0].spec);
    assert_eq!(written.bundle.functions[0].metadata.annotations, None);
}

#[test]
fn a_route_with_no_host_takes_the_repositorys() {
    let routes = |tree, hosts: &[&str]| {
        let options = Options { hosts: hosts.iter().map(|host| host.to_string()).collect(), ..Options::default() };
        let triggers = try_with(tree, &options).unwrap().bundle.http_triggers;
        Vec::from_iter(triggers.into_iter().map(|it| format!("{} {}", it.metadata.name.unwrap(), it.spec.host)))
    };
    let detected = MemoryTree::new().file("server.js", "web");
    let hosts = ["shop.test", "*.shop.test", "www.shop.test"];
    assert_eq!(routes(detected.clone(), &hosts), ["app.1 shop.test", "app.1.2 www.shop.test"]);
    assert_eq!(routes(detected, &["*.shop.test"]), ["app.1 "]);
    assert_eq!(routes(api("    routes: [{path: /a, host: api.shop.test}]"), &hosts), ["api.1 api.shop.test"]);
    assert_eq!(routes(hello(), &hosts), ["hello "]);
}

#[test]
fn a_specs_directory_that_was_named_must_exist() {
    let options = Options { path: "deploy".into(), ..Options::default() };
    assert_eq!(try_with(shop(SHOP), &options).err().unwrap().summary(), "the specs directory deploy does not exist");
}

#[test]
fn the_file_stands_beside_specs_in_any_directory() {
    let tree = MemoryTree::new()
        .file("shop/meitner.yaml", "functions: {hi: {path: hi, handler: index, runtime: node18, routes: [/hi]}}")
        .file("shop/specs/env.yaml", ENVIRONMENT.replace("name: node", "name: node18"))
        .file("shop/hi/index.js", "hi");
    let read = try_with(tree, &Options { path: "shop/specs".into(), ..Options::default() }).unwrap();
    assert_eq!(spec(&read, "Function", "hi")["environment"]["name"], "node18");
    assert_eq!((listing(&read.packages[0]).as_str(), read.bundle.runtimes.len()), ("index.js=hi", 0));

    let twice = errors(hello().file("meitner.yaml", "functions:\n  hello: {path: hello, handler: index}"));
    assert_eq!(twice, [r#"meitner.yaml:2: Function "hello" is declared twice"#]);
}

#[test]
fn overlays_and_the_charts_images_apply() {
    let overlay = "target: {kind: Environment, labelSelector: meitner.dev/runtime=node}\npatch: {spec: {poolsize: 4}}\n\
                   ---\nkind: Function\nmetadata: {name: api}\nspec: {concurrency: 50}\n";
    let images = RuntimeImages { image: "r.test/env-node:1".into(), builder: "r.test/builder-node:1".into() };
    let options = Options {
        overlay: Some("big".into()),
        runtimes: [("node".into(), images.clone())].into(),
        ..Options::default()
    };
    let read = try_with(shop(SHOP).file("overlays/big/all.yaml", overlay), &options).unwrap();
    assert_eq!(warnings(&read), [""; 0]);
    let node = spec(&read, "Environment", "local-node-app");
    assert_eq!(json!([node["poolsize"], node["runtime"]["image"]]), json!([4, images.image]));
    assert_eq!(spec(&read, "Environment", "local-python")["poolsize"], 1);
    assert_eq!(spec(&read, "Function", "api")["concurrency"], 50);
    assert_eq!(read.bundle.runtimes["node"], images);
}

#[test]
fn resources_give_a_pooled_function_an_environment_of_its_own() {
    let read = rendered(api("    spec: {resources: {limits: {memory: 2Gi}}}\n"));
    assert_eq!(warnings(&read), [""; 0]);
    assert_eq!(read.bundle.environments[0].spec.resources.0["limits"], json!({"memory": "2Gi"}));
    assert_eq!(read.bundle.environments[0].spec.resources.0["requests"], json!({"cpu": "10m"}));
    let deployed = rendered(api("    spec: {InvokeStrategy: {ExecutionStrategy: {ExecutorType: newdeploy}}}\n"));
    assert_eq!((warnings(&deployed).len(), deployed.bundle.environments[0].spec.pool_size()), (0, 0));
}

#[test]
fn each_mistake_is_one_error_on_its_line() {
    for (lines, message, hint) in [
        ("    rutes: []", "unknown key functions.api.rutes", "`routes`"),
        ("    auth: {apiKey: {secret: keys}}", "unknown key functions.api.auth", "the keys here are"),
        ("    routes: [{path: /, auht: {}}]", "unknown key functions.api.routes.0.auht", "`auth`"),
        ("    routes: [{path: /, auth: }]", "auth is empty", "indent"),
        ("    routes: [{path: /, auth: {apiKey: }}]", "auth is empty", "indent"),
        ("    routes: [{path: /, auth: {apiKey: {}}}]", "apiKey names no Secret", "secret: NAME"),
        ("    routes: [{path: /, auth: {apiKeys: {secret: a}}}]", "unknown key", "`apiKey`"),
        ("    routes: [{path: /, auth: true}]", "auth must be a mapping", "key: value"),
        ("    topics: [a/b]", "is not a valid topic", "letters"),
        ("    routes: [{host: a.test}]", "has no path", "/*"),
        ("    routes: [api/*]", "must begin with /", "/api/*"),
        ("    routes: [PSOT /a]", "PSOT is not an HTTP method", "`POST`"),
        ("    routes: [/a*]", "a star must be the whole last segment", "/files/*"),
        ("    routes: [/a /b]", "holds a space", "an item of its own"),
        ("    routes: [/a, GET /a]", "both claim GET /a", "another path"),
        ("    routes: /a", "must be a list", "[one, two]"),
        ("    path:", "path is empty", "`.`"),
        ("    schedule:", "schedule is empty", "remove it"),
        ("    path: apj", "apj is not in Git", "`api`"),
        ("    path: ../api", "leads outside", "only files in Git"),
        ("    path: server.js", "is a file", "its directory"),
        ("    include: [job]", "job is not in Git", "`jobs`"),
        ("    runtime: pyhton3.12", "is no runtime", "`python`"),
        ("    runtime: golang", "is no runtime", "`go`"),
        ("    handler: a.b", "run or handler, not both", "two functions"),
        ("    secrets: [STRIPE_KEY]", "not the name of a Secret", "each of its keys"),
        ("    schedule: daily", "", ""),
        ("    env: {A=B: c}", "not the name of a variable", ""),
        ("    spec: {functionTimout: 1}", "unknown key", "`functionTimeout`"),
        ("    spec: {package: {subpath: a}}", "cannot be set here", "use path"),
        ("  Big_Name: {}", "not a valid name", "lower-case"),
        ("before: [migrate]", "before names \"migrate\", which is no function", "declare it"),
        ("checks: [api, api]", "checks names \"api\" twice", "remove"),
        ("function: {}", "unknown key function", "`functions`"),
    ] {
        let problems = problems(api(lines));
        let [error] = Vec::from_iter(problems.errors())[..] else { panic!("{lines}: {problems}") };
        let is_right = error.summary().starts_with("meitner.yaml:4: ") && error.message.contains(message);
        assert!(is_right && error.hint.as_deref().unwrap_or_default().contains(hint), "{lines}: {error}");
    }
}

#[test]
fn a_command_that_was_copied_from_a_web_page_is_warned_of() {
    let read = rendered(shop("functions:\n  web:\n    run: node\u{a0}server.js\n    runtime: node"));
    assert_eq!(warnings(&read), ["meitner.yaml:3: run holds a space that does not separate words"]);
}

#[test]
fn a_site_publishes_neither_the_description_nor_other_functions() {
    let file = "functions: {web: {static: .}, api: {path: api, run: node server.js}}";
    let read = rendered(shop(file).file("index.html", "hi").file("specs/env.yaml", ENVIRONMENT));
    let site = &read.bundle.function("web").unwrap().spec;
    let package = read.packages.iter().find(|it| it.name() == site.package.packageref.name).unwrap();
    assert_eq!(listing(package), "index.html=hi jobs/report.py=job server.js=web");
    assert!(site.is_static() && site.environment.name.is_empty() && !package.needs_build);
}

#[test]
fn a_file_that_says_nothing_or_is_misnamed_deploys_nothing() {
    assert_eq!(errors(shop("# nothing\n")), ["meitner.yaml is empty"]);
    assert_eq!(errors(shop("functions:\n")), ["meitner.yaml:1: meitner.yaml has no functions"]);
    assert_eq!(errors(shop("functions: {}\n---\nfunctions: {}\n")).len(), 1);
    assert!(rendered(shop("functions: {}")).bundle.functions.is_empty());
    for name in ["meitner.yml", "Meitner.yaml", "meitner.yaml.txt"] {
        let problems = problems(MemoryTree::new().file("server.js", "web").file(name, SHOP));
        assert!(problems.to_string().contains("rename it to meitner.yaml"), "{problems}");
    }
}

#[test]
fn the_docs_hold_the_generated_schema() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/meitner.schema.json");
    let generated = format!("{:#}\n", crate::json_schema());
    if std::env::var_os("UPDATE_CRDS").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(path).is_ok_and(|stored| stored == generated);
    assert!(is_current, "{path} is out of date; run UPDATE_CRDS=1 cargo test -p meitner-specs");
}
