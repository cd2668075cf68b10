//! What a router is started with.

use std::time::Duration;

use ipnet::IpNet;
use meitner_logs::LogWriter;
use meitner_store_protocol::StoreClient;
use meitner_wire::auth::Keyring;

use crate::gate::WebClients;
use crate::jwt::Login;
use crate::traces::Traces;

/// How a router treats requests.
pub struct Settings {
    /// The name by which the executor knows this router, which is its pod's.
    pub name: String,
    /// The keys that check calls on the internal port. Without them every such call is refused.
    pub keyring: Option<Keyring>,
    /// The login whose token public routes need, if any.
    pub login: Option<Login>,
    /// Whether a path is matched as it was sent, and not decoded.
    pub encoded_paths: bool,
    /// Whether a port-forward to the public port may call any function by name, as `fission function test` does.
    pub port_forward_calls: bool,
    /// Whether clients are shown why a function does not load, which can quote its code.
    pub detailed_errors: bool,
    /// Whether every host under a Repository's preview domain is kept for previews, and not only `pr-*` and `br-*`.
    ///
    /// Where previews have plain names such as `<branch>.localhost`, this keeps a deleted one's requests from
    /// production. A host that one of production's routes names stays production's.
    pub reserves_preview_domains: bool,
    /// How many requests may wait for one function. Ten times as many may wait in one namespace.
    pub queue_depth: usize,
    /// How long a client may stay silent, or leave an answer unread.
    pub client_timeout: Duration,
    /// How long a connection may wait for its next request, if not as long as `client_timeout`.
    pub idle_timeout: Option<Duration>,
    /// The host and port of a router that gets the requests which match no route.
    pub fallback: Option<String>,
    /// Where a span for each request is exported, if anywhere.
    pub traces: Option<Traces>,
    /// Takes a line for each request, unless logs are off.
    pub logs: Option<LogWriter>,
    /// The proxies whose `X-Forwarded-For` a rate limit believes.
    pub trusted_proxies: Vec<IpNet>,
    /// Makes the clients that fetch issuers' keys. Without it, no token passes a route's `jwt`.
    pub web: Option<WebClients>,
    /// The durable store. Without it, background work and state are answered with 501.
    pub store: Option<StoreClient>,
    /// Whether an outside client may ask for an async call of any function, and not only of one that has `invocation`.
    pub async_invocation: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            name: "router".into(),
            keyring: None,
            login: None,
            encoded_paths: false,
            port_forward_calls: false,
            detailed_errors: false,
            reserves_preview_domains: false,
            queue_depth: 1000,
            // Above the 60 s for which common proxies keep an idle connection, so that they close it and not we.
            client_timeout: Duration::from_secs(75),
            idle_timeout: None,
            fallback: None,
            traces: None,
            logs: None,
            trusted_proxies: Vec::new(),
            web: None,
            store: None,
            async_invocation: false,
        }
    }
}
