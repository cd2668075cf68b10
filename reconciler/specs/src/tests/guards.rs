//! No mistake in a route's `auth` or `rateLimit` is a mere warning.

use super::*;

fn with_route(fields: &str) -> MemoryTree {
    let head = "kind: HTTPTrigger\nmetadata: {name: admin}\nspec:\n  functionref: {name: hello}\n  method: GET";
    hello().file("specs/admin.yaml", format!("{head}\n  prefix: /admin\n{fields}\n"))
}

#[test]
fn a_mistyped_guard_is_an_error() {
    for (fields, expected) in [
        ("  auht: {apiKey: {secret: keys}}", "unknown field spec.auht, which would leave the route open"),
        ("auth: {apiKey: {secret: keys}}", "unknown field auth, which would leave"),
        ("  apiKey: {secret: keys}", "unknown field spec.apiKey, which would leave"),
        ("  auth:", "spec.auth is empty"),
        ("  auth: {}", "auth is empty"),
        ("  auth: true", "must be a mapping"),
        ("  auth: {apiKey: {secret: keys}, jwt: }", "spec.auth.jwt is empty"),
        ("  auth: {apiKey: {secret: keys, heder: X-Key}}", "unknown key spec.auth.apiKey.heder"),
        ("  auth: {jwt: {issuer: 'https://id.example', audience: a, scope: admin}}", "spec.auth.jwt.scope"),
        ("  rateLimit: {requests: 5, per: 1m, burst: 2}", "unknown key spec.rateLimit.burst"),
    ] {
        let errors = errors(with_route(fields));
        assert!(errors.iter().any(|it| it.contains("specs/admin.yaml:7") && it.contains(expected)), "{errors:?}");
    }
}

#[test]
fn a_guarded_route_that_an_open_one_hides_is_an_error() {
    let open = "{kind: HTTPTrigger, metadata: {name: all}, spec: {relativeurl: '/{p:.*}', method: GET, functionref: {name: hello}}}";
    let errors = errors(with_route("  auth: {apiKey: {secret: keys}}").file("specs/all.yaml", open));
    assert!(errors[0].contains("can never match"), "{errors:?}");
}

#[test]
fn an_overlay_opens_a_route_only_by_saying_null() {
    let overlaid = |value: &str| {
        let patch = format!("kind: HTTPTrigger\nmetadata: {{name: admin}}\nspec:\n  auth: {value}\n");
        let tree = with_route("  auth: {apiKey: {secret: keys}}").file("overlays/test/admin.yaml", patch);
        try_with(tree, &Options { overlay: Some("test".into()), ..Options::default() })
    };
    assert!(overlaid("").is_err());
    assert_eq!(overlaid("null").ok().unwrap().bundle.http_triggers[0].spec.auth, None);
}

#[test]
fn a_guarded_route_is_never_skipped_for_its_kind() {
    let mistyped = "kind: HttpTrigger\nspec: {functionref: {name: hello}, auth: {apiKey: {secret: keys}}}";
    assert!(errors(hello().file("specs/admin.yaml", mistyped))[0].contains("is no HTTPTrigger"));
}

#[test]
fn the_app_file_is_as_strict() {
    for fields in ["auht: {apiKey: {secret: k}}", "auth: ", "auth: {}", "auth: {apiKey: }", "auth: {jwt: {issuer: i}}"]
    {
        let file = format!("functions:\n  a:\n    handler: a.sh\n    routes: [{{path: /*, {fields} }}]\n");
        let errors = errors(MemoryTree::new().file("meitner.yaml", file).file("a.sh", "echo"));
        assert!(errors.iter().all(|it| it.contains("meitner.yaml:4")), "{errors:?}");
    }
}
