//! What a router has counted, for canaries and plots. It answers a signed `GET` of [`PATH`] and a namespace.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub const PATH: &str = "/v1/traffic/";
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
    pub function: String,
    pub calls: u64,
    /// Answers with a status of 400 or above, as Fission counts errors.
    pub errors: u64,
    /// Those among the errors that the platform or a client caused.
    #[serde(default)]
    pub excused: u64,
    /// Oldest first. A time with no calls has none.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Sample {
    /// In Unix seconds, a multiple of [`SAMPLE_SECONDS`].
    pub start: u64,
    pub calls: u32,
    /// Answers with a status of 500 or above.
    pub failures: u32,
    /// The sum of the times to an answer's head.
    pub seconds: f32,
}

/// The calls and errors that one function is responsible for, on one route and on the routers that are in both counts.
pub fn between(before: &Counts, after: &Counts, path: &str, function: &str) -> (u64, u64) {
    let find = |all: &[Traffic]| {
        let traffic = all.iter().find(|it| it.path == path && it.function == function);
        traffic.map_or((0, 0), |it| (it.calls.saturating_sub(it.excused), it.errors.saturating_sub(it.excused)))
    };
    let pairs = after.iter().filter_map(|(router, later)| Some((find(before.get(router)?), find(later))));
    // A count that went down has begun again.
    let gains = pairs.map(|(old, new)| if new.0 < old.0 { new } else { (new.0 - old.0, new.1.saturating_sub(old.1)) });
    gains.fold((0, 0), |sum, gain| (sum.0 + gain.0, sum.1 + gain.1))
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
    fn the_errors_of_the_platform_and_of_clients_count_for_nothing() {
        let counts = |traffic| Counts::from([("router".to_owned(), vec![traffic])]);
        let after = counts(Traffic { calls: 100, errors: 61, excused: 60, ..Traffic::default() });
        assert_eq!(between(&counts(Traffic::default()), &after, "", ""), (40, 1));
    }
}
