//! What is known of a request while it is handled.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::HOST;
use http::request::Parts;
use meitner_wire::calls::Grant;
use parking_lot::Mutex;

use crate::abandoned::Running;
use crate::backend::Destination;
use crate::identity::Identity;
use crate::peer::{Caller, Peer, Port};
use crate::preview_pods::PreviewPod;
use crate::rollout::Placement;
use crate::route::Route;
use crate::traces::Span;
use crate::upload::ClientDelay;

/// A request's head, and what has been decided about it so far.
pub(crate) struct RequestContext<'a> {
    pub head: Parts,
    pub peer: &'a Peer,
    pub id: HeaderValue,
    /// Whether the path names a function, and not a route.
    pub by_name: bool,
    /// The pod that sent it, if that is a preview's.
    pub preview_pod: Option<PreviewPod>,
    /// The route that it matched. A call by name has none.
    pub route: Option<Arc<Route>>,
    pub destination: Option<Destination>,
    /// Its side of a rollout, if the weights, its cookie or its baggage gave it one.
    pub placement: Option<Placement>,
    /// Whether the new side of a rollout has failed it, so that it is for the old one.
    pub is_retry: bool,
    /// How long it has waited for slots, which is not its function's time.
    pub slot_wait: Mutex<Duration>,
    /// Set if it is a function's call to `MEITNER_URL`.
    pub grant: Option<Box<Grant>>,
    /// Who calls, if a route's `auth` or a grant has shown that.
    pub identity: Option<Box<Identity>>,
    pub span: Option<Span>,
    pub running: Running,
    /// Set if the body is passed on as it arrives.
    pub client_delay: Option<Arc<ClientDelay>>,
    /// Whether it asks for a job or a run. Its answer is then the router's, and says nothing of its function.
    pub is_async: bool,
}

impl RequestContext<'_> {
    /// On whose behalf it is made. Nothing is invoked from the internal port without a valid signature or grant.
    pub fn caller(&self) -> Caller<'_> {
        Caller { address: &self.peer.address, is_platform: self.peer.port == Port::Internal && self.grant.is_none() }
    }

    /// The host that the client asked for, with any port.
    pub fn host(&self) -> &str {
        match self.head.uri.authority() {
            Some(authority) => authority.as_str(),
            None => self.head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default(),
        }
    }
}
