//! Async calls, topics and runs, from acceptance to lookup, with the real store.

use std::time::SystemTime;

use meitner_crds::Bundle;
use meitner_store::{Location, Store};
use meitner_store_protocol::jobs::{Destination, ListJobs, Work};
use meitner_store_protocol::workers::{LeaseJobs, WorkerKind};
use meitner_wire::auth::Service;
use meitner_wire::digest::sha256;
use tempfile::TempDir;

use super::calls::{grant, keyring, send};
use super::fixtures::{catalog, release, trigger};
use super::*;

const ASYNC: &str = "X-Fission-Invoke-Mode: async\r\n";

/// A router with a store.
pub(super) struct Rig {
    pub bench: Bench,
    internal: SocketAddr,
    store: Store,
    _directory: TempDir,
}

pub(super) fn object(name: &str, spec: Value) -> Value {
    json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

/// A Release with a bundle that is given as JSON.
pub(super) fn release_with(name: &str, bundle: Value) -> Arc<LoadedRelease> {
    let bundle: Bundle = from_value(bundle).unwrap();
    Arc::new(LoadedRelease::new(release(name, &[]).release.clone(), bundle))
}

/// The Release `shop-1`, with the function `f` behind these triggers.
fn shop(function: Value, triggers: &[Value]) -> Arc<LoadedRelease> {
    let triggers = triggers.iter().enumerate().map(|(number, spec)| trigger(&format!("t{number}"), spec.clone()));
    release_with("shop-1", json!({"functions": [object("f", function)], "httpTriggers": Vec::from_iter(triggers)}))
}

/// `start` is the method and the path. Each of `headers` ends its line.
fn request(start: &str, headers: &str, body: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: shop.example\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

fn location(accepted: &Message) -> &str {
    assert_eq!(accepted.start, "202", "{}", String::from_utf8_lossy(&accepted.body));
    accepted.header("location").unwrap()
}

impl Rig {
    pub fn start(catalog: &Catalog) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = Location::Sqlite(directory.path().join("store.db"));
        let store = Store::open(file, meitner_store::Settings::default(), &mut Registry::default()).unwrap();
        let settings = Settings { keyring: Some(keyring()), store: Some(store.client()), ..Settings::default() };
        let bench = Setup { settings, ..Setup::default() }.start();
        bench.router.switch_to(catalog);
        Self { internal: bench.serve_internal(), bench, store, _directory: directory }
    }

    fn start_worker(&self) {
        self.bench._runtime.spawn(self.bench.router.clone().work(CancellationToken::new()));
    }

    fn as_client(&self, start: &str, headers: &str, body: &str) -> Message {
        self.bench.send(request(start, headers, body)).read_answer("GET").unwrap()
    }

    /// A request of the function `web` of a track to `MEITNER_URL`.
    pub fn as_function(&self, track: &str, start: &str, headers: &str, body: &str) -> Message {
        let start = start.replacen(' ', &format!(" /grant/{}", grant("shop", Some(track))), 1);
        send(self.internal, request(&start, headers, body)).read_answer("GET").unwrap()
    }

    fn as_component(&self, start: &str, headers: &str, body: &str) -> Message {
        let (method, path) = start.split_once(' ').unwrap();
        let method: http::Method = method.parse().unwrap();
        let signature = keyring().sign(Service::RouterInternal, None, &method, path, &sha256(body), SystemTime::now());
        let lines = signature.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap()));
        send(self.internal, request(start, &(String::from_iter(lines) + headers), body)).read_answer("GET").unwrap()
    }

    /// Has the function answer its next request with a status and JSON, and returns that request.
    fn play_function(&self, status: u16, body: &str) -> Message {
        let mut function = self.bench.accept();
        let seen = function.read_request().unwrap();
        let head = format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Type: application/json");
        function.write(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
        seen
    }

    /// What a client is shown of a job or a run, once that has ended.
    fn await_end(&self, location: &str) -> Value {
        let looks = std::iter::repeat_with(|| {
            std::thread::sleep(Duration::from_millis(10));
            self.as_client(&format!("GET {location}"), "", "").json()
        });
        looks.take(6000).find(|shown| shown["status"] == "succeeded" || shown["status"] == "failed").unwrap()
    }

    /// The calls of a function, or with no name, the requests for jobs and runs.
    fn count_calls(&self, function: &str) -> u64 {
        self.bench.router.traffic("shop").iter().filter(|it| it.function == function).map(|it| it.calls).sum()
    }

    fn count_jobs(&self) -> usize {
        let (client, listing) = (self.store.client(), ListJobs { limit: 100, ..ListJobs::default() });
        self.bench._runtime.block_on(client.call(listing)).unwrap().items.len()
    }
}

