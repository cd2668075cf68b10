//! Fission's router metrics. A function's series go when its route does.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use http::{Method, StatusCode};
use meitner_wire::link::Target;
use meitner_wire::traffic::{HISTORY_SECONDS, SAMPLE_SECONDS, Sample, Traffic};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::lock;

type Labels = [(&'static str, String); 5];
/// A namespace, a function and a route's pattern.
type Subject = [String; 3];

pub(crate) struct Metrics {
    families: Families,
    requests: Family<[(&'static str, u16); 1], Counter>,
    durations: Histogram,
    in_flight: Gauge,
    pub routes: Gauge,
    /// Lets a new table go on counting where the last one was.
    known: Mutex<HashMap<Subject, Weak<Calls>>>,
}

#[derive(Clone)]
struct Families {
    calls: Family<Labels, Counter>,
    errors: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
}

/// The series of one function behind one route.
pub(crate) struct Calls {
    subject: Subject,
    families: Families,
    counted: Mutex<Counted>,
}

#[derive(Default)]
struct Counted {
    series: Vec<Series>,
    samples: VecDeque<Sample>,
    excused: u64,
}

struct Series {
    key: (&'static str, StatusCode),
    calls: Counter,
    errors: Option<Counter>,
    seconds: Histogram,
}

pub(crate) struct InFlight<'a>(&'a Gauge);

fn latencies() -> Histogram {
    Histogram::new(exponential_buckets(0.001, 2.5, 13))
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let seconds = Family::<_, _>::new_with_constructor(latencies as fn() -> _);
        let families = Families { calls: Family::default(), errors: Family::default(), seconds };
        let (requests, in_flight, routes) = (Family::default(), Gauge::default(), Gauge::default());
        registry.register("fission_router_routes", "HTTP triggers in the table", routes.clone());
        registry.register("fission_function_calls", "Calls of a function", families.calls.clone());
        registry.register("fission_function_errors", "Calls with a status of 400 or above", families.errors.clone());
        registry.register("fission_function_overhead_seconds", "Time to an answer's head", families.seconds.clone());
        registry.register("http_requests", "Requests answered", requests.clone());
        registry.register("http_requests_in_flight", "Requests that await an answer's head", in_flight.clone());
        let durations = latencies();
        registry.register("http_requests_duration_seconds", "Time to the head of any answer", durations.clone());
        Self { families, requests, durations, in_flight, routes, known: Mutex::default() }
    }

    pub fn calls(&self, target: &Target, pattern: &str) -> Arc<Calls> {
        let subject = [target.namespace.clone(), target.name.clone(), pattern.to_owned()];
        let mut known = lock(&self.known);
        if known.len() == known.capacity() {
            known.retain(|_, calls| calls.strong_count() > 0);
        }
        known.get(&subject).and_then(Weak::upgrade).unwrap_or_else(|| {
            let calls = Arc::new(Calls {
                subject: subject.clone(),
                families: self.families.clone(),
                counted: Mutex::default(),
            });
            known.insert(subject, Arc::downgrade(&calls));
            calls
        })
    }

    /// For each route that has had a call.
    pub fn traffic(&self, namespace: &str) -> Vec<Traffic> {
        let known = lock(&self.known);
        let within = known.iter().filter(|(subject, _)| subject[0] == namespace).filter_map(|(_, it)| it.upgrade());
        within.map(|calls| calls.traffic()).filter(|traffic| traffic.calls > 0).collect()
    }

    pub fn in_flight(&self) -> InFlight<'_> {
        self.in_flight.inc();
        InFlight(&self.in_flight)
    }

    pub fn answered(&self, status: StatusCode, elapsed: Duration) {
        self.durations.observe(elapsed.as_secs_f64());
        self.requests.get_or_create(&[("code", status.as_u16())]).inc();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Calls {
    pub fn pattern(&self) -> &str {
        &self.subject[2]
    }

    pub fn record(&self, method: &Method, status: StatusCode, elapsed: Duration) {
        let known = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];
        let key = (known.into_iter().find(|known| method == known).unwrap_or("other"), status);
        let Counted { series: all, samples, .. } = &mut *lock(&self.counted);
        let at = all.iter().position(|series| series.key == key).unwrap_or_else(|| {
            let labels = self.labels(key);
            all.push(Series {
                key,
                calls: self.families.calls.get_or_create_owned(&labels),
                errors: (status.as_u16() >= 400).then(|| self.families.errors.get_or_create_owned(&labels)),
                seconds: self.families.seconds.get_or_create_owned(&labels),
            });
            all.len() - 1
        });
        all[at].calls.inc();
        all[at].errors.as_ref().map(Counter::inc);
        all[at].seconds.observe(elapsed.as_secs_f64());
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        if samples.back().is_none_or(|last| last.start + SAMPLE_SECONDS <= now) {
            samples.retain(|sample| sample.start + HISTORY_SECONDS > now);
            samples.push_back(Sample { start: now - now % SAMPLE_SECONDS, ..Sample::default() });
        }
        if let Some(sample) = samples.back_mut() {
            sample.calls += 1;
            sample.failures += u32::from(status.is_server_error());
            sample.seconds += elapsed.as_secs_f32();
        }
    }

    /// Notes that an error which was recorded is not the function's.
    pub fn excuse(&self) {
        lock(&self.counted).excused += 1;
    }

    fn traffic(&self) -> Traffic {
        let ([_, function, path], counted) = (self.subject.clone(), lock(&self.counted));
        Traffic {
            path,
            route: None,
            preview: None,
            function,
            calls: counted.series.iter().map(|series| series.calls.get()).sum(),
            errors: counted.series.iter().flat_map(|series| &series.errors).map(Counter::get).sum(),
            excused: counted.excused,
            samples: counted.samples.iter().copied().collect(),
        }
    }

    fn labels(&self, (method, status): (&str, StatusCode)) -> Labels {
        let [namespace, name, path] = self.subject.clone();
        let code = status.as_str().to_owned();
        [
            ("function_namespace", namespace),
            ("function_name", name),
            // The encoder writes a label's value as it is.
            ("path", path.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")),
            ("method", method.into()),
            ("code", code),
        ]
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        for labels in lock(&self.counted).series.iter().map(|series| self.labels(series.key)) {
            self.families.calls.remove(&labels);
            self.families.errors.remove(&labels);
            self.families.seconds.remove(&labels);
        }
    }
}
