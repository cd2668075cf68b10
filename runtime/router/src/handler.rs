//! One HTTP request, from its head to its answer: the router's own paths, authentication, and the call of a function.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use http::header::{CONNECTION, VARY};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use meitner_wire::auth::{Caller, Service, Signature};
use meitner_wire::digest::sha256;
use meitner_wire::{history, receipt, traffic};
use serde_json::json;
use tokio::time::Instant;
use tracing::debug;

use crate::abandoned::Running;
use crate::backend::Backend;
use crate::body::Body;
use crate::context::RequestContext;
use crate::error::{Error, json_response};
use crate::invoke::{Invocation, invoke};
use crate::metrics::Fault;
use crate::outcome::Outcome;
use crate::peer::{Peer, Port};
use crate::refusals::Refused;
use crate::request_log::Ending;
use crate::rollout::cookie;
use crate::router::{MAX_SIGNED_BYTES, Router};
use crate::tasks::{Lookup, is_for_store};
use crate::upload::read_whole;
use crate::{calls, cors, headers, old_files, proxy, recent_files};

/// A body up to this size is read before it takes a slot, and can be sent again.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const MAX_LOGIN_BYTES: usize = 4096;
/// A failure is not held against a function that has waited this long for the body.
const SLOW_UPLOAD: Duration = Duration::from_secs(1);
const NOT_SIGNED: Error = Error::Unauthorized("the request is not signed with the internal key");

pub(crate) type Answer = Result<Response<Body>, Error>;

impl Router {
    /// Answers one request, and counts the answer.
    pub(crate) async fn handle(&self, request: Request<Incoming>, peer: &Peer, running: Running) -> Response<Body> {
        let (head, body) = request.into_parts();
        let started = Instant::now();
        let _in_flight = self.metrics.in_flight();
        if self.leases.behind.is_set() {
            Box::pin(self.leases.behind.wait_until(false)).await;
        }
        let mut request = RequestContext {
            by_name: peer.port == Port::Internal || self.is_port_forwarded(&head, peer),
            id: headers::request_id(&head.headers),
            head,
            peer,
            preview_pod: None,
            route: None,
            destination: None,
            placement: None,
            is_retry: false,
            slot_wait: Default::default(),
            grant: None,
            identity: None,
            span: None,
            running,
            client_delay: None,
            is_async: false,
        };
        let answer = match peer.port {
            Port::Public => self.handle_public(&mut request, body).await,
            Port::Internal => Box::pin(self.handle_internal(&mut request, body)).await,
        };
        let fault = fault_of(&request, &answer);
        let (mut response, error) = match answer {
            Ok(response) => (response, None),
            Err(error) => (self.refuse(&request, &error), Some(error)),
        };
        let (status, elapsed) = (response.status(), started.elapsed());
        self.record(&mut request, status, elapsed, fault);
        self.log_request(&request, &Ending { status, elapsed, error: error.as_ref() });
        self.finish(request, &mut response);
        response
    }

    async fn handle_public(&self, request: &mut RequestContext<'_>, body: Incoming) -> Answer {
        if self.is_preflight_for_own_path(request) {
            return Err(Error::Origin);
        }
        if let Some(response) = self.answer_probe(request) {
            return Ok(response);
        }
        let client_timeout = self.settings.client_timeout;
        let login = self.settings.login.as_ref();
        if let Some(login) = login
            && request.head.uri.path() == "/auth/login"
            && request.head.method == Method::POST
        {
            let token = login.issue(&read_whole(body, MAX_LOGIN_BYTES, client_timeout).await?, SystemTime::now())?;
            return Ok(json_response(StatusCode::CREATED, &json!({"accesstoken": token, "tokentype": "Bearer"})));
        }
        if self.preview_pods.load().contains_key(&request.peer.ip) {
            request.preview_pod = Some(Box::pin(self.wait_for_label(request.peer)).await);
        }
        // A browser sends no token with a preflight.
        if let Some(asked) = cors::asked_method(&request.head)
            && let Some(answer) = self.answer_preflight(request, &asked)
        {
            return answer;
        }
        if let Some(login) = login {
            login.verify(&request.head.headers, SystemTime::now())?;
        }
        if request.head.uri.path() == "/_version" && !self.has_route_for_host(request) {
            return Ok(json_response(StatusCode::OK, &json!({"Build": {"Version": env!("CARGO_PKG_VERSION")}})));
        }
        let mut is_production = request.preview_pod.is_none();
        if is_production && let Some(preview) = self.preview_at(&self.snapshot.load(), request.host())? {
            preview.admit(&mut request.head.headers)?;
            is_production = false;
        }
        if let Some(lookup) = self.public_lookup(request, &request.head.method) {
            return Box::pin(self.look_up_for_client(request, lookup)).await;
        }
        if let Err(error) = self.resolve(request) {
            let is_unrouted = matches!(error, Error::NoRoute | Error::Method(_));
            // Some load balancers check `/`, whatever they are told.
            if is_unrouted && request.head.method == Method::GET && request.head.uri.path() == "/" {
                return Ok(Response::new(Body::empty()));
            }
            return match &self.fallback {
                Some(fallback) if is_unrouted && is_production && !request.by_name => {
                    Box::pin(fallback.pass(request.head.clone(), body, &self.connections)).await
                }
                _ => Err(error),
            };
        }
        if request.route.as_ref().is_some_and(|route| route.has_checks()) {
            Box::pin(self.admit(request, true)).await?;
        }
        self.call_with_upload(request, body).await
    }

