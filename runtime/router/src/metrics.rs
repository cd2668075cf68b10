//! Counts calls, for Fission's router metrics and for canaries and plots. A function's series go when its route does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use meitner_catalog::{LoadedRelease, ServedFunction, ServedRoute};
use meitner_crds::track::TrackId;
use meitner_wire::history::{History, Selection, Timeline, regroup};
use meitner_wire::traffic::{HISTORY_SECONDS, SAMPLE_SECONDS, Sample, Traffic};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::interner::Interner;

/// What stands for the path of a call by name.
const BY_NAME: &str = "/fission-function";
/// Any other method has the label `other`, so that clients cannot make series without bound.
const METHODS: [&str; 7] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];

type Labels = [(&'static str, String); 5];

/// Who is at fault for an answer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    /// It is no error.
    None,
    Function,
    /// The platform or the client.
    Elsewhere,
}

/// All that a router counts.
pub(crate) struct Metrics {
    families: Families,
    requests: Family<[(&'static str, u16); 1], Counter>,
    durations: Histogram,
    in_flight: Gauge,
    pub routes: Gauge,
    /// Lets a new table go on counting where the last one was.
    calls: Interner<CallsKey, Calls>,
    exported: Interner<Subject, ExportedSeries>,
    /// When the counting began, in Unix seconds.
    started: u64,
}

#[derive(Clone)]
struct Families {
    calls: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

/// A function at a path, which is all that Fission's labels tell apart.
#[derive(Clone, Eq, Hash, PartialEq)]
struct Subject {
    namespace: String,
    /// Empty for the requests that become jobs or runs.
    function: String,
    pattern: String,
}

/// A function behind one route of one track.
#[derive(Clone, Eq, Hash, PartialEq)]
struct CallsKey {
    subject: Subject,
    /// The route as text. A call by name has none.
    route: Option<String>,
    preview: Option<TrackId>,
    /// The Repository whose Release has the function.
    repository: Option<String>,
}

impl CallsKey {
    fn new(subject: Subject, route: Option<&ServedRoute>, release: Option<&LoadedRelease>) -> Self {
        Self {
            subject,
            route: route.map(|served| served.route.to_string()),
            preview: release.and_then(|loaded| loaded.preview_key()).map(|key| key.track),
            repository: release.map(|loaded| loaded.release.track().repository),
        }
    }

    fn is_in(&self, selection: &Selection) -> bool {
        // A wider selection has the tries of the jobs and steps, and would count the same work twice.
        if self.subject.function.is_empty() && selection.route.is_none() {
            return false;
        }
        self.subject.namespace == selection.namespace
            && self.preview.as_ref().map(TrackId::to_string) == selection.preview
            && selection.function.as_ref().is_none_or(|function| *function == self.subject.function)
            && (selection.repository.is_none() || selection.repository == self.repository)
            && (selection.route.is_none() || selection.route == self.route)
    }
}

/// The counts of one [`CallsKey`].
pub(crate) struct Calls {
    key: CallsKey,
    exported: Option<Arc<ExportedSeries>>,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    calls: u64,
    errors: u64,
    excused: u64,
    samples: VecDeque<Sample>,
    timeline: Timeline,
    /// The exported series that have been used, so that a call need not look them up.
    series: Vec<Series>,
}

/// The exported series of one subject. They are removed when the last route that has the subject goes.
struct ExportedSeries {
    subject: Subject,
    families: Families,
    made: Mutex<Vec<Labels>>,
}

/// The series of one method and status.
struct Series {
    method: &'static str,
    status: StatusCode,
    calls: Counter,
    errors: Option<Counter>,
    seconds: Histogram,
}

/// Counts a request as in flight until it is dropped.
pub(crate) struct InFlight<'a>(&'a Gauge);

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let seconds = Family::<_, _>::new_with_constructor(latencies as fn() -> _);
        let this = Self {
            families: Families { calls: Family::default(), errors: Family::default(), seconds },
            requests: Family::default(),
            durations: latencies(),
            in_flight: Gauge::default(),
            routes: Gauge::default(),
            calls: Interner::new(),
            exported: Interner::new(),
            started: unix_seconds(),
        };
        let Families { calls, errors, seconds } = this.families.clone();
        registry.register("fission_router_routes", "HTTP triggers in the table", this.routes.clone());
        registry.register("fission_function_calls", "Calls of a function", calls);
        registry.register("fission_function_errors", "Calls with a status of 400 or above", errors);
        registry.register("fission_function_overhead_seconds", "Time to an answer's head", seconds);
        registry.register("http_requests", "Requests answered", this.requests.clone());
        registry.register("http_requests_in_flight", "Requests that await an answer's head", this.in_flight.clone());
        registry.register("http_requests_duration_seconds", "Time to the head of any answer", this.durations.clone());
        this
    }

    /// The counts of a function's calls through a route, or by name.
    pub fn calls(&self, function: &ServedFunction, route: Option<&ServedRoute>) -> Arc<Calls> {
        let subject = Subject {
            namespace: function.target.namespace.clone(),
            function: function.target.name.clone(),
            pattern: route.map_or(BY_NAME, |served| served.trigger.trigger.spec.pattern()).to_owned(),
        };
        let key = CallsKey::new(subject, route, function.release.as_deref());
        self.calls.get_or_make(&key, || {
            let exported = self.exported.get_or_make(&key.subject, || ExportedSeries {
                subject: key.subject.clone(),
                families: self.families.clone(),
                made: Mutex::default(),
            });
            Calls { key: key.clone(), exported: Some(exported), counts: Mutex::default() }
        })
    }

    /// The counts of a route's requests that become jobs or runs. They are no function's calls, so they are not exported.
    pub fn work_requests(&self, route: &ServedRoute) -> Arc<Calls> {
        let served = &route.trigger;
        let subject = Subject {
            namespace: served.namespace().to_owned(),
            function: String::new(),
            pattern: served.trigger.spec.pattern().to_owned(),
        };
        let key = CallsKey::new(subject, Some(route), served.release.as_deref());
        self.calls.get_or_make(&key, || Calls { key: key.clone(), exported: None, counts: Mutex::default() })
    }

    /// The counts of each route that has had a call.
    pub fn traffic(&self, namespace: &str) -> Vec<Traffic> {
        let within = self.calls.select(|key| key.subject.namespace == namespace);
        let traffic = within.into_iter().map(|calls| calls.traffic());
        traffic.filter(|traffic| traffic.calls > 0).collect()
    }

    /// The last hours of the selected calls, added up.
    pub fn history(&self, selection: &Selection) -> History {
        let mut periods = Vec::new();
        for calls in self.calls.select(|key| key.is_in(selection)) {
            let counts = calls.counts.lock();
            let own = counts.timeline.since(selection.since);
            if !own.is_empty() {
                periods = regroup(own.iter().chain(&periods), |_| selection.step);
            }
        }
        History { started: self.started, periods }
    }

    pub fn in_flight(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    /// Counts any answer, whether or not it is a function's.
    pub fn answered(&self, status: StatusCode, elapsed: Duration) {
        self.durations.observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&[("code", status.as_u16())]).inc();
    }
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn latencies() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.5, 13))
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Calls {
    /// The route's `prefix` or `relativeurl`.
    pub fn pattern(&self) -> &str {
        &self.key.subject.pattern
    }

    pub fn record(&self, method: &Method, status: StatusCode, elapsed: Duration, fault: Fault) {
        let counts = &mut *self.counts.lock();
        if let Some(exported) = &self.exported {
            counts.export(exported, method, status, elapsed);
        }
        counts.calls += 1;
        if status.as_u16() >= 400 {
            counts.errors += 1;
        }
        if fault == Fault::Elsewhere {
            counts.excused += 1;
        }
        counts.add_to_sample(status, elapsed);
    }

    fn traffic(&self) -> Traffic {
        let counts = self.counts.lock();
        Traffic {
            path: self.key.subject.pattern.clone(),
            route: self.key.route.clone(),
            preview: self.key.preview.as_ref().map(TrackId::to_string),
            function: self.key.subject.function.clone(),
            calls: counts.calls,
            errors: counts.errors,
            excused: counts.excused,
            samples: counts.samples.iter().copied().collect(),
        }
    }
}

