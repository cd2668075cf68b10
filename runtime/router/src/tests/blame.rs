//! A failure is charged to whoever caused it: the function, the platform or the client.

use meitner_wire::link::Returned;

use super::*;

const STALLED_UPLOAD: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 100000\r\n\r\nthe start";
const FAILED: &str = "HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n";

/// Its timeout is short, but leaves a busy machine the time for a whole exchange.
fn impatient() -> Bench {
    Setup { function: json!({"functionTimeout": 3}), ..Setup::default() }.start()
}

impl Bench {
    /// The requests and errors in the first report on the Release.
    fn charged(&self) -> (u64, u64) {
        self.await_message(|message| match message {
            ToExecutor::Return { why: Returned::Spent, .. } => panic!("a healthy instance was given up"),
            ToExecutor::Usage { releases, .. } => releases.first().map(|usage| (usage.requests, usage.errors)),
            _ => None,
        })
    }

    fn excused(&self) -> u64 {
        self.router.traffic("shop")[0].excused
    }
}

#[test]
fn the_functions_own_failures_count() {
    let bench = Setup::default().start();
    assert_eq!(bench.exchange(&get("/", "a"), FAILED).start, "500");
    assert_eq!(bench.charged(), (1, 1));

    let bench = Setup { refusal: Some(Refusal::Broken), ..Setup::default() }.start();
    assert_eq!(bench.send(get("/", "a")).read_answer("GET").unwrap().start, "502");
    assert_eq!(bench.charged(), (1, 1));
}

#[test]
fn the_platforms_failures_count_for_nothing() {
    for (refusal, status) in [(Refusal::Unavailable, "503"), (Refusal::TimedOut, "504")] {
        let bench = Setup { refusal: Some(refusal), ..Setup::default() }.start();
        assert_eq!(bench.send(get("/", "a")).read_answer("GET").unwrap().start, status);
        assert_eq!(bench.excused(), 1);
    }
}

#[test]
fn clients_that_stall_in_an_upload_get_408_and_count_for_nothing() {
    let bench = impatient();
    for _ in 0..4 {
        let mut client = bench.send(STALLED_UPLOAD);
        let _function = bench.accept();
        assert_eq!(client.read_answer("POST").unwrap().start, "408");
    }
    bench.exchange(&get("/", "a"), OK);
    assert_eq!(bench.charged(), (1, 0));
}

#[test]
fn a_function_that_gives_up_on_a_stalled_client_is_not_charged() {
    let bench = Setup::default().start();
    let mut client = bench.send(STALLED_UPLOAD);
    let mut function = bench.accept();
    function.read_head().unwrap();
    std::thread::sleep(Duration::from_millis(1500));
    function.write(FAILED);
    assert_eq!(client.read_answer("POST").unwrap().start, "500");
    assert_eq!(bench.excused(), 1);
}

#[test]
fn a_function_cannot_speak_as_the_router() {
    let forged = "HTTP/1.1 503 Service Unavailable\r\nX-Fission-Component: router\r\nContent-Length: 0\r\n\r\n";
    let answer = Setup::default().start().exchange(&get("/", "a"), forged);
    assert_eq!((answer.start.as_str(), answer.header("x-fission-component")), ("503", None));
}

#[test]
fn a_client_that_hangs_up_keeps_its_slot_until_the_function_answers() {
    let bench = Setup::default().start();
    let client = bench.send(get("/first", "a"));
    let mut function = bench.accept();
    function.read_request().unwrap();
    bench.await_message(|message| matches!(message, ToExecutor::Demand { slots: 0, .. }).then_some(()));
    drop(client);

    let mut next = bench.send(get("/second", "a"));
    // One request in flight, and one that waits.
    bench.await_message(|message| matches!(message, ToExecutor::Demand { slots: 2, .. }).then_some(()));
    std::thread::sleep(Duration::from_millis(200));
    bench.function.set_nonblocking(true).unwrap();
    assert!(bench.function.accept().is_err(), "the second request ran beside the first");

    bench.function.set_nonblocking(false).unwrap();
    function.write("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    let mut function = bench.accept();
    assert_eq!(function.read_request().unwrap().start, "GET /second");
    function.write(OK);
    assert_eq!(next.read_answer("GET").unwrap().start, "200");
}

#[test]
fn a_stuck_instance_is_replaced_though_every_client_gives_up_first() {
    let bench = impatient();
    let mut stuck = Vec::new();
    for _ in 0..3 {
        let _client = bench.send(get("/", "a"));
        let mut function = bench.accept();
        function.read_request().unwrap();
        stuck.push(function);
    }
    bench.await_message(|message| matches!(message, ToExecutor::Return { why: Returned::Spent, .. }).then_some(()));
}

#[test]
fn an_answer_that_cuts_an_upload_short_reaches_the_client() {
    let bench = Setup::default().start();
    for _ in 0..20 {
        let stream = std::net::TcpStream::connect(bench.address).unwrap();
        let mut sender = Socket::new(stream.try_clone().unwrap());
        sender.write("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 20000000\r\n\r\n");
        std::thread::spawn(move || sender.write(vec![0; 20_000_000]));
        let mut function = bench.accept();
        function.read_head().unwrap();
        function.read_bytes(200_000).unwrap();
        function.write("HTTP/1.1 413 Payload Too Large\r\nContent-Length: 3\r\n\r\nbig");
        drop(function);
        let answer = Socket::new(stream).read_answer("POST").unwrap();
        assert_eq!((answer.start.as_str(), &answer.body[..]), ("413", &b"big"[..]));
    }
}