    /// Whether a page of another origin asks to call a path that the router answers itself, which none may.
    fn is_preflight_for_own_path(&self, request: &RequestContext<'_>) -> bool {
        let Some(asked) = cors::asked_method(&request.head) else { return false };
        match request.head.uri.path() {
            "/router-healthz" | "/readyz" | "/_version" => !self.has_route_for_host_by(request, &asked),
            "/auth/login" => self.settings.login.is_some() && asked == Method::POST,
            _ => false,
        }
    }

    /// The answer to a preflight that asks about a method, unless it is the function's to give.
    fn answer_preflight(&self, request: &RequestContext<'_>, asked: &Method) -> Option<Answer> {
        if self.public_lookup(request, asked).is_some() {
            return Some(Ok(cors::allow_preflight(&request.head.headers)));
        }
        if let Ok(route) = self.find_route(request, Some(asked))
            && let Some(cors) = &route.cors
        {
            return Some(cors.preflight(&request.head.headers));
        }
        let route = self.find_route_by(request, asked, None).ok()?;
        route.gate.as_ref()?.auth().map(|_| Ok(cors::allow_preflight(&request.head.headers)))
    }

    /// The job or run that a request to the public port asks about. Any other path stays the routes'.
    fn public_lookup(&self, request: &RequestContext<'_>, method: &Method) -> Option<Lookup> {
        let lookup = Lookup::of(method, request.head.uri.path())?;
        if self.settings.store.is_some() && lookup.is_public() { Some(lookup) } else { None }
    }

    /// Calls the request's destination with a body that is still to come, or accepts it as work for later.
    async fn call_with_upload(&self, request: &mut RequestContext<'_>, body: Incoming) -> Answer {
        if self.asks_for_work(request) {
            return Box::pin(self.accept_upload(request, body)).await;
        }
        let client_timeout = self.settings.client_timeout;
        let body = match body.size_hint().exact() {
            Some(0) => Body::empty(),
            Some(..=SMALL_BODY_BYTES) => Body::whole(Box::pin(read_whole(body, usize::MAX, client_timeout)).await?),
            _ => Body::upload(body, client_timeout, request.client_delay.insert(Arc::default()).clone()),
        };
        let answer = match request.placement {
            None => self.call_function(request, body).await,
            Some(_) => Box::pin(self.call_in_rollout(request, body)).await,
        };
        if old_files::is_missing(request, &answer) {
            return Box::pin(self.find_old_file(request, answer)).await;
        }
        answer
    }

    /// The answer to a liveness or readiness probe, if the request is one.
    fn answer_probe(&self, request: &RequestContext<'_>) -> Option<Response<Body>> {
        let path = request.head.uri.path();
        if !matches!(path, "/router-healthz" | "/readyz")
            || cors::asked_method(&request.head).is_some()
            || self.has_route_for_host(request)
        {
            return None;
        }
        if path == "/readyz" && self.draining.load(Relaxed) {
            return Some(json_response(StatusCode::SERVICE_UNAVAILABLE, &json!({"reason": "draining"})));
        }
        Some(Response::new(Body::empty()))
    }

