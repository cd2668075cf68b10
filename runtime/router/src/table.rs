//! One snapshot's routes, with everything that a request needs worked out in advance.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use meitner_catalog::{Catalog, Key, ServedFunction, ServedRoute};
use meitner_crds::route::{Piece, RoutePath};
use meitner_crds::{ExecutorType, FunctionSpec};
use regex::Regex;

use crate::cors::Cors;
use crate::error::Error;
use crate::headers;
use crate::leases::{Leases, Tally};
use crate::matcher::{Matcher, segments};
use crate::metrics::{Calls, Metrics};
use crate::previews::{Preview, Previews};
use crate::slots::Slots;

#[derive(Default)]
pub(crate) struct Table {
    /// In the order of rank.
    routes: Vec<Arc<Route>>,
    hosts: HashMap<String, Matcher>,
    any_host: Matcher,
    pub previews: Previews,
    /// For the internal port.
    functions: HashMap<Key, Destination>,
}

pub(crate) struct Route {
    pub path: RoutePath,
    pub has_host: bool,
    pub keep_prefix: bool,
    pub cors: Option<Cors>,
    methods: Vec<Method>,
    expression: Option<Regex>,
    /// For each variable: its header, and its segment or group.
    variables: Vec<(Option<HeaderName>, usize)>,
    /// Each with the sum of the weights up to its own.
    destinations: Vec<(u64, Destination)>,
}

#[derive(Clone)]
pub(crate) struct Destination {
    pub backend: Arc<Backend>,
    pub calls: Arc<Calls>,
}

/// One revision of a function, as one Release serves it.
pub(crate) struct Backend {
    pub slots: Arc<Slots>,
    pub request_headers: Vec<(HeaderName, HeaderValue)>,
    pub response_headers: Vec<(HeaderName, HeaderValue)>,
    pub tally: Option<Arc<Tally>>,
    pub limits: Limits,
    /// Whether it runs in an environment, whose loading paths share its port.
    pub is_specialized: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub wait: Duration,
    /// Until the head of the answer.
    pub answer: Duration,
    /// Between two pieces of its body.
    pub silence: Duration,
    pub stream: Option<Duration>,
}

impl Limits {
    fn of(spec: &FunctionSpec) -> Self {
        let seconds = |count: i32| u64::try_from(count).ok().filter(|count| *count > 0).map(Duration::from_secs);
        let (answer, minute) = (spec.request_timeout(), Duration::from_secs(60));
        let limits = Self { wait: spec.start_timeout(), answer, silence: answer.max(minute), stream: None };
        spec.streaming.as_ref().map_or(limits, |streaming| {
            let silence = seconds(streaming.idle_timeout_seconds).unwrap_or(minute);
            Self { answer: silence, silence, stream: seconds(streaming.max_duration_seconds), ..limits }
        })
    }
}

impl Table {
    pub fn new(catalog: &Catalog, previous: &Self, leases: &Leases, metrics: &Metrics) -> Self {
        let mut table = Self::default();
        for (key, served) in &catalog.functions {
            let calls = metrics.calls(&served.target, "/fission-function");
            table.functions.insert(key.clone(), Destination { backend: Arc::new(Backend::new(served, leases)), calls });
        }
        // Compiling expressions is most of the work of a table.
        let compiled: HashMap<_, _> =
            previous.routes.iter().filter_map(|route| Some((&route.path, route.expression.as_ref()?))).collect();
        for served in catalog.routes().into_iter().filter_map(|(_, verdict)| verdict.ok()) {
            let path = &served.route.path;
            let expression = compiled.get(path).map_or_else(|| path.expression(), |it| Ok(Some((*it).clone())));
            let Ok(expression) = expression else { continue };
            let route = Route::new(&served, expression.clone(), &table.functions, metrics);
            let matcher = match served.route.host.as_str() {
                "" => &mut table.any_host,
                host => table.hosts.entry(host.to_owned()).or_default(),
            };
            matcher.insert(table.routes.len(), path, expression);
            table.routes.push(Arc::new(route));
        }
        // Two Repositories can come to the same host, and it is the older one's.
        let mut previews = Vec::from_iter(&catalog.previews);
        previews.sort_by_key(|(_, preview)| (preview.live[0].created, &preview.live[0].id));
        for (key, catalog) in previews {
            let Some(access) = catalog.live[0].access.clone() else { continue };
            let (host, token_sha256) = (access.host, access.token_sha256.unwrap_or_default());
            let key = &(key.namespace.clone(), key.track.to_string());
            let previous = previous.previews.by_key.get(key).map_or(previous, |preview| &preview.table);
            let preview = Arc::new(Preview { table: Self::new(catalog, previous, leases, metrics), token_sha256 });
            table.previews.by_host.entry(host).or_insert_with(|| preview.clone());
            table.previews.by_key.insert(key.clone(), preview);
        }
        table.previews.domains =
            catalog.preview_settings.values().map(|settings| settings.domain().to_owned()).collect();
        table
    }

