//! A real router on loopback, between raw clients and a function that the test plays.

mod blame;
mod calls;
mod differential;
pub mod fixtures;
mod gates;
mod invocation;
mod issuer;
mod jobs;
mod original;
mod paths;
mod refusals;
mod rollouts;
mod routing;
mod state;
mod tools;
mod tracks;
mod wire;
mod worker;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use meitner_catalog::{Catalog, LoadedRelease};
use meitner_crds::Release;
use meitner_wire::link::{Channel, GrantId, Refusal, SlotGrant, ToExecutor, ToRouter};
use prometheus_client::registry::Registry;
use serde_json::{Value, from_value, json};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::wire::{Message, Socket};
use crate::{Port, Router, Settings};

/// Only a test that fails waits this long.
const DEADLINE: Duration = Duration::from_secs(60);

/// What to start the router with.
struct Setup {
    function: Value,
    triggers: Vec<Value>,
    /// How the executor answers a demand, if not with one slot.
    refusal: Option<Refusal>,
    settings: Settings,
}

impl Default for Setup {
    fn default() -> Self {
        let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
        Self {
            function: json!({}),
            triggers: vec![json!({"prefix": "/", "methods": methods})],
            refusal: None,
            settings: Settings::default(),
        }
    }
}

struct Bench {
    router: Arc<Router>,
    address: SocketAddr,
    /// Where the function listens.
    function: TcpListener,
    /// All that the executor has been told.
    told: mpsc::Receiver<ToExecutor>,
    _runtime: Runtime,
}

impl Setup {
    fn catalog(&self) -> Catalog {
        let metadata = |name: &str| json!({"name": name, "namespace": "shop"});
        let triggers = self.triggers.iter().enumerate().map(|(number, spec)| {
            let mut spec = spec.clone();
            spec["functionref"] = json!({"name": "f"});
            json!({"metadata": metadata(&format!("t{number}")), "spec": spec})
        });
        let function = json!({"metadata": metadata("f"), "spec": self.function});
        let bundle = from_value(json!({"functions": [function], "httpTriggers": Vec::from_iter(triggers)})).unwrap();
        let release: Release = from_value(json!({"metadata": metadata("shop-1"), "spec": {}})).unwrap();
        Catalog::of_releases(vec![Arc::new(LoadedRelease::new(release, bundle))], Vec::new())
    }

    fn start(self) -> Bench {
        let runtime = Runtime::new().unwrap();
        let _entered = runtime.enter();
        let (_, catalog) = watch::channel(Arc::new(self.catalog()));
        let router = Router::start(self.settings, catalog, &mut Registry::default());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(router.serve(listener, Port::Public, CancellationToken::new()));

        let function = TcpListener::bind("127.0.0.1:0").unwrap();
        let (routers_end, executors_end) = Channel::pair();
        let (tell, told) = mpsc::channel();
        let linked = router.clone();
        runtime.spawn(async move { linked.serve_link(routers_end).await });
        runtime.spawn(play_executor(executors_end, function.local_addr().unwrap(), self.refusal, tell));
        Bench { router, address, function, told, _runtime: runtime }
    }
}

async fn play_executor(
    mut channel: Channel<ToRouter, ToExecutor>,
    address: SocketAddr,
    refusal: Option<Refusal>,
    tell: mpsc::Sender<ToExecutor>,
) {
    while let Some(message) = channel.receiver.recv().await {
        if let ToExecutor::Demand { target, slots: 1.. } = message.clone() {
            let instance = "pod".into();
            let answer = match refusal {
                Some(why) => ToRouter::Refuse { target, why, message: "no".into() },
                None => ToRouter::Grant(SlotGrant { id: GrantId(1), target, instance, address, slots: 1, once: false }),
            };
            channel.sender.send(answer).ok();
        }
        tell.send(message).ok();
    }
}

impl Bench {
    /// A new client that has sent these bytes.
    fn send(&self, request: impl AsRef<[u8]>) -> Socket {
        let mut client = Socket::connect(self.address);
        client.write(request);
        client
    }

    /// The function's end of the router's next connection.
    fn accept(&self) -> Socket {
        Socket::new(self.function.accept().unwrap().0)
    }

    /// Has the function give `answer` to `request`, and returns what the client gets.
    fn exchange(&self, request: &str, answer: &str) -> Message {
        let mut client = self.send(request);
        let mut function = self.accept();
        function.read_request().unwrap();
        function.write(answer.replacen("\r\n", "\r\nConnection: close\r\n", 1));
        client.read_answer("GET").unwrap()
    }

    /// The executor's next message that `pick` takes.
    fn await_message<T>(&self, pick: impl Fn(ToExecutor) -> Option<T>) -> T {
        std::iter::repeat_with(|| self.told.recv_timeout(DEADLINE).unwrap()).find_map(pick).unwrap()
    }
}

fn get(path: &str, host: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nmine";
