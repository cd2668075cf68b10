//! Every refusal has a body that names its cause, and a request id.

use super::*;

fn assert_refused(answer: &Message, status: &str, reason: &str) {
    assert_eq!(answer.start, status);
    assert_eq!(answer.json()["reason"], reason);
    assert_eq!(answer.json()["requestId"], answer.header("x-fission-request-id").unwrap());
}

#[test]
fn a_request_that_cannot_be_parsed_is_told_why() {
    let bench = Setup::default().start();
    let cases = [
        ("GET /a b HTTP/1.1\r\n\r\n".to_owned(), "400", "bad_request"),
        ("GET /?q=\"a\" HTTP/1.1\r\n\r\n".to_owned(), "400", "bad_request"),
        ("GET / HTTP/1.1\r\nA: folded\r\n line\r\n\r\n".to_owned(), "400", "bad_request"),
        ("POST / HTTP/1.1\r\nContent-Length: many\r\n\r\n".to_owned(), "400", "bad_request"),
        (format!("GET / HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(1001)), "431", "head_too_large"),
        (format!("GET / HTTP/1.1\r\nA: {}\r\n\r\n", "b".repeat(200_000)), "431", "head_too_large"),
    ];
    for (request, status, reason) in cases {
        assert_refused(&bench.send(request).read_answer("GET").unwrap(), status, reason);
    }
}

#[test]
fn so_is_one_that_follows_a_good_request() {
    let bench = Setup::default().start();
    let mut client = bench.send(get("/readyz", "a"));
    assert_eq!(client.read_answer("GET").unwrap().start, "200");
    client.write("nonsense\r\n\r\n");
    assert_refused(&client.read_answer("GET").unwrap(), "400", "bad_request");
}

#[test]
fn a_tunnel_is_not_taken_for_a_refusal() {
    let bench = Setup::default().start();
    let mut client = bench.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
    let mut function = bench.accept();
    assert_eq!(function.read_request().unwrap().header("upgrade"), Some("tcp"));
    function.write("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n");
    assert_eq!(client.read_answer("GET").unwrap().start, "101");
    function.write("HTTP/1.1 400");
    assert_eq!(client.read_bytes(12).unwrap(), b"HTTP/1.1 400");
}

#[test]
fn a_function_is_never_offered_a_tunnel_for_http() {
    let bench = Setup::default().start();
    let _client = bench.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket, H2C\r\n\r\n");
    assert_eq!(bench.accept().read_request().unwrap().header("upgrade"), None);
}
