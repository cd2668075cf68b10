use super::*;

/// The warnings, with their hints, for triggers named `a`, `b` and so on. Each is for GET unless it says otherwise.
fn warnings_of(routes: &[&str]) -> Vec<String> {
    let triggers = routes.iter().zip('a'..).map(|(fields, name)| {
        let method = if fields.contains("method") { "" } else { "method: GET, " };
        format!("--- {{kind: HTTPTrigger, metadata: {{name: {name}}}, spec: {{{method}functionref: {{name: hello}}, {fields}}}}}\n")
    });
    let result = rendered(hello().file("specs/r.yaml", String::from_iter(triggers)));
    result.warnings.iter().map(|it| format!("{}; {}", it.summary(), it.hint.as_ref().unwrap())).collect()
}

#[test]
fn another_routers_notation_is_a_literal_path_and_a_warning() {
    let cases = [
        ("relativeurl: '/orders/:id'", "`:id` matches only that very text; write a variable as {id}"),
        ("relativeurl: '/orders/<int:id>/items'", "write a variable as {id}"),
        ("relativeurl: '/{shop}/[id]'", "write a variable as {id}"),
        ("relativeurl: '/files/*'", "use `prefix` with no star"),
        ("prefix: '/users/{id}'", "a prefix has no variables"),
        ("relativeurl: '/search?q={q}'", "no part of its path"),
    ];
    for (route, expected) in cases {
        let warnings = warnings_of(&[route]);
        assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}");
    }
    assert_eq!(warnings_of(&["relativeurl: '/jobs/{id}:cancel'", "relativeurl: '/v1/a:b/{x:.*}'"]), [""; 0]);
}

#[test]
fn a_route_that_can_never_match_warns() {
    let cases: [(&[&str], &str); 5] = [
        (
            &["prefix: /api", "relativeurl: '/{path:.*}'"],
            "r.yaml:1: this route can never match, because HTTPTrigger \"b\"",
        ),
        (
            &["relativeurl: '/u/{id:[0-9a-f]+}'", "relativeurl: '/u/{id:[0-9]+}'"],
            "r.yaml:2: this route can never match",
        ),
        (&["relativeurl: '/u/{id:[^/]+}'", "relativeurl: '/u/{id}'"], "r.yaml:2: this route can never match"),
        (
            &["relativeurl: '/{a:x}'", "relativeurl: '/{a:y}'", "relativeurl: '/{a:x|y}'"],
            "r.yaml:3: this route can never",
        ),
        (&["relativeurl: '/u/{id:^[0-9]+$}'"], "it takes no `^` or `$`"),
    ];
    for (routes, expected) in cases {
        let warnings = warnings_of(routes);
        assert!(warnings.len() == 1 && warnings[0].contains(expected), "{warnings:?}");
    }
}

#[test]
fn routes_that_only_overlap_do_not_warn() {
    let cases: [&[&str]; 5] = [
        &["relativeurl: '/{all:.*}'", "relativeurl: '/u/{id}'", "relativeurl: '/u/{id:[0-9]+}'", "relativeurl: /u/me"],
        &["relativeurl: '/u/{id:[0-9]+}'", "relativeurl: '/u/{id:[0-9a-f]+}'", "prefix: /u/"],
        &["relativeurl: '/{all:.*}'", "prefix: /api, methods: [GET, POST]"],
        &["relativeurl: '/{all:.*}'", "prefix: /api, host: api.example.com"],
        &["relativeurl: '/{word:[a-z]+}'", "relativeurl: '/{word:[a-zé]+}'"],
    ];
    for routes in cases {
        assert_eq!(warnings_of(routes), [""; 0]);
    }
}
