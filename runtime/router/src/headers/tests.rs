use super::*;

fn map(fields: &[(&str, &str)]) -> HeaderMap {
    fields.iter().map(|(name, value)| (name.parse().unwrap(), text(value))).collect()
}

fn passed_by(is_platform: bool, version: Version, fields: &[(&str, &str)]) -> HeaderMap {
    let (mut head, ()) = http::Request::get("/a?b").version(version).body(()).unwrap().into_parts();
    head.headers = map(fields);
    for_function(&head, Caller { address: &text("127.0.0.1"), is_platform }, &text("id"), None)
}

fn passed(fields: &[(&str, &str)]) -> HeaderMap {
    passed_by(false, Version::HTTP_11, fields)
}

#[test]
fn a_request_keeps_a_usable_id_and_otherwise_gets_a_random_uuid() {
    assert_eq!(request_id(&map(&[("x-fission-request-id", "mine")])), "mine");
    for unusable in ["", "é", &"x".repeat(MAX_ID_BYTES + 1)] {
        let id = request_id(&map(&[("x-fission-request-id", unusable)]));
        let parsed = Uuid::try_parse_ascii(id.as_bytes()).unwrap();
        assert_eq!(parsed.get_version_num(), 4);
        assert_eq!(id, parsed.to_string());
        assert_ne!(id, request_id(&HeaderMap::new()));
    }
}

#[test]
fn a_client_cannot_set_the_platforms_headers_in_any_spelling() {
    for name in ["x-fission-params-id", "x_fission_params_id", "x.meitner.token", "x-fission-timer-name"] {
        assert!(!passed(&[(name, "1")]).contains_key(name), "{name}");
    }
    assert!(passed(&[("x-fissionable", "1")]).contains_key("x-fissionable"));
}

#[test]
fn a_signed_caller_may_name_its_trigger_and_nothing_more() {
    let names = ["x-fission-timer-name", "x-fission-auth-signature", "x-fission-function-name", "x-meitner-token"];
    let headers = passed_by(true, Version::HTTP_11, &names.map(|name| (name, "1")));
    assert_eq!(names.map(|name| headers.contains_key(name)), [true, false, false, false]);
}

#[test]
fn what_describes_one_connection_passes_in_neither_direction() {
    let fields =
        [("connection", "close, Mine"), ("mine", "1"), ("transfer-encoding", "chunked"), ("content-length", "1")];
    let request = passed(&fields);
    assert!(fields.iter().all(|(name, _)| !request.contains_key(*name)), "{request:?}");
    let mut answer = map(&fields);
    answer.insert("etag", text("1"));
    remove_hop_by_hop(&mut answer);
    assert_eq!(answer, map(&[("etag", "1")]));
}

#[test]
fn the_function_learns_the_client_and_its_host_unless_a_proxy_has_said_so() {
    let direct = passed(&[("host", "shop.test")]);
    assert_eq!(direct["x-forwarded-for"], "127.0.0.1");
    assert_eq!(direct["x-forwarded-host"], "shop.test");
    assert_eq!(direct["forwarded"], "host=shop.test;");
    assert_eq!(direct["x-fission-full-url"], "/a?b");
    let proxied = passed(&[("host", "router"), ("x-forwarded-host", "shop.test"), ("x-forwarded-for", "::1")]);
    assert_eq!(proxied["x-forwarded-for"], "::1, 127.0.0.1");
    assert_eq!(proxied["x-forwarded-host"], "shop.test");
    assert!(!proxied.contains_key("forwarded"));
}

#[test]
fn the_cookies_of_http2_become_one_header() {
    let headers = passed_by(false, Version::HTTP_2, &[("cookie", "a=1"), ("cookie", "b=2")]);
    assert_eq!(Vec::from_iter(headers.get_all(COOKIE)), ["a=1; b=2"]);
}

#[test]
fn a_function_cannot_name_a_release_or_a_request() {
    let mut answer = map(&[("x-meitner-release", "a"), ("x-meitner-commit", "a"), ("x-fission-request-id", "a")]);
    finish_response(&mut answer, text("id"), &[]);
    assert!(!answer.contains_key(RELEASE) && !answer.contains_key(COMMIT));
    assert_eq!(Vec::from_iter(answer.get_all(REQUEST_ID)), ["id"]);
}

#[test]
fn no_text_can_end_a_header_line() {
    assert_eq!(text("a\r\nb: c"), "a%0D%0Ab: c");
}
