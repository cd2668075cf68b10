//! One trigger's route, ready for requests.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use meitner_catalog::{Rank, ServedRoute};
use meitner_crds::route::{Piece, RoutePath};
use regex::Regex;

use crate::backend::Destination;
use crate::cors::Cors;
use crate::gate::{Gate, Lookalikes};
use crate::headers;
use crate::matcher::segments;
use crate::metrics::Calls;
use crate::tasks::RouteWork;

/// What a route matches, and where it sends it.
pub(crate) struct Route {
    /// The name of its HTTPTrigger.
    pub name: String,
    /// The trigger's `prefix` or `relativeurl`.
    pub pattern: String,
    pub rank: Rank,
    /// The host that it needs, if any.
    pub host: Option<String>,
    pub path: RoutePath,
    /// What a path must also match, if the template has more than whole-segment variables.
    pub expression: Option<Regex>,
    pub methods: Vec<Method>,
    /// Whether the function sees the prefix in its path.
    pub keep_prefix: bool,
    pub cors: Option<Cors>,
    pub gate: Option<Gate>,
    /// The routes with another `auth` that lead to the same functions.
    pub lookalikes: Vec<Arc<Lookalikes>>,
    /// Set if its requests become jobs or runs.
    pub work: Option<RouteWork>,
    /// Counts those requests, which no function answers.
    pub work_requests: Option<Arc<Calls>>,
    variables: Vec<Variable>,
    /// The functions, each with the sum of the weights up to its own.
    destinations: Vec<(u64, Destination)>,
}

/// A variable of the path, which the function gets in headers.
struct Variable {
    name: String,
    /// Its own header, if HTTP can carry its name.
    header: Option<HeaderName>,
    /// The number of its group if the route has an expression, and otherwise that of its segment.
    index: usize,
}

impl Route {
    /// `destination_of` finds a function by its name.
    pub fn new(
        served: &ServedRoute,
        expression: Option<Regex>,
        gate: Option<Gate>,
        lookalikes: Vec<Arc<Lookalikes>>,
        work: Option<RouteWork>,
        work_requests: Option<Arc<Calls>>,
        destination_of: impl Fn(&str) -> Option<Destination>,
    ) -> Self {
        let mut destinations = Vec::new();
        let mut sum = 0;
        for (name, weight) in served.trigger.weights() {
            if let Some(destination) = destination_of(name) {
                sum += weight;
                destinations.push((sum, destination));
            }
        }
        let spec = &served.trigger.trigger.spec;
        let route = &served.route;
        let methods: Vec<_> = route.methods.iter().filter_map(|method| method.parse().ok()).collect();
        let credentials = gate.as_ref().map(Gate::credential_headers).unwrap_or_default();
        Self {
            name: served.trigger.trigger.metadata.name.clone().unwrap_or_default(),
            pattern: spec.pattern().to_owned(),
            rank: served.trigger.rank(),
            host: if route.host.is_empty() { None } else { Some(route.host.clone()) },
            path: route.path.clone(),
            variables: variables(&route.path, expression.as_ref()),
            expression,
            keep_prefix: spec.keep_prefix,
            cors: spec.cors_config.as_ref().map(|config| Cors::new(config, &methods, &credentials)),
            gate,
            lookalikes,
            work,
            work_requests,
            methods,
            destinations,
        }
    }

    /// Whether it takes requests with this method. A route with a CORS policy also takes `OPTIONS`.
    pub fn accepts(&self, method: &Method) -> bool {
        self.methods.contains(method) || (method == Method::OPTIONS && self.cors.is_some())
    }

    /// Draws one of its functions by weight. There is none if all weights are zero.
    pub fn pick(&self) -> Option<&Destination> {
        let lot = match &self.destinations[..] {
            [] | [_] | [.., (0, _)] => 0,
            [.., (sum, _)] => rand::random_range(0..*sum),
        };
        self.destinations.iter().find(|(sum, _)| lot < *sum).map(|(_, destination)| destination)
    }

    /// Whether a request that it has matched may yet be refused.
    pub fn has_checks(&self) -> bool {
        self.gate.is_some() || !self.lookalikes.is_empty()
    }

    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    /// The headers for the variables in a path that matched.
    pub fn parameters(&self, path: &str) -> Vec<(HeaderName, HeaderValue)> {
        let groups = self.expression.as_ref().and_then(|expression| expression.captures(path));
        let mut parameters = Vec::with_capacity(self.variables.len() + 1);
        let mut all = form_urlencoded::Serializer::new(String::new());
        for variable in &self.variables {
            let text = match &groups {
                Some(groups) => groups.get(variable.index).map(|group| group.as_str()),
                None => path.split('/').nth(variable.index),
            };
            let Some(text) = text else { continue };
            all.append_pair(&variable.name, text);
            parameters.extend(variable.header.clone().map(|header| (header, headers::text(text))));
        }
        parameters.push((headers::PARAMS, headers::text(&all.finish())));
        parameters
    }

    /// The header that tells a static site the prefix under which it is served, if there is one.
    pub fn site_headers(&self) -> Vec<(HeaderName, HeaderValue)> {
        match &self.path {
            RoutePath::Prefix(prefix) if prefix != "/" => {
                vec![(HeaderName::from_static(meitner_wire::site::PREFIX_HEADER), headers::text(prefix))]
            }
            _ => Vec::new(),
        }
    }
}

fn variables(path: &RoutePath, expression: Option<&Regex>) -> Vec<Variable> {
    let RoutePath::Exact(pieces) = path else { return Vec::new() };
    let names = pieces.iter().filter_map(|piece| match piece {
        Piece::Variable { name, .. } => Some(name),
        Piece::Literal(_) => None,
    });
    let indexes: Vec<_> = match expression {
        Some(expression) => {
            (0..).map_while(|n| expression.capture_names().position(|name| name == Some(&format!("v{n}")))).collect()
        }
        None => {
            let (segments, _) = segments(pieces);
            (0..segments.len()).filter(|index| segments[*index].is_none()).collect()
        }
    };
    let header = |name: &str| format!("x-fission-params-{name}").parse().ok();
    names.zip(indexes).map(|(name, index)| Variable { name: name.clone(), header: header(name), index }).collect()
}
