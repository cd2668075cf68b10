//! One request, from its head to its answer.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use meitner_catalog::Key;
use meitner_wire::auth::{Caller, Service, Signature};
use meitner_wire::digest::sha256;
use meitner_wire::traffic;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::abandoned::Running;
use crate::aim::host;
use crate::body::Body;
use crate::error::{Error, json_response};
use crate::proxy::{self, Deadline, Outcome};
use crate::refusals::Refused;
use crate::server::{Peer, Port};
use crate::table::{Destination, Route};
use crate::traces::Span;
use crate::upload::ClientDelay;
use crate::{Router, cors, guard, headers};

pub(crate) const MAX_SIGNED_BYTES: usize = 64 << 20;
/// A body up to this size is read before it takes a slot, and can be sent again.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const MAX_LOGIN_BYTES: usize = 4096;
const MAX_UNREACHABLE: u32 = 10;
/// A failure is not held against a function that has waited this long for the body.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);

/// A request, and what is known of it so far.
pub(crate) struct Call<'a> {
    pub head: Parts,
    pub peer: &'a Peer,
    pub id: HeaderValue,
    /// Whether the path names a function, and not a route.
    pub by_name: bool,
    /// The preview whose pod makes the call.
    pub caller: Option<Key>,
    pub route: Option<Arc<Route>>,
    pub destination: Option<Destination>,
    pub span: Option<Span>,
    running: Running,
    /// Set if the body is passed on as it arrives.
    client_delay: Option<Arc<ClientDelay>>,
}

impl Call<'_> {
    /// Whether the answer says something about the function, and so counts for a rollback or a canary.
    fn is_the_functions_doing(&self, answer: &Result<Response<Body>, Error>) -> bool {
        let was_kept_waiting = self.client_delay.as_ref().is_some_and(|delay| delay.total() > SLOW_UPLOAD);
        match answer {
            Ok(response) if response.status().as_u16() < 400 => true,
            Err(error) if !error.is_the_functions_fault() => false,
            // The function gave up on its client, or may have.
            _ => !was_kept_waiting,
        }
    }
}

impl Router {
    pub(crate) async fn handle(&self, request: Request<Incoming>, peer: &Peer, running: Running) -> Response<Body> {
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
            running,
            client_delay: None,
        };
        let answer = match peer.port {
            Port::Public => self.public(&mut call, body).await,
            Port::Internal => Box::pin(self.internal(&mut call, body)).await,
        };
        let detailed = self.settings.detailed_errors || call.by_name;
        let is_the_functions = call.is_the_functions_doing(&answer);
        let mut response = answer.unwrap_or_else(|error| {
            let function = call.destination.as_ref().map(|destination| destination.backend.slots.target());
            self.refusals.write(&error, Refused { id: &call.id, peer, head: Some(&call.head), function });
            error.response(&call.id, detailed)
        });
        let elapsed = started.elapsed();
        self.metrics.answered(response.status(), elapsed);
        let backend = call.destination.as_ref().map(|destination| &destination.backend);
        headers::finish_response(response.headers_mut(), call.id, backend.map_or(&[], |it| &it.response_headers));
        if let Some(cors) = call.route.as_ref().and_then(|route| route.cors.as_ref()) {
            cors.decorate(&call.head.headers, response.headers_mut());
        }
        if let Some(Destination { backend, calls }) = &call.destination {
            calls.record(&call.head.method, response.status(), elapsed);
            if !is_the_functions {
                calls.excuse();
            } else if let Some(tally) = &backend.tally {
                tally.count(response.status());
            }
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
            ("/router-healthz" | "/readyz", _) if self.has_route_for_host(call) => {}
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
        if call.head.uri.path() == "/_version" && !self.has_route_for_host(call) {
            return Ok(json_response(StatusCode::OK, &json!({"Build": {"Version": env!("CARGO_PKG_VERSION")}})));
        }
        let mut is_production = call.caller.is_none();
        if is_production && let Some(preview) = self.table.load().previews.for_host(host(&call.head))? {
            preview.admit(&mut call.head.headers)?;
            is_production = false;
        }
        let is_for_root = call.head.method == Method::GET && call.head.uri.path() == "/";
        match (self.aim(call), &self.fallback) {
            // Some load balancers check `/`, whatever they are told.
            (Err(Error::NoRoute | Error::Method(_)), _) if is_for_root => return Ok(Response::new(Body::empty())),
            (Err(Error::NoRoute | Error::Method(_)), Some(fallback)) if is_production && !call.by_name => {
                return Box::pin(fallback.pass(call.head.clone(), body, &self.connections)).await;
            }
            (aimed, _) => aimed?,
        }
        let patience = self.settings.client_timeout;
        let body = match body.size_hint().exact() {
            Some(0) => Body::empty(),
            Some(..=SMALL_BODY_BYTES) => Body::whole(Box::pin(Body::read(body, usize::MAX, patience)).await?),
            _ => Body::upload(body, patience, call.client_delay.insert(Arc::default()).clone()),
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
        let (upgrade, protocol) =
            match (call.head.extensions.remove::<OnUpgrade>(), headers::upgrade(&call.head.headers)) {
                (Some(upgrade), Some(protocol)) => (Some(upgrade), Some(protocol)),
                _ => (None, None),
            };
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
                *request.headers_mut() = headers::for_function(&call.head, call.peer, &call.id, protocol.as_ref());
                request.headers_mut().extend(backend.request_headers.iter().cloned());
                if let Some(route) = &call.route {
                    request.headers_mut().extend(route.parameters(&self.path(call)));
                }
                request
            };
            let deadline = Deadline { limit: limits.answer, client_delay: call.client_delay.as_deref() };
            call.running.set(true);
            let outcome = proxy::send(slot, head, body, deadline).await;
            call.running.set(false);
            match outcome? {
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
}
