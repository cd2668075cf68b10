//! One request, from its head to its answer.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use meitner_catalog::Key;
use meitner_crds::route::RoutePath;
use meitner_wire::auth::{Caller, Service, Signature};
use meitner_wire::digest::sha256;
use meitner_wire::traffic;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::body::Body;
use crate::error::{Error, json_response};
use crate::proxy::{self, Outcome};
use crate::server::{Peer, Port};
use crate::table::{Destination, Route};
use crate::traces::Span;
use crate::{Router, cors, guard, headers};

pub(crate) const MAX_SIGNED_BYTES: usize = 64 << 20;
/// A body up to this size is read before it takes a slot, and can be sent again.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const BY_NAME: &str = "/fission-function/";
const MAX_LOGIN_BYTES: usize = 4096;
const LABEL_WAIT: Duration = Duration::from_secs(2);
const MAX_UNREACHABLE: u32 = 10;

/// A request, and what is known of it so far.
struct Call<'a> {
    head: Parts,
    peer: &'a Peer,
    id: HeaderValue,
    /// Whether the path names a function, and not a route.
    by_name: bool,
    /// The preview whose pod makes the call.
    caller: Option<Key>,
    route: Option<Arc<Route>>,
    destination: Option<Destination>,
    span: Option<Span>,
}

