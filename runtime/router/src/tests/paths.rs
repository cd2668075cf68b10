//! Which of the router's own paths a route can have.

use super::*;

fn with_route(mut trigger: Value) -> Bench {
    trigger["method"] = json!("GET");
    Setup { triggers: vec![trigger], ..Setup::default() }.start()
}

fn is_the_routers(bench: &Bench, path: &str, host: &str) -> bool {
    let answer = bench.send(get(path, host)).read_answer("GET").unwrap();
    answer.start == "200" && answer.header("x-meitner-release").is_none()
}

#[test]
fn a_site_can_have_a_home_page() {
    for trigger in [json!({"relativeurl": "/"}), json!({"prefix": "/"})] {
        assert_eq!(with_route(trigger).exchange(&get("/", "a"), OK).body, b"mine");
    }
}

#[test]
fn with_no_route_the_root_answers_health_checks() {
    assert!(is_the_routers(&with_route(json!({"relativeurl": "/a"})), "/", "a"));
}

#[test]
fn a_route_with_a_host_has_the_routers_paths_at_that_host_only() {
    let bench = with_route(json!({"prefix": "/", "host": "shop.example.com"}));
    for path in ["/readyz", "/router-healthz", "/_version"] {
        assert_eq!(bench.exchange(&get(path, "shop.example.com"), OK).body, b"mine", "{path}");
        assert!(is_the_routers(&bench, path, "other.example.com"), "{path}");
    }
}

#[test]
fn no_route_can_answer_a_probe() {
    for host in ["", "10.244.0.7:8888"] {
        let bench = with_route(json!({"prefix": "/", "host": host}));
        assert!(is_the_routers(&bench, "/readyz", "10.244.0.7:8888"), "{host}");
    }
}

fn preflight(address: SocketAddr, path: &str, host: &str) -> Message {
    let asks = "Origin: https://app.example\r\nAccess-Control-Request-Method: GET";
    let mut client = Socket::connect(address);
    client.write(format!("OPTIONS {path} HTTP/1.1\r\nHost: {host}\r\n{asks}\r\n\r\n"));
    client.read_answer("OPTIONS").unwrap()
}

#[test]
fn a_preflight_for_one_of_the_routers_paths_is_refused_unless_a_route_with_a_host_has_it() {
    let open = |host| json!({"prefix": "/", "method": "GET", "host": host, "corsConfig": {"allowOrigins": ["*"]}});
    let bench = Setup { triggers: vec![open("shop.example.com"), open("")], ..Setup::default() }.start();
    for path in ["/readyz", "/router-healthz", "/_version"] {
        let refused = preflight(bench.address, path, "other.example.com");
        assert_eq!((&*refused.start, refused.header("access-control-allow-origin")), ("403", None), "{path}");
        assert_eq!(preflight(bench.address, path, "shop.example.com").start, "204", "{path}");
    }
}

#[test]
fn the_internal_port_refuses_a_preflight() {
    let settings = Settings { keyring: Some(super::calls::keyring()), ..Settings::default() };
    let bench = Setup { settings, ..Setup::default() }.start();
    assert_eq!(preflight(bench.serve_internal(), "/fission-function/shop/f", "a").start, "403");
}
