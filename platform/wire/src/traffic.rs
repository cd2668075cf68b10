//! What a router has counted, for canaries and plots. It answers a signed `GET` of [`PATH`] and a namespace.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// The start of the request's path. The namespace follows it.
pub const PATH: &str = "/v1/traffic/";
/// The time that one [`Sample`] covers.
pub const SAMPLE_SECONDS: u64 = 5;
/// How far back samples go.
pub const HISTORY_SECONDS: u64 = 600;

/// What each router has counted since it started, by its name.
pub type Counts = HashMap<String, Vec<Traffic>>;

/// The calls of one function through one route.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Traffic {
    /// The route's `prefix` or `relativeurl`.
    pub path: String,
    /// The whole route as text, with its methods and host, which tells `GET /x` from `POST /x`.
    ///
    /// It is absent for calls by name, and from an older router.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    /// The track of the preview that was called, such as `shop.pr-7`. It is absent for production.
    ///
    /// A preview's calls are counted under the namespace in which its functions run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// The name of the function. It is empty for the requests that a route has made into jobs or runs.
    pub function: String,
    /// All calls since the router began to serve the route.
    pub calls: u64,
    /// Answers with a status of 400 or above, as Fission counts errors.
    pub errors: u64,
    /// Those among the errors that the platform or a client caused.
    #[serde(default)]
    pub excused: u64,
    /// The recent calls, oldest first. A time with no calls has no sample.
    pub samples: Vec<Sample>,
}

impl Traffic {
    /// Whether these are calls through `route` on one track: a preview, or production for `None`.
    ///
    /// Compare [`Self::path`] too, as that is all that an older router gives.
    pub fn is_through(&self, route: &str, preview: Option<&str>) -> bool {
        self.preview.as_deref() == preview && self.route.as_deref().is_none_or(|own| own == route)
    }
}

/// The calls in one period of [`SAMPLE_SECONDS`].
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Sample {
    /// When the period began, in Unix seconds. It is a multiple of [`SAMPLE_SECONDS`].
    pub start: u64,
    /// The calls that were answered.
    pub calls: u32,
    /// Answers with a status of 500 or above.
    pub failures: u32,
    /// The sum of the times to an answer's head.
    pub seconds: f32,
}

/// The calls and errors that one function is responsible for between two counts, at one path of production.
///
/// Only the routers that are in both counts are compared.
pub fn between(before: &Counts, after: &Counts, path: &str, function: &str) -> (u64, u64) {
    let total = |all: &[Traffic]| {
        let mut calls = 0;
        let mut errors = 0;
        for traffic in all.iter().filter(|it| it.path == path && it.function == function && it.preview.is_none()) {
            calls += traffic.calls.saturating_sub(traffic.excused);
            errors += traffic.errors.saturating_sub(traffic.excused);
        }
        (calls, errors)
    };
    let mut calls = 0;
    let mut errors = 0;
    for (router, later) in after {
        let Some(earlier) = before.get(router) else { continue };
        let (old_calls, old_errors) = total(earlier);
        let (new_calls, new_errors) = total(later);
        if new_calls < old_calls {
            // The count has begun again.
            calls += new_calls;
            errors += new_errors;
        } else {
            calls += new_calls - old_calls;
            errors += new_errors.saturating_sub(old_errors);
        }
    }
    (calls, errors)
}

/// The samples of several functions or routers as one series.
pub fn sum<'a>(all: impl IntoIterator<Item = &'a Traffic>) -> Vec<Sample> {
    let mut sums = BTreeMap::new();
    for sample in all.into_iter().flat_map(|traffic| &traffic.samples) {
        let sum = sums.entry(sample.start).or_insert(Sample { start: sample.start, ..Sample::default() });
        sum.calls += sample.calls;
        sum.failures += sample.failures;
        sum.seconds += sample.seconds;
    }
    sums.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_router_that_comes_goes_or_restarts_adds_no_old_calls() {
        let counts = |routers: &[(&str, u64, u64)]| -> Counts {
            let traffic = |calls, errors| vec![Traffic { calls, errors, ..Traffic::default() }];
            routers.iter().map(|(name, calls, errors)| (name.to_string(), traffic(*calls, *errors))).collect()
        };
        let before = counts(&[("steady", 10, 1), ("restarted", 500, 50), ("gone", 70, 7)]);
        let after = counts(&[("steady", 30, 3), ("restarted", 4, 1), ("unseen", 900, 90)]);
        assert_eq!(between(&before, &after, "", ""), (24, 3));
    }

    #[test]
    fn an_older_routers_counts_are_productions_and_fit_any_route_of_their_path() {
        let text = r#"{"path":"/x","function":"f","calls":1,"errors":0,"excused":0,"samples":[]}"#;
        let older: Traffic = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&older).unwrap(), text);
        assert!(older.is_through("GET /x", None) && !older.is_through("GET /x", Some("shop.pr-7")));
        assert!(!Traffic { route: Some("POST /x".into()), ..older }.is_through("GET /x", None));
    }

    #[test]
    fn the_errors_of_the_platform_and_of_clients_count_for_nothing() {
        let counts = |traffic| Counts::from([("router".to_owned(), vec![traffic])]);
        let after = counts(Traffic { calls: 100, errors: 61, excused: 60, ..Traffic::default() });
        assert_eq!(between(&counts(Traffic::default()), &after, "", ""), (40, 1));
    }
}
