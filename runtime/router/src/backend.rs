//! What a route leads to, with everything that a call needs worked out in advance.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method, StatusCode};
use meitner_catalog::{LoadedRelease, ServedFunction};
use meitner_crds::{ExecutorType, Function, FunctionSpec};
use meitner_wire::link::Target;

use crate::leases::{Leases, Tally};
use crate::metrics::{Calls, Fault};
use crate::slots::Slots;
use crate::sticky::Sticky;
use crate::{baggage, headers};

const DEFAULT_SILENCE: Duration = Duration::from_secs(60);

/// A target as one Release serves it. Releases that agree on a function have a backend each, and share its slots.
pub(crate) struct Backend {
    pub slots: Arc<Slots>,
    pub function: Arc<Function>,
    /// Tell the function who it is.
    pub request_headers: Vec<(HeaderName, HeaderValue)>,
    /// Tell the client which Release answered. A plain function has none.
    pub response_headers: Vec<(HeaderName, HeaderValue)>,
    /// The Release. A plain function has none.
    pub release: Option<Arc<LoadedRelease>>,
    /// Tells the function its Release, so that its calls can stay on it.
    pub baggage: Option<HeaderValue>,
    /// The Release's count of requests and errors. A plain function has none.
    tally: Option<Arc<Tally>>,
    pub limits: Limits,
    /// Whether it runs in an environment, whose loading paths share its port.
    pub is_specialized: bool,
    /// Whether it gets the client's own path, host and scheme.
    pub gets_original: bool,
    /// Whether it is a static site, which is told its route's prefix.
    pub is_static: bool,
    /// Whether it has `invocation`, which lets outside clients ask for async calls.
    pub has_invocation: bool,
    /// Set if requests with one key should reach one instance.
    pub sticky: Option<Sticky>,
}

/// A backend as one route reaches it.
#[derive(Clone)]
pub(crate) struct Destination {
    pub backend: Arc<Backend>,
    pub calls: Arc<Calls>,
}

/// How long each stage of a call may take.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The wait for a slot, which includes a cold start.
    pub wait: Duration,
    /// The wait for the head of the answer.
    pub answer: Duration,
    /// The wait between two pieces of its body.
    pub silence: Duration,
    /// The whole of a streamed body, or of a tunnel.
    pub stream: Option<Duration>,
}

impl Backend {
    pub fn new(served: &ServedFunction, leases: &Leases) -> Self {
        let spec = &served.function.spec;
        let is_static = spec.is_static();
        Self {
            slots: leases.slots(&served.target),
            function: served.function.clone(),
            request_headers: headers::of_function(served),
            response_headers: served.release.as_deref().map(headers::of_release).unwrap_or_default(),
            release: served.release.clone(),
            baggage: served.release.as_ref().map(|release| baggage::member(&release.id.name)),
            tally: served.release.as_ref().map(|release| leases.tally(&release.id)),
            limits: Limits::of(spec),
            is_specialized: matches!(spec.executor(), ExecutorType::Poolmgr | ExecutorType::Newdeploy) && !is_static,
            gets_original: spec.original_request || is_static,
            is_static,
            has_invocation: spec.invocation_settings().is_some(),
            sticky: Sticky::of(spec),
        }
    }

    pub fn target(&self) -> &Target {
        self.slots.target()
    }
}

impl Destination {
    /// Counts an answer for the route, and for the Release too unless someone else is at fault.
    pub fn record(&self, method: &Method, status: StatusCode, elapsed: Duration, fault: Fault) {
        self.calls.record(method, status, elapsed, fault);
        if fault != Fault::Elsewhere
            && let Some(tally) = &self.backend.tally
        {
            tally.count(status);
        }
    }
}

impl Limits {
    fn of(spec: &FunctionSpec) -> Self {
        let wait = spec.start_timeout();
        match &spec.streaming {
            None => {
                let answer = spec.request_timeout();
                Self { wait, answer, silence: answer.max(DEFAULT_SILENCE), stream: None }
            }
            Some(streaming) => {
                let silence = positive_seconds(streaming.idle_timeout_seconds).unwrap_or(DEFAULT_SILENCE);
                Self { wait, answer: silence, silence, stream: positive_seconds(streaming.max_duration_seconds) }
            }
        }
    }
}

fn positive_seconds(count: i32) -> Option<Duration> {
    if count > 0 { Some(Duration::from_secs(count.unsigned_abs().into())) } else { None }
}