impl Counts {
    fn export(&mut self, exported: &ExportedSeries, method: &Method, status: StatusCode, elapsed: Duration) {
        let method = METHODS.into_iter().find(|known| method == known).unwrap_or("other");
        let known = self.series.iter().position(|series| series.method == method && series.status == status);
        let place = known.unwrap_or_else(|| {
            self.series.push(exported.series(method, status));
            self.series.len() - 1
        });
        let series = &self.series[place];
        series.calls.inc();
        series.seconds.observe(elapsed.as_secs_f64());
        if let Some(errors) = &series.errors {
            errors.inc();
        }
    }

    fn add_to_sample(&mut self, status: StatusCode, elapsed: Duration) {
        let now = unix_seconds();
        self.timeline.record(now, status.is_server_error(), elapsed);
        if self.samples.back().is_none_or(|last| last.start + SAMPLE_SECONDS <= now) {
            self.samples.retain(|sample| sample.start + HISTORY_SECONDS > now);
            self.samples.push_back(Sample { start: now - now % SAMPLE_SECONDS, ..Sample::default() });
        }
        if let Some(sample) = self.samples.back_mut() {
            sample.calls += 1;
            sample.failures += u32::from(status.is_server_error());
            sample.seconds += elapsed.as_secs_f32();
        }
    }
}

impl ExportedSeries {
    fn series(&self, method: &'static str, status: StatusCode) -> Series {
        let Subject { namespace, function, pattern } = self.subject.clone();
        let labels = [
            ("function_namespace", namespace),
            ("function_name", function),
            // The encoder writes a label's value as it is.
            ("path", pattern.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")),
            ("method", method.into()),
            ("code", status.as_str().to_owned()),
        ];
        let Families { calls, errors, seconds } = &self.families;
        let series = Series {
            method,
            status,
            calls: calls.get_or_create_owned(&labels),
            errors: if status.as_u16() >= 400 { Some(errors.get_or_create_owned(&labels)) } else { None },
            seconds: seconds.get_or_create_owned(&labels),
        };
        let mut made = self.made.lock();
        if !made.contains(&labels) {
            made.push(labels);
        }
        series
    }
}

impl Drop for ExportedSeries {
    fn drop(&mut self) {
        for labels in self.made.get_mut() {
            self.families.calls.remove(labels);
            self.families.errors.remove(labels);
            self.families.seconds.remove(labels);
        }
    }
}