    async fn handle_internal(&self, request: &mut RequestContext<'_>, body: Incoming) -> Answer {
        if calls::has_grant(request) {
            self.accept_grant(request)?;
            if !calls::is_call(request.head.uri.path()) {
                return Box::pin(self.answer_function(request, body)).await;
            }
            self.resolve(request)?;
            return self.call_with_upload(request, body).await;
        }
        let not_signed = |error: &dyn std::fmt::Display| {
            debug!(%error, "a signature is not valid");
            NOT_SIGNED
        };
        let head = &request.head;
        let keyring = self.settings.keyring.as_ref().ok_or(NOT_SIGNED)?;
        let signature = match Signature::from_headers(&head.headers, SystemTime::now()) {
            Ok(signature) => signature,
            Err(_) if cors::asked_method(head).is_some() => return Err(Error::Origin),
            Err(error) => return Err(not_signed(&error)),
        };
        let size = body.size_hint().exact().unwrap_or(MAX_SIGNED_BYTES as u64);
        if size > MAX_SIGNED_BYTES as u64 {
            return Err(Error::TooLarge(MAX_SIGNED_BYTES));
        }
        let _room = self.signed_bytes.try_acquire_many(size as u32).map_err(|_| Error::QueueFull)?;
        let body = read_whole(body, MAX_SIGNED_BYTES, self.settings.client_timeout).await?;
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let signer = signature.verify(keyring, Service::RouterInternal, &head.method, target, &sha256(&body));
        if !matches!(signer.map_err(|it| not_signed(&it))?, Caller::Platform) {
            return Err(NOT_SIGNED);
        }
        if let Some(namespace) = head.uri.path().strip_prefix(traffic::PATH) {
            return Ok(json_response(StatusCode::OK, &json!(self.traffic(namespace))));
        }
        if let Some(selection) = history::Selection::from_path(head.uri.path()) {
            return Ok(json_response(StatusCode::OK, &json!(self.history(&selection))));
        }
        if let Some(id) = head.uri.path().strip_prefix(receipt::PATH) {
            return Ok(json_response(StatusCode::OK, &json!(self.receipts.get(id))));
        }
        if is_for_store(head.uri.path()) {
            return Box::pin(self.answer_component(request, body)).await;
        }
        self.resolve(request)?;
        if self.asks_for_work(request) {
            return Box::pin(self.accept_work(request, body)).await;
        }
        if let Some(id) = request.head.headers.remove(receipt::HEADER) {
            let id = id.to_str().unwrap_or_default();
            return Box::pin(self.call_with_receipt(request, Body::whole(body), id)).await;
        }
        match request.placement {
            None => self.call_function(request, Body::whole(body)).await,
            Some(_) => Box::pin(self.call_in_rollout(request, Body::whole(body))).await,
        }
    }

    /// Invokes the request's destination. One that is replaced while the request waits is resolved again.
    pub(crate) async fn call_function(&self, request: &mut RequestContext<'_>, mut body: Body) -> Answer {
        let upgrade = request.head.extensions.remove::<OnUpgrade>().zip(headers::upgrade(&request.head.headers));
        self.begin_span(request);
        loop {
            let backend = &request.destination.as_ref().ok_or(Error::NoRoute)?.backend;
            let invocation = Invocation {
                head: &request.head,
                id: &request.id,
                uri: self.upstream_uri(request)?,
                parameters: self.parameters(request, backend),
                upgrade: upgrade.as_ref().map(|(_, protocol)| protocol),
                client_delay: request.client_delay.as_deref(),
                running: &request.running,
                slot_wait: &request.slot_wait,
                job_timeout: None,
            };
            let file = recent_files::Key::of(backend, &invocation);
            if let Some(response) = file.as_ref().and_then(|file| self.recent_files.get(file)) {
                return Ok(response);
            }
            match invoke(backend, request.caller(), &invocation, body).await {
                Outcome::Ran(response, exchange) => {
                    let client = upgrade.map(|(client, _)| client);
                    let response = proxy::relay(response, exchange, client, backend.limits, &self.connections)?;
                    return match file {
                        Some(file) => Box::pin(self.recent_files.keep(file, response)).await,
                        None => Ok(response),
                    };
                }
                Outcome::NotRun(Error::Rerouted, unsent) => body = unsent,
                Outcome::NotRun(error, _) | Outcome::Unknown(error) => return Err(error),
            }
            Box::pin(self.resolve_again(request)).await?;
        }
    }