    /// `asked` is the method that a CORS preflight asks about.
    pub fn find(&self, host: &str, path: &str, method: &Method, asked: Option<&Method>) -> Result<&Arc<Route>, Error> {
        let preflight =
            asked.and_then(|asked| self.best(host, path, |it| it.cors.is_some() && it.methods.contains(asked)));
        let mut allowed = Vec::new();
        let found = preflight.or_else(|| {
            self.best(host, path, |route| {
                let accepts = route.methods.contains(method) || (method == Method::OPTIONS && route.cors.is_some());
                if !accepts {
                    allowed.extend(route.methods.iter().cloned());
                }
                accepts
            })
        });
        found.ok_or(if allowed.is_empty() { Error::NoRoute } else { Error::Method(allowed) })
    }

    pub fn function(&self, namespace: &str, name: &str) -> Option<&Destination> {
        self.functions.get(&(namespace.to_owned(), name.to_owned()))
    }

    fn best(&self, host: &str, path: &str, mut accepts: impl FnMut(&Route) -> bool) -> Option<&Arc<Route>> {
        let hosted = (!self.hosts.is_empty()).then(|| self.hosts.get(&host.to_ascii_lowercase())).flatten();
        let mut matchers = hosted.into_iter().chain([&self.any_host]);
        let rank = matchers.find_map(|matcher| matcher.find(path, &mut |rank| accepts(&self.routes[rank])))?;
        Some(&self.routes[rank])
    }
}

impl Route {
    fn new(
        served: &ServedRoute,
        expression: Option<Regex>,
        functions: &HashMap<Key, Destination>,
        metrics: &Metrics,
    ) -> Self {
        let spec = &served.trigger.trigger.spec;
        let namespace = served.trigger.trigger.metadata.namespace.clone().unwrap_or_default();
        let pattern = spec.pattern();
        let mut sum = 0;
        let destinations = served.trigger.weights().into_iter().filter_map(|(name, weight)| {
            let backend = functions.get(&(namespace.clone(), name.to_owned()))?.backend.clone();
            sum += weight;
            Some((sum, Destination { calls: metrics.calls(backend.slots.target(), pattern), backend }))
        });
        let methods: Vec<_> = served.route.methods.iter().filter_map(|method| method.parse().ok()).collect();
        Self {
            destinations: destinations.collect(),
            variables: variables(&served.route.path, expression.as_ref()),
            path: served.route.path.clone(),
            has_host: !served.route.host.is_empty(),
            keep_prefix: spec.keep_prefix,
            cors: spec.cors_config.as_ref().map(|config| Cors::new(config, &methods)),
            methods,
            expression,
        }
    }

    pub fn pick(&self) -> Option<&Destination> {
        let lot = match &self.destinations[..] {
            [] | [_] | [.., (0, _)] => 0,
            [.., (sum, _)] => rand::random_range(0..*sum),
        };
        self.destinations.iter().find(|(sum, _)| lot < *sum).map(|(_, destination)| destination)
    }

    /// The headers for the variables in a path that matched.
    pub fn parameters<'a>(&'a self, path: &'a str) -> impl Iterator<Item = (HeaderName, HeaderValue)> + 'a {
        let groups = self.expression.as_ref().and_then(|expression| expression.captures(path));
        self.variables.iter().filter_map(move |(header, index)| {
            let text = match &groups {
                Some(groups) => groups.get(*index)?.as_str(),
                None => path.split('/').nth(*index)?,
            };
            Some((header.clone()?, headers::text(text)))
        })
    }
}

fn variables(path: &RoutePath, expression: Option<&Regex>) -> Vec<(Option<HeaderName>, usize)> {
    let RoutePath::Exact(pieces) = path else { return Vec::new() };
    let names = pieces.iter().filter_map(|piece| match piece {
        Piece::Variable { name, .. } => Some(format!("x-fission-params-{name}").parse().ok()),
        Piece::Literal(_) => None,
    });
    let places: Vec<_> = match expression {
        Some(expression) => {
            (0..).map_while(|n| expression.capture_names().position(|name| name == Some(&format!("v{n}")))).collect()
        }
        None => segments(pieces).0.iter().enumerate().filter(|(_, text)| text.is_none()).map(|(at, _)| at).collect(),
    };
    names.zip(places).collect()
}

impl Backend {
    fn new(served: &ServedFunction, leases: &Leases) -> Self {
        Self {
            slots: leases.slots(&served.target),
            request_headers: headers::of_function(served),
            response_headers: served.release.as_deref().map(headers::of_release).unwrap_or_default(),
            tally: served.release.as_ref().map(|release| leases.tally(&release.id)),
            limits: Limits::of(&served.function.spec),
            is_specialized: matches!(served.function.spec.executor(), ExecutorType::Poolmgr | ExecutorType::Newdeploy),
        }
    }
}
