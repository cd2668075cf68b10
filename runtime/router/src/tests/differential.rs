//! Sends generated requests and answers through the router and through Go's `httputil.ReverseProxy`.
//!
//! What arrives must be the same, but for the differences that the manual lists.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

/// The headers that the router adds to a request, or sets in its own way.
const OF_REQUESTS: [&str; 7] =
    ["Host", "Baggage", "Forwarded", "X-Forwarded-Host", "X-Fission-*", "X-Meitner-*", "Expect"];
/// The same for an answer.
const OF_ANSWERS: [&str; 4] = ["X-Content-Type-Options", "Vary: Origin", "X-Fission-*", "X-Meitner-*"];
/// These say how a message is cut up or carried, which is each hop's own affair. A date is added where there is none.
const OF_THE_HOP: [&str; 5] = ["Content-Length", "Transfer-Encoding", "Trailer", "Connection", "Date"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Framing {
    None,
    Length,
    Chunks,
    ChunksAndTrailers,
}

#[derive(Clone, Debug)]
struct Generated {
    start: String,
    headers: Vec<String>,
    framing: Framing,
    body_bytes: usize,
}

impl Generated {
    /// `has_body` is false where the head describes a body that is not sent.
    fn bytes(&self, has_body: bool) -> Vec<u8> {
        let body: Vec<u8> = (0..self.body_bytes).map(|at| (at % 251) as u8).collect();
        let mut chunks = Vec::new();
        for chunk in body.chunks(7000) {
            chunks.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
        }
        let (framing, payload) = match self.framing {
            Framing::None if self.start.starts_with("HTTP/") => (String::new(), body),
            Framing::None => (String::new(), Vec::new()),
            Framing::Length => (format!("Content-Length: {}\r\n", body.len()), body),
            Framing::Chunks => ("Transfer-Encoding: chunked\r\n".into(), [&chunks[..], b"0\r\n\r\n"].concat()),
            Framing::ChunksAndTrailers => (
                "Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n".into(),
                [&chunks[..], b"0\r\nX-Sum: 7\r\n\r\n"].concat(),
            ),
        };
        let headers: String = self.headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!("{}\r\n{headers}{framing}\r\n", self.start);
        [head.as_bytes(), if has_body { &payload } else { &[] }].concat()
    }
}

fn message(start: impl Strategy<Value = String>, usual: &'static [&str]) -> impl Strategy<Value = Generated> {
    let header = prop_oneof![
        select(usual).prop_map(str::to_owned),
        "(X-A|x-a|X_b|X-[a-z!#$%&'*+.^`|~0-9]{1,4}):[ \t]{0,2}[ -~é\t]{0,20}",
        "X-Long: [a-z]{8000}",
    ];
    let many = select(&[0, 0, 0, 0, 120, 900][..]);
    let framing = select(&[Framing::None, Framing::Length, Framing::Chunks, Framing::ChunksAndTrailers][..]);
    let size = select(&[0, 1, 100, 16_384, 16_385, 300_000][..]);
    (start, vec(header, 0..6), many, framing, size).prop_map(|(start, mut headers, many, framing, body_bytes)| {
        headers.extend((0..many).map(|number| format!("X-N{number}: {number}")));
        Generated { start, headers, framing, body_bytes }
    })
}

fn requests() -> impl Strategy<Value = Generated> {
    let start = concat!(
        "(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS) (http://shop\\.example\\.com)?",
        r"(/(a|\.|\.\.||%2F|%2f|%20|%C3%A9|%FF|[!$&'()*+,;=:@~\[\]]){1,2}){1,3}",
        r"(\?(a=1|&|;|%zz|%20|é|[!$'()*+,/:?@\[\]^`{|}\\]){0,5})? HTTP/1\.1",
    );
    let usual = &[
        "Accept-Encoding: gzip, br",
        "Authorization: Bearer abc",
        "Cookie: a=1; b=2",
        "Cookie: c=3",
        "Connection: keep-alive, X-A",
        "Connection: close",
        "Keep-Alive: timeout=5",
        "Proxy-Authorization: Basic abc",
        "Proxy-Connection: keep-alive",
        "TE: trailers",
        "TE: gzip, trailers",
        "Range: bytes=0-3",
        "Expect: 100-continue",
        "Upgrade: tcp",
        "Connection: Upgrade\r\nUpgrade: websocket",
        "X-Forwarded-For: 192.0.2.1",
        "X-Forwarded-Proto: https",
        "X-Fission-Params-Id: forged",
        "X-Empty:",
    ];
    message(start, usual).prop_map(|mut request| {
        request.headers.insert(0, "Host: shop.example.com".into());
        request
    })
}

fn answers() -> impl Strategy<Value = Generated> {
    let start = concat!(
        "(HTTP/1\\.1 103 Early Hints\r\nLink: </a\\.css>\r\n\r\n)?",
        r"HTTP/1\.1 (200|201|204|206|299|301|304|400|404|418|500|503|599|999) (OK|Fine by me|)",
    );
    let usual = &[
        "Set-Cookie: a=1; Expires=Wed, 21 Oct 2026 07:28:00 GMT",
        "Set-Cookie: b=2",
        "Location: /elsewhere?a=b",
        "Content-Encoding: gzip",
        "Vary: Accept",
        "ETag: W/\"1\"",
        "Connection: X-A",
        "Keep-Alive: timeout=5",
        "Proxy-Authenticate: Basic",
        "Upgrade: h2",
        "Access-Control-Allow-Origin: *",
        "X-Folded: one\r\n two",
        "X-Empty:",
    ];
    message(start, usual).prop_map(|mut answer| {
        // With none, Go guesses a type from the body. It drops the type of a 304.
        if !answer.start.contains(" 304 ") {
            answer.headers.push("Content-Type: text/plain".into());
        }
        answer
    })
}

/// The function behind both proxies: it notes each request, and gives the answer that it has been handed.
#[derive(Default)]
struct Script {
    answer: Option<Generated>,
    seen: Option<Message>,
}

fn play_function(listener: TcpListener, script: Arc<Mutex<Script>>) {
    for stream in listener.incoming() {
        let mut socket = Socket::new(stream.unwrap());
        let script = script.clone();
        std::thread::spawn(move || {
            while let Some(request) = socket.read_request() {
                let answer = script.lock().unwrap().answer.clone().unwrap();
                let is_bodiless = [" 204 ", " 304 "].iter().any(|status| answer.start.contains(status));
                let has_body = !is_bodiless && !request.start.starts_with("HEAD ");
                script.lock().unwrap().seen = Some(request);
                socket.write(answer.bytes(has_body));
                if has_body && answer.framing == Framing::None {
                    return;
                }
            }
        });
    }
}

/// Go's proxy. It ends when this is dropped, which closes its input.
struct Peer {
    address: SocketAddr,
    process: Child,
}

impl Peer {
    fn start(backend: SocketAddr) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let program = directory.path().join("peer");
        let mut build = Command::new("go");
        build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/tests/peer")).env("CGO_ENABLED", "0");
        let status = build.args(["build", "-buildvcs=false", "-o"]).arg(&program).status();
        assert!(status.expect("this test needs Go, which tests/run installs").success());
        let mut command = Command::new(program);
        let mut process =
            command.arg(backend.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { address: line.parse().unwrap(), process }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}

/// Leaves out the headers that `ignored` names, and sorts the rest. Lines of one name keep their order.
fn comparable(mut message: Message, ignored: &[&str]) -> Message {
    message.headers.retain(|(name, value)| {
        !ignored.iter().chain(&OF_THE_HOP).any(|pattern| {
            let pattern = pattern.to_lowercase();
            let is_below = pattern.strip_suffix('*').is_some_and(|prefix| name.starts_with(prefix));
            is_below || pattern == *name || pattern == format!("{name}: {}", value.to_lowercase())
        })
    });
    message.headers.sort_by(|a, b| a.0.cmp(&b.0));
    message
}

/// What the function sees and what the client sees, through the proxy at `address`.
///
/// Go drops a request's trailers, and the router drops an answer's unless the client has asked for them.
fn through(address: SocketAddr, request: &Generated, script: &Mutex<Script>) -> (Option<Message>, Option<Message>) {
    let mut client = Socket::connect(address);
    client.write(request.bytes(true));
    let mut answer = client.read_answer(request.start.split(' ').next().unwrap());
    let wants_trailers = request.headers.iter().any(|line| line.starts_with("TE:"));
    if let Some(answer) = answer.as_mut().filter(|_| !wants_trailers) {
        answer.trailers.clear();
    }
    let seen = script.lock().unwrap().seen.take().map(|seen| Message { trailers: Vec::new(), ..seen });
    (seen.map(|seen| comparable(seen, &OF_REQUESTS)), answer.map(|answer| comparable(answer, &OF_ANSWERS)))
}

/// The parts in which two messages differ. Printed whole, they would be too long to read.
fn differences(ours: Option<Message>, theirs: Option<Message>) -> Vec<String> {
    let parts = |message: Option<Message>| {
        let Some(Message { start, headers, body, trailers }) = message else { return vec!["nothing".into()] };
        let mut parts = vec![start, format!("{} bytes, {}", body.len(), meitner_wire::digest::sha256(&body))];
        parts.extend(headers.iter().map(|(name, value)| format!("{name}: {value}")));
        parts.extend(trailers.iter().map(|(name, value)| format!("trailer {name}: {value}")));
        parts
    };
    let (ours, theirs) = (parts(ours), parts(theirs));
    let pairs = (0..ours.len().max(theirs.len())).map(|at| (ours.get(at), theirs.get(at)));
    let unequal = pairs.filter(|(ours, theirs)| ours != theirs);
    unequal.take(3).map(|(ours, theirs)| format!("{:.200}", format!("ours {ours:?}, Go's {theirs:?}"))).collect()
}

#[test]
fn what_gos_proxy_passes_on_ours_does() {
    let bench = Setup::default().start();
    let script = Arc::new(Mutex::new(Script::default()));
    let (listener, played) = (bench.function.try_clone().unwrap(), script.clone());
    std::thread::spawn(move || play_function(listener, played));
    let peer = Peer::start(bench.function.local_addr().unwrap());

    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..ProptestConfig::default()
    };
    let result = TestRunner::new(config).run(&(requests(), answers()), |(request, answer)| {
        script.lock().unwrap().answer = Some(answer);
        let (our_request, our_answer) = through(bench.address, &request, &script);
        let (gos_request, gos_answer) = through(peer.address, &request, &script);
        prop_assert!(gos_request.is_some(), "Go refuses the request");
        prop_assert_eq!(differences(our_request, gos_request), [""; 0], "in the request");
        prop_assert_eq!(differences(our_answer, gos_answer), [""; 0], "in the answer");
        Ok(())
    });
    if let Err(failure) = result {
        panic!("{:.3000}", failure.to_string());
    }
}

#[test]
fn the_manual_lists_each_header_that_differs() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/runtime.md")).unwrap();
    for header in OF_REQUESTS.iter().chain(&OF_ANSWERS) {
        assert!(manual.contains(&format!("`{header}`")), "{header}");
    }
}