    /// Begins the request's span, unless it has one or none are exported.
    pub(crate) fn begin_span(&self, request: &mut RequestContext<'_>) {
        if request.span.is_none() {
            request.span = self.settings.traces.as_ref().map(|traces| traces.begin(&mut request.head));
        }
    }

    /// Resolves a request that has been admitted once.
    pub(crate) async fn resolve_again(&self, request: &mut RequestContext<'_>) -> Result<(), Error> {
        self.resolve(request)?;
        if request.route.is_some() {
            // The new route may want other credentials.
            request.head.headers.extend(request.identity.take().and_then(|identity| identity.withheld));
            self.admit(request, false).await?;
        }
        Ok(())
    }

    /// The headers that tell a function the route's variables, and who calls.
    pub(crate) fn parameters(&self, request: &RequestContext<'_>, backend: &Backend) -> Vec<(HeaderName, HeaderValue)> {
        let mut parameters = match &request.route {
            Some(route) if backend.is_static => route.site_headers(),
            Some(route) if route.has_variables() => route.parameters(&self.matched_path(request)),
            _ => Vec::new(),
        };
        if let Some(identity) = &request.identity {
            parameters.extend(identity.headers());
        }
        parameters
    }

    /// Logs an error, and makes it an answer.
    pub(crate) fn refuse(&self, request: &RequestContext<'_>, error: &Error) -> Response<Body> {
        let function = request.destination.as_ref().map(|destination| destination.backend.target());
        self.refusals
            .write(error, Refused { id: &request.id, peer: request.peer, head: Some(&request.head), function });
        let is_own_store = request.grant.is_some() && matches!(error, Error::Store(_) | Error::Plain(_));
        error.response(&request.id, self.settings.detailed_errors || request.by_name || is_own_store)
    }

    /// Counts an answer, and ends its span.
    pub(crate) fn record(&self, request: &mut RequestContext<'_>, status: StatusCode, elapsed: Duration, fault: Fault) {
        self.metrics.answered(status, elapsed);
        if let Some(destination) = &request.destination
            && !request.is_async
        {
            destination.record(&request.head.method, status, elapsed, fault);
        } else if let Some(calls) = request.route.as_ref().and_then(|route| route.work_requests.as_ref()) {
            calls.record(&request.head.method, status, elapsed, fault);
        }
        if let Some(span) = request.span.take() {
            span.end(&request.head, status, request.route.as_deref(), request.destination.as_ref());
        }
    }

    /// Adds the headers that every answer has.
    fn finish(&self, request: RequestContext<'_>, response: &mut Response<Body>) {
        let of_release = request.destination.as_ref().map_or(&[][..], |it| &it.backend.response_headers);
        headers::finish_response(response.headers_mut(), request.id, of_release);
        if let Some(placement) = &request.placement
            && request.route.is_some()
        {
            cookie::set(placement, &self.snapshot.load().rollouts, &request.head.headers, response.headers_mut());
        }
        if let Some(cors) = request.route.as_ref().and_then(|route| route.cors.as_ref()) {
            cors.decorate(&request.head.headers, response.headers_mut());
        }
        if let Some(gate) = request.route.as_ref().and_then(|route| route.gate.as_ref()) {
            // Or a shared cache could give one caller's answer to anyone.
            for name in gate.credential_headers() {
                response.headers_mut().append(VARY, name.into());
            }
        }
        *response.version_mut() = Version::HTTP_11;
        let can_close = request.head.version < Version::HTTP_2 && !response.status().is_informational();
        if can_close && self.draining.load(Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

/// Who is at fault for an answer, which decides whether it counts for a rollback or a canary.
pub(crate) fn fault_of(request: &RequestContext<'_>, answer: &Answer) -> Fault {
    match answer {
        Ok(response) if response.status().as_u16() < 400 => Fault::None,
        Err(error) if !error.is_the_functions_fault() => Fault::Elsewhere,
        // The function gave up on its client, or may have.
        _ if request.client_delay.as_ref().is_some_and(|delay| delay.total() > SLOW_UPLOAD) => Fault::Elsewhere,
        _ => Fault::Function,
    }
}
