//! A route's `auth` and `rateLimit`: what a request must pass between its match and its function.
//!
//! ```text
//! lookalikes ─► limit by client ─► API key or token ─► limit by key
//! ```

mod api_keys;
mod client_address;
mod issuer;
mod jwks;
mod limiter;
mod lookalikes;
mod token;

use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use kube::ResourceExt;
use meitner_catalog::{ServedRoute, ServedTrigger};
use meitner_crds::track::TrackId;
use meitner_crds::{JwtAuth, RateLimit, RateLimitBy, RouteAuth};
use tokio::runtime::Handle;
use tokio::time::Instant;

use self::api_keys::KeyCheck;
pub(crate) use self::api_keys::KeyStore;
pub use self::client_address::parse_network;
use self::issuer::Issuer;
use self::jwks::KeyLocation;
pub use self::jwks::WebClients;
use self::limiter::Limiter;
pub(crate) use self::lookalikes::Lookalikes;
use self::token::TokenCheck;
use crate::context::RequestContext;
use crate::error::Error;
use crate::identity::Identity;
use crate::interner::Interner;
use crate::router::Router;

/// The checks of one route.
pub(crate) struct Gate {
    /// Why nobody may pass, if the trigger has a mistake.
    closed: Option<String>,
    auth: Option<RouteAuth>,
    keys: Option<KeyCheck>,
    tokens: Option<TokenCheck>,
    limit: Option<(RateLimitBy, Arc<Limiter>)>,
}

/// What gates keep from one table to the next, so that a deploy resets no limit and fetches no keys.
pub(crate) struct Gates {
    pub keys: KeyStore,
    issuers: Interner<KeyLocation, Issuer>,
    limiters: Interner<LimiterId, Limiter>,
    web: Option<WebClients>,
    /// Where keys are fetched, which is not on the threads that carry requests.
    background: Option<Handle>,
}

/// A trigger and its limit, in whichever Release of its track.
#[derive(Clone, Eq, Hash, PartialEq)]
struct LimiterId {
    namespace: String,
    track: Option<TrackId>,
    trigger: String,
    limit: RateLimit,
}

impl Gates {
    pub fn new(web: Option<WebClients>) -> Self {
        Self {
            keys: KeyStore::default(),
            issuers: Interner::new(),
            limiters: Interner::new(),
            web,
            background: Handle::try_current().ok(),
        }
    }

    /// The gate of a route, unless anyone may call it at any rate.
    pub fn gate_for(&self, served: &ServedRoute) -> Option<Gate> {
        let trigger = &served.trigger;
        let spec = &trigger.trigger.spec;
        if let Some(refusal) = &served.closed {
            let closed = Some(refusal.message.clone());
            return Some(Gate { closed, auth: Some(RouteAuth::default()), keys: None, tokens: None, limit: None });
        }
        if spec.auth.is_none() && spec.rate_limit.is_none() {
            return None;
        }
        let auth = spec.auth.as_ref();
        let keys = auth.and_then(|auth| auth.api_key.as_ref());
        Some(Gate {
            closed: None,
            auth: auth.cloned(),
            keys: keys.map(|config| KeyCheck::new(config, self.keys.subscribe(trigger.key_source()))),
            tokens: auth.and_then(|auth| auth.jwt.as_ref()).map(|config| self.token_check(config, trigger)),
            limit: spec.rate_limit.as_ref().map(|limit| (limit.by, self.limiter(limit, trigger))),
        })
    }

    fn token_check(&self, config: &JwtAuth, trigger: &ServedTrigger) -> TokenCheck {
        let location = KeyLocation::of(config);
        let make = || Issuer::new(location.clone(), self.web.clone(), self.background.clone());
        let issuer = self.issuers.get_or_make(&location, make);
        if trigger.release.as_ref().is_none_or(|release| release.sandbox().is_none()) {
            issuer.allow_plain_http();
        }
        TokenCheck::new(config, issuer)
    }

    fn limiter(&self, limit: &RateLimit, trigger: &ServedTrigger) -> Arc<Limiter> {
        let id = LimiterId {
            namespace: trigger.namespace().to_owned(),
            track: trigger.release.as_ref().map(|loaded| loaded.release.track()),
            trigger: trigger.trigger.name_any(),
            limit: limit.clone(),
        };
        let requests = limit.requests.max(1).unsigned_abs();
        self.limiters.get_or_make(&id, || Limiter::new(requests, limit.period().unwrap_or_default(), Instant::now()))
    }
}

impl Gate {
    /// The route's `auth`. That of a closed route is empty.
    pub fn auth(&self) -> Option<&RouteAuth> {
        self.auth.as_ref()
    }

    /// The headers in which a caller may bring credentials.
    pub fn credential_headers(&self) -> Vec<HeaderName> {
        let of_keys = self.keys.as_ref().map(|keys| keys.header());
        of_keys.into_iter().chain(self.auth.as_ref().map(|_| AUTHORIZATION)).collect()
    }

    /// Finds out who calls. An API key is taken out of `headers`, so that no function has to keep it secret.
    async fn identify(&self, headers: &mut HeaderMap) -> Result<Identity, Error> {
        let token = headers.get(AUTHORIZATION).and_then(bearer);
        let token = self.tokens.as_ref().zip(token.filter(|token| token::has_three_parts(token)));
        match (&self.keys, token) {
            (Some(keys), None) => keys.identify(headers).await,
            (Some(keys), Some(_)) if keys.has_header_of_its_own(headers) => keys.identify(headers).await,
            (_, Some((tokens, token))) => tokens.identify(token).await,
            (None, None) => Err(Error::Unauthorized("this route needs a bearer token that is a JWT")),
        }
    }
}

/// What follows the scheme `Bearer`, which may be in any case.
fn bearer(value: &HeaderValue) -> Option<&str> {
    let (scheme, token) = value.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}

impl Router {
    /// Lets a request through its route's gate, and notes who calls.
    ///
    /// A request that is matched again, because its function was replaced while it waited, is not counted again.
    pub(crate) async fn admit(&self, request: &mut RequestContext<'_>, is_counted: bool) -> Result<(), Error> {
        let Some(route) = request.route.clone() else { return Ok(()) };
        for lookalikes in &route.lookalikes {
            lookalikes.check(&route, request, &self.matched_path(request))?;
        }
        let Some(gate) = &route.gate else { return Ok(()) };
        if let Some(cause) = &gate.closed {
            return Err(Error::Closed(cause.clone()));
        }
        let limit = if is_counted { gate.limit.as_ref() } else { None };
        // Before `auth`, so that guesses count.
        if let Some((RateLimitBy::Client, limiter)) = limit {
            let client = client_address::of(request.peer.ip, &request.head.headers, &self.settings.trusted_proxies);
            limiter.take(client, Instant::now()).map_err(Error::RateLimited)?;
        }
        if gate.auth.is_some() {
            let identity = gate.identify(&mut request.head.headers).await?;
            if let Some((RateLimitBy::Key, limiter)) = limit {
                limiter.take((identity.kind, &identity.name), Instant::now()).map_err(Error::RateLimited)?;
            }
            request.identity = Some(Box::new(identity));
        }
        Ok(())
    }
}