#[test]
fn an_async_routes_function_gets_the_request_later_and_the_client_can_read_its_answer() {
    let route = json!({"relativeurl": "/orders/{id}", "method": "PUT", "invocationMode": "async"});
    let rig = Rig::start(&catalog(&[&shop(json!({"originalRequest": true}), &[route])]));
    let headers = "Traceparent: 00-1-2-01\r\nX-Meitner-Caller: forged\r\nX-Fission-Invocation-Attempt: 9\r\n";
    let accepted = rig.as_client("PUT /orders/7?a=b", &format!("{headers}Accept-Encoding: gzip\r\n"), "hi");
    let lookup = location(&accepted);
    let id = format!("asyncinv/{}", lookup.strip_prefix("/.meitner/jobs/").unwrap());
    assert_eq!(accepted.json(), json!({"invocationId": id}));
    assert_eq!(rig.as_client(&format!("GET {lookup}"), "", "").json()["status"], "pending");

    rig.start_worker();
    let seen = rig.play_function(201, r#"{"ok":true}"#);
    assert_eq!((&*seen.start, &seen.body[..]), ("PUT /orders/7?a=b", &b"hi"[..]));
    for (name, expected) in [
        ("host", Some("shop.example")),
        ("x-fission-params-id", Some("7")),
        ("x-fission-invocation-id", Some(id.as_str())),
        ("x-fission-invocation-attempt", Some("1")),
        ("x-fission-request-id", accepted.header("x-fission-request-id")),
        ("traceparent", Some("00-1-2-01")),
        ("baggage", Some("meitner-release=shop-1")),
        ("x-meitner-caller", None),
        ("accept-encoding", None),
    ] {
        assert_eq!(seen.header(name), expected, "{name}");
    }
    let result = json!({"status": 201, "contentType": "application/json", "body": {"ok": true}});
    assert_eq!(rig.await_end(lookup)["result"], result);
    assert_eq!((rig.count_calls(""), rig.count_calls("f")), (1, 1));
}

#[test]
fn a_clients_header_counts_only_for_a_function_that_has_invocation() {
    let routes = [json!({"relativeurl": "/x"})];
    let rig = Rig::start(&catalog(&[&shop(json!({}), &routes)]));
    assert_eq!(rig.bench.exchange(&request("GET /x", ASYNC, ""), OK).start, "200");
    assert_eq!(rig.as_function("shop", "POST /call/f", ASYNC, "").start, "202");
    rig.bench.router.switch_to(&catalog(&[&shop(json!({"invocation": {}}), &routes)]));
    assert_eq!(rig.as_client("GET /x", "X-Fission-Invoke-Mode: ASYNC\r\n", "").start, "202");
}

#[test]
fn a_dedup_key_is_its_senders_own_and_a_refused_request_makes_no_job() {
    let auth = json!({"apiKey": {"secret": "keys"}});
    let routes = [
        json!({"relativeurl": "/guarded", "invocationMode": "async", "auth": auth}),
        json!({"relativeurl": "/open", "invocationMode": "async"}),
    ];
    let rig = Rig::start(&catalog(&[&shop(json!({}), &routes)]));
    rig.bench.give_keys("keys", &[("ada", "a"), ("bob", "b")]);
    let with = |header: &str| format!("X-Fission-Dedup-Key: order-7\r\n{header}");
    let adas = rig.as_client("GET /guarded", &with("X-API-Key: a\r\n"), "");
    assert_eq!(location(&adas), location(&rig.as_client("GET /guarded", &with("X-API-Key: a\r\n"), "")));
    location(&rig.as_client("GET /guarded", &with("X-API-Key: b\r\n"), ""));
    location(&rig.as_client("GET /open", &with(""), ""));
    location(&rig.as_function("shop", "GET /call/f", &with(ASYNC), ""));
    assert_eq!(rig.as_client("GET /guarded", "", "").start, "401");
    assert_eq!(rig.as_client("GET /open", "X-Meitner-Delay: soon\r\n", "").start, "400");
    assert_eq!(rig.as_function("shop", "GET /call/f/specialize", ASYNC, "").start, "404");
    let large = rig.as_component("POST /fission-function/shop/f", ASYNC, &"x".repeat((256 << 10) + 1));
    assert_eq!((&*large.start, &large.body[..]), ("413", &b"request body exceeds the async invocation limit\n"[..]));
    assert_eq!(rig.count_jobs(), 4);
}

#[test]
fn only_a_component_makes_a_call_repeatable_and_its_id_does_not_tell_the_jobs() {
    let rig = Rig::start(&catalog(&[&shop(json!({}), &[])]));
    let id = "0123456789abcdef0123456789abcdef";
    let headers = format!("{ASYNC}X-Meitner-Work-Id: {id}\r\n");
    for _ in 0..2 {
        assert!(!location(&rig.as_component("POST /fission-function/shop/f", &headers, "")).contains(id));
        location(&rig.as_function("shop", "POST /call/f", &headers, ""));
    }
    assert_eq!(rig.count_jobs(), 3);
}

#[test]
fn an_app_keeps_each_path_that_is_no_lookup() {
    let rig = Rig::start(&catalog(&[&shop(json!({}), &[json!({"prefix": "/"})])]));
    let unknown = format!("/.meitner/jobs/{}", "a".repeat(32));
    assert_eq!(rig.as_client(&format!("GET {unknown}"), "", "").start, "404");
    for path in ["/.meitner/jobs/7", "/.meitner/runs/123e4567-e89b-12d3-a456-426614174000", "/.meitner/x"] {
        assert_eq!(rig.bench.exchange(&get(path, "shop.example"), OK).start, "200", "{path}");
    }
    let without_store = Setup::default().start();
    assert_eq!(without_store.exchange(&get(&unknown, "shop.example"), OK).start, "200");
}

#[test]
fn with_no_store_an_async_route_says_so_as_fission_does() {
    let triggers = vec![json!({"prefix": "/", "method": "GET", "invocationMode": "async"})];
    let bench = Setup { triggers, ..Setup::default() }.start();
    let answer = bench.send(get("/", "shop.example")).read_answer("GET").unwrap();
    assert_eq!((&*answer.start, &answer.body[..]), ("501", &b"async invocation is not enabled on this cluster\n"[..]));
}

#[test]
fn a_dead_letter_hides_its_error_from_clients_and_can_be_redriven() {
    let rig = Rig::start(&catalog(&[&shop(json!({"invocation": {"retry": {"maxAttempts": 1}}}), &[])]));
    let accepted = rig.as_function("shop", "POST /call/f/pay?a=b", ASYNC, "hi");
    let (lookup, id) = (location(&accepted), accepted.header("x-fission-invocation-id").unwrap());
    rig.start_worker();
    rig.play_function(500, "{}");
    let shown = rig.await_end(lookup);
    assert_eq!((&shown["reason"], shown.get("error")), (&json!("retries exhausted"), None));
    assert_eq!(rig.as_function("shop", &format!("GET {lookup}"), "", "").json()["status"], "failed");
    assert_eq!(rig.as_function("blog", &format!("GET {lookup}"), "", "").start, "404");

    let list = |query: &str| rig.as_component(&format!("GET /v1/async/dlq/list?{query}"), "", "").json();
    assert_eq!(list("namespace=shop")["messages"][0]["id"], id);
    assert_eq!(list("queue=mq-egress-kafka"), json!({"messages": []}));
    let letter = rig.as_component(&format!("GET /v1/async/dlq/show?id={id}"), "", "").json();
    assert_eq!((&letter["envelope"]["path"], &letter["envelope"]["body"]), (&json!("/pay"), &json!("aGk=")));
    let redriven = rig.as_component("POST /v1/async/dlq/redrive", "", &json!({"ids": [id]}).to_string());
    assert_eq!(redriven.json(), json!({"count": 1}));
    rig.play_function(404, "{}");
    assert_eq!(rig.await_end(lookup)["reason"], "http_4xx");
    assert_eq!(rig.as_component("POST /v1/async/dlq/purge", "", "").json(), json!({"count": 1}));
}

#[test]
fn a_result_goes_on_through_a_topic_to_its_trigger() {
    let invocation = json!({"onSuccess": {"topic": {"topic": "done"}}});
    let reader = json!({"messageQueueType": "statestore", "topic": "done", "functionref": {"name": "g"}});
    let functions = [object("f", json!({"invocation": invocation})), object("g", json!({}))];
    let bundle = json!({"functions": functions, "messageQueueTriggers": [object("reader", reader)]});
    let rig = Rig::start(&catalog(&[&release_with("shop-1", bundle)]));
    rig.start_worker();
    assert_eq!(rig.as_function("blog", "POST /topics/done", "", "not the shop's").start, "202");
    assert_eq!(rig.as_function("shop", "POST /topics/a%20b", "", "").start, "400");
    location(&rig.as_function("shop", "POST /call/f", ASYNC, ""));
    assert_eq!(rig.play_function(200, "{}").header("x-fission-function-name"), Some("f"));
    let seen = rig.play_function(200, "{}");
    assert_eq!(seen.header("x-fission-function-name"), Some("g"));
    assert_eq!(seen.json()["requestContext"]["condition"], "Success");
}

#[test]
fn the_admin_api_publishes_to_kafka_by_a_job_and_to_no_other_broker() {
    let rig = Rig::start(&catalog(&[&shop(json!({}), &[])]));
    let publish = |kind: &str| {
        rig.as_component(&format!("POST /v1/eventing/topic/publish?namespace=shop&topic=t&mqtype={kind}"), "", "hi")
    };
    assert_eq!(publish("redis").start, "400");
    assert_eq!(publish("kafka").json(), json!({"published": true}));
    let (client, lease) = (rig.store.client(), LeaseJobs { kind: WorkerKind::Broker, count: 9 });
    let job = rig.bench._runtime.block_on(client.call(lease)).unwrap().remove(0);
    let Work::Forward { to, payload } = job.work else { panic!("it is a call") };
    assert_eq!((to, &payload.body.0[..]), (Destination::Kafka("t".into()), &b"hi"[..]));
    assert_eq!(rig.count_jobs(), 1);
}

#[test]
fn a_trace_goes_on_through_topics_and_destinations() {
    let reader = json!({"messageQueueType": "statestore", "topic": "done", "functionref": {"name": "last"}});
    let states = json!({"only": {"type": "Task", "function": {"name": "last"}, "end": true}});
    for destination in
        [json!({"function": {"name": "last"}}), json!({"topic": {"topic": "done"}}), json!({"workflow": "w"})]
    {
        let bundle = json!({
            "functions": [object("f", json!({"invocation": {"onSuccess": destination}})), object("last", json!({}))],
            "workflows": [object("w", json!({"startAt": "only", "states": states}))],
            "messageQueueTriggers": [object("reader", reader.clone())],
        });
        let rig = Rig::start(&catalog(&[&release_with("shop-1", bundle)]));
        rig.start_worker();
        location(&rig.as_function("shop", "POST /call/f", &format!("{ASYNC}Traceparent: 00-1-2-01\r\n"), ""));
        rig.play_function(200, "{}");
        assert_eq!(rig.play_function(200, "{}").header("traceparent"), Some("00-1-2-01"), "{destination}");
        assert_eq!(rig.as_function("shop", "POST /topics/done", "Traceparent: 00-3-4-01\r\n", "").start, "202");
        assert_eq!(rig.play_function(200, "{}").header("traceparent"), Some("00-3-4-01"));
    }
}

#[test]
fn a_wasm_host_is_told_how_long_a_step_may_take() {
    let states = json!({"only": {"type": "Task", "function": {"name": "f"}, "timeout": "10m", "end": true}});
    let bundle = json!({
        "functions": [object("f", json!({"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "wasm"}}}))],
        "workflows": [object("w", json!({"startAt": "only", "states": states}))],
    });
    let rig = Rig::start(&catalog(&[&release_with("shop-1", bundle)]));
    rig.start_worker();
    location(&rig.as_function("shop", "POST /workflows/w", "", "{}"));
    assert_eq!(rig.play_function(200, "{}").header("x-meitner-instance-timeout"), Some("602"));
}

#[test]
fn a_route_starts_a_run_whose_step_calls_the_function() {
    let states = json!({"pay": {"type": "Task", "function": {"name": "f"}, "end": true}});
    let route = json!({"relativeurl": "/orders", "method": "POST", "functionref": {"workflow": "order"}});
    let bundle = json!({
        "functions": [object("f", json!({}))],
        "workflows": [object("order", json!({"startAt": "pay", "states": states}))],
        "httpTriggers": [trigger("orders", route)],
    });
    let rig = Rig::start(&catalog(&[&release_with("shop-1", bundle)]));
    rig.start_worker();
    assert_eq!(rig.as_client("POST /orders", "Content-Type: application/json\r\n", "{").start, "400");
    assert_eq!(rig.as_function("blog", "POST /workflows/order", "", "{}").start, "404");
    let accepted = rig.as_client("POST /orders", "", r#"{"item":7}"#);
    let lookup = location(&accepted);
    let seen = rig.play_function(200, r#"{"paid":true}"#);
    assert_eq!((seen.json(), seen.header("x-fission-workflow-attempt")), (json!({"item": 7}), Some("1")));
    assert_eq!(rig.await_end(lookup)["output"], json!({"paid": true}));
    assert_eq!((rig.count_calls(""), rig.count_calls("f")), (2, 1));
    let step = seen.header("x-fission-invocation-id").unwrap().replace("asyncinv/", "/.meitner/jobs/");
    assert_eq!(rig.as_client(&format!("GET {step}"), "", "").start, "404");
}
