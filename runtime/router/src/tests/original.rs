//! What a function with `originalRequest` gets.

use super::*;

fn with_route(mut trigger: Value) -> Bench {
    trigger["method"] = json!("GET");
    Setup { function: json!({"originalRequest": true}), triggers: vec![trigger], ..Setup::default() }.start()
}

fn received(bench: &Bench, request: &str) -> Message {
    let mut client = bench.send(request);
    let mut function = bench.accept();
    let received = function.read_request().unwrap();
    function.write("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    assert_eq!(client.read_answer("GET").unwrap().start, "204");
    received
}

#[test]
fn every_kind_of_route_passes_the_path_and_the_host_as_they_were_sent() {
    for trigger in [json!({"prefix": "/api"}), json!({"relativeurl": "/api/{rest:.*}"})] {
        let request = received(&with_route(trigger), &get("/%61pi/a%2Fb//c/?x=%20&x", "Shop.test:8443"));
        assert_eq!(request.start, "GET /%61pi/a%2Fb//c/?x=%20&x");
        assert_eq!(request.header("host"), Some("Shop.test:8443"));
    }
}

#[test]
fn the_host_is_the_one_that_was_routed() {
    let bench = with_route(json!({"prefix": "/"}));
    for request in [get("http://shop.test/a", "other.test"), get("/a", "shop.test\r\nX-Forwarded-Host: other.test")] {
        let request = received(&bench, &request);
        assert_eq!((request.start.as_str(), request.header("host")), ("GET /a", Some("shop.test")));
    }
    let pod = bench.function.local_addr().unwrap().to_string();
    assert_eq!(received(&bench, "GET /a HTTP/1.0\r\n\r\n").header("host"), Some(pod.as_str()));
}

#[test]
fn the_scheme_is_the_one_that_the_first_proxy_names() {
    let bench = with_route(json!({"prefix": "/"}));
    for (header, scheme) in [
        ("Accept: */*", "http"),
        ("X-Forwarded-Proto: https", "https"),
        ("X-Forwarded-Proto: HTTPS, http", "https"),
        ("X-Forwarded-Proto: wss", "https"),
        ("X-Forwarded-Proto: javascript", "http"),
        ("Forwarded: for=192.0.2.1; Proto=\"https\", proto=http", "https"),
    ] {
        let request = received(&bench, &get("/", &format!("shop.test\r\n{header}")));
        assert_eq!(request.header("x-forwarded-proto"), Some(scheme), "{header}");
    }
}

#[test]
fn an_exact_route_does_not_open_the_paths_that_load_code() {
    let bench = with_route(json!({"relativeurl": "/{any:.*}"}));
    assert_eq!(bench.send(get("/v2/specialize", "a")).read_answer("GET").unwrap().start, "404");
}