impl Router {
    pub(crate) async fn handle(&self, request: Request<Incoming>, peer: &Peer) -> Response<Body> {
        let (head, body) = request.into_parts();
        let started = Instant::now();
        let _in_flight = self.metrics.in_flight();
        let by_name = peer.port == Port::Internal || self.is_port_forwarded(&head, peer);
        let mut call = Call {
            by_name,
            id: headers::request_id(&head.headers),
            head,
            peer,
            caller: None,
            route: None,
            destination: None,
            span: None,
        };
        let answer = match peer.port {
            Port::Public => self.public(&mut call, body).await,
            Port::Internal => Box::pin(self.internal(&mut call, body)).await,
        };
        let detailed = self.settings.detailed_errors || call.by_name;
        let mut response = answer.unwrap_or_else(|error| error.response(&call.id, detailed));
        let elapsed = started.elapsed();
        self.metrics.answered(response.status(), elapsed);
        let backend = call.destination.as_ref().map(|destination| &destination.backend);
        headers::finish_response(response.headers_mut(), call.id, backend.map_or(&[], |it| &it.response_headers));
        if let Some(cors) = call.route.as_ref().and_then(|route| route.cors.as_ref()) {
            cors.decorate(&call.head.headers, response.headers_mut());
        }
        if let Some(Destination { backend, calls }) = &call.destination {
            calls.record(&call.head.method, response.status(), elapsed);
            backend.tally.iter().for_each(|tally| tally.count(response.status()));
        }
        if let Some(span) = call.span {
            let reached = call.destination.as_ref().map(|it| (it.calls.pattern(), it.backend.slots.target()));
            span.end(&call.head, response.status(), reached);
        }
        *response.version_mut() = Version::HTTP_11;
        if self.draining.load(Relaxed) && call.head.version < Version::HTTP_2 && !response.status().is_informational() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn public(&self, call: &mut Call<'_>, body: Incoming) -> Result<Response<Body>, Error> {
        let login = self.settings.login.as_ref();
        match (call.head.uri.path(), login) {
            ("/router-healthz", _) => return Ok(Response::new(Body::empty())),
            ("/readyz", _) if self.draining.load(Relaxed) => {
                return Ok(json_response(StatusCode::SERVICE_UNAVAILABLE, &json!({"reason": "draining"})));
            }
            ("/readyz", _) => return Ok(Response::new(Body::empty())),
            ("/auth/login", Some(login)) if call.head.method == Method::POST => {
                let body = Body::read(body, MAX_LOGIN_BYTES, self.settings.client_timeout).await?;
                let token = login.issue(&body, SystemTime::now())?;
                return Ok(json_response(StatusCode::CREATED, &json!({"accesstoken": token, "tokentype": "Bearer"})));
            }
            _ => {}
        }
        if self.callers.load().contains_key(&call.peer.ip) {
            call.caller = Some(Box::pin(self.preview_of(call.peer)).await);
        }
        // A browser sends no token with a preflight.
        if let Some(asked) = cors::asked_method(&call.head)
            && let Ok(route) = self.find_route(call, Some(&asked))
            && let Some(cors) = &route.cors
        {
            return cors.preflight(&call.head.headers);
        }
        if let Some(login) = login {
            login.verify(&call.head.headers, SystemTime::now())?;
        }
        match call.head.uri.path() {
            "/" if call.head.method == Method::GET => return Ok(Response::new(Body::empty())),
            "/_version" => {
                return Ok(json_response(StatusCode::OK, &json!({"Build": {"Version": env!("CARGO_PKG_VERSION")}})));
            }
            _ => {}
        }
        let mut is_production = call.caller.is_none();
        if is_production && let Some(preview) = self.table.load().previews.for_host(host(&call.head))? {
            preview.admit(&mut call.head.headers)?;
            is_production = false;
        }
        match (self.aim(call), &self.fallback) {
            (Err(Error::NoRoute | Error::Method(_)), Some(fallback)) if is_production && !call.by_name => {
                return Box::pin(fallback.pass(call.head.clone(), body, &self.connections)).await;
            }
            (aimed, _) => aimed?,
        }
        let patience = self.settings.client_timeout;
        let body = match body.size_hint().exact() {
            Some(0) => Body::empty(),
            Some(..=SMALL_BODY_BYTES) => Body::whole(Box::pin(Body::read(body, usize::MAX, patience)).await?),
            _ => Body::stream(body, patience, None, None),
        };
        self.forward(call, body).await
    }

    async fn internal(&self, call: &mut Call<'_>, body: Incoming) -> Result<Response<Body>, Error> {
        let refused = || Error::Unauthorized("the request is not signed with the internal key");
        let keyring = self.settings.keyring.as_ref().ok_or_else(refused)?;
        let signature = Signature::from_headers(&call.head.headers, SystemTime::now()).map_err(|_| refused())?;
        let size = body.size_hint().exact().unwrap_or(MAX_SIGNED_BYTES as u64);
        if size > MAX_SIGNED_BYTES as u64 {
            return Err(Error::TooLarge(MAX_SIGNED_BYTES));
        }
        let _room = self.signed_bytes.try_acquire_many(size as u32).map_err(|_| Error::QueueFull)?;
        let body = Body::read(body, MAX_SIGNED_BYTES, self.settings.client_timeout).await?;
        let target = call.head.uri.path_and_query().map_or("/", |target| target.as_str());
        let caller = signature.verify(keyring, Service::RouterInternal, &call.head.method, target, &sha256(&body));
        if !matches!(caller, Ok(Caller::Platform)) {
            return Err(refused());
        }
        if let Some(namespace) = call.head.uri.path().strip_prefix(traffic::PATH) {
            return Ok(json_response(StatusCode::OK, &json!(self.traffic(namespace))));
        }
        self.aim(call)?;
        self.forward(call, Body::whole(body)).await
    }

    /// Takes a slot and sends the request. Whenever it has not been sent, it follows the newest table.
    async fn forward(&self, call: &mut Call<'_>, mut body: Body) -> Result<Response<Body>, Error> {
        let upgrade = call.head.extensions.remove::<OnUpgrade>().filter(|_| headers::is_websocket(&call.head.headers));
        call.span = self.settings.traces.as_ref().map(|traces| traces.begin(&mut call.head));
        let mut unreachable = 0;
        loop {
            let backend = call.destination.as_ref().ok_or(Error::NoRoute)?.backend.clone();
            let uri = self.upstream_uri(call)?;
            if backend.is_specialized && guard::is_reserved(uri.path()) {
                return Err(Error::Reserved);
            }
            let limits = backend.limits;
            let slot = match timeout(limits.wait, backend.slots.take()).await {
                Ok(Err(Error::Rerouted)) => {
                    self.aim(call)?;
                    continue;
                }
                taken => taken.map_err(|_| Error::NoSlot(limits.wait))??,
            };
            let head = || {
                let mut request = Request::new(());
                *request.method_mut() = call.head.method.clone();
                *request.uri_mut() = uri.clone();
                *request.headers_mut() = headers::for_function(&call.head, call.peer, &call.id, upgrade.is_some());
                request.headers_mut().extend(backend.request_headers.iter().cloned());
                if let Some(route) = &call.route {
                    request.headers_mut().extend(route.parameters(&self.path(call)));
                }
                request
            };
            match proxy::send(slot, head, body, limits.answer).await? {
                Outcome::Answered(response, exchange) => {
                    return proxy::relay(response, exchange, upgrade, limits, &self.connections);
                }
                Outcome::Unreachable(_, error) if unreachable == MAX_UNREACHABLE => {
                    return Err(Error::Function(format!("cannot connect: {error}")));
                }
                Outcome::Unreachable(unsent, _) => (body, unreachable) = (unsent, unreachable + 1),
            }
        }
    }

    /// Only `kubectl port-forward` and its like reach a pod's loopback, and Kubernetes has authorized those.
    fn is_port_forwarded(&self, head: &Parts, peer: &Peer) -> bool {
        self.settings.port_forward_calls
            && head.uri.path().starts_with(BY_NAME)
            && (peer.ip == Ipv4Addr::LOCALHOST || peer.ip == Ipv6Addr::LOCALHOST)
            && !["forwarded", "x-forwarded-for", "via"].into_iter().any(|name| head.headers.contains_key(name))
    }

    /// Decides which function the call goes to.
    fn aim(&self, call: &mut Call<'_>) -> Result<(), Error> {
        (call.route, call.destination) = (None, None);
        if call.by_name {
            call.destination = Some(self.find_function(call.head.uri.path())?.0);
            return Ok(());
        }
        let route = self.find_route(call, None)?;
        call.destination = route.pick().cloned();
        call.route = Some(route);
        Ok(())
    }

    fn find_route(&self, call: &Call<'_>, asked: Option<&Method>) -> Result<Arc<Route>, Error> {
        let (production, host) = (self.table.load(), host(&call.head));
        let preview = match &call.caller {
            Some(key) => Some(production.previews.by_key.get(key).ok_or(Error::NoRoute)?),
            None => production.previews.for_host(host)?,
        };
        preview
            .map_or(&**production, |preview| &preview.table)
            .find(host, &self.path(call), &call.head.method, asked)
            .cloned()
    }

    /// A pod's label is written before its code is loaded, but may reach this router a moment after its first call.
    async fn preview_of(&self, peer: &Peer) -> Key {
        let look = || self.callers.load().get(&peer.ip).cloned().filter(|(_, preview)| !preview.is_empty());
        let deadline = Instant::now() + LABEL_WAIT;
        while look().is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        look().unwrap_or_default()
    }

    /// `/fission-function/<namespace>/<name>`, or just the name in `default`; and what follows.
    fn find_function<'p>(&self, path: &'p str) -> Result<(Destination, &'p str), Error> {
        let split = |text: &'p str| {
            Some(text.strip_prefix('/')?).map(|text| text.split_at(text.find('/').unwrap_or(text.len())))
        };
        let (first, rest) = path.strip_prefix(BY_NAME.trim_end_matches('/')).and_then(split).ok_or(Error::NoRoute)?;
        let table = self.table.load();
        let qualified = split(rest).and_then(|(name, rest)| Some((table.function(first, name)?.clone(), rest)));
        qualified.or_else(|| Some((table.function("default", first)?.clone(), rest))).ok_or(Error::NoRoute)
    }

    fn path<'c>(&self, call: &'c Call<'_>) -> Cow<'c, str> {
        let path = call.head.uri.path();
        if self.settings.encoded_paths { path.into() } else { percent_decode_str(path).decode_utf8_lossy() }
    }

    /// What follows the route's path is passed on as the client spelled it.
    fn upstream_uri(&self, call: &Call<'_>) -> Result<Uri, Error> {
        let sent = call.head.uri.path();
        let path = match call.route.as_deref() {
            None => self.find_function(sent)?.1,
            Some(Route { path: RoutePath::Exact(_), .. }) => "",
            Some(Route { keep_prefix: true, .. }) => sent,
            Some(Route { path: RoutePath::Prefix(prefix), .. }) if self.settings.encoded_paths => &sent[prefix.len()..],
            Some(Route { path: RoutePath::Prefix(prefix), .. }) => after_decoded(sent, prefix.len()),
        };
        let slash = if path.starts_with('/') { "" } else { "/" };
        let target = match call.head.uri.query() {
            None if path.is_empty() => return Ok(Uri::from_static("/")),
            None => format!("{slash}{path}"),
            Some(query) => format!("{slash}{path}?{query}"),
        };
        Uri::builder().path_and_query(target).build().map_err(|_| Error::BadRequest("the path is not valid"))
    }
}

fn host(head: &Parts) -> &str {
    let header = || head.headers.get(HOST)?.to_str().ok();
    head.uri.authority().map(|authority| authority.as_str()).or_else(header).unwrap_or_default()
}

/// What is left of `path` once `count` decoded bytes are gone.
fn after_decoded(path: &str, count: usize) -> &str {
    let bytes = path.as_bytes();
    let is_escape = |at: usize| matches!(bytes.get(at..at + 3), Some([b'%', a, b]) if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    let end = (0..count).fold(0, |at, _| at + if is_escape(at) { 3 } else { 1 });
    path.get(end..).unwrap_or_default()
}
