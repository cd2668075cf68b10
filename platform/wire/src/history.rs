//! The last hours of calls, for the console's plots. A router keeps them in memory, and answers a signed `GET` of a
//! [`Selection::path`] with a [`History`].
//!
//! Latencies are counted in buckets, because those can be added across routes and routers, and percentiles cannot.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

/// The start of the request's path.
pub const PATH: &str = "/v1/history/";
/// The time that a [`Period`] covers while it is younger than [`FINE_SECONDS`].
pub const FINE_STEP: u64 = 60;
/// How far back periods of [`FINE_STEP`] go.
pub const FINE_SECONDS: u64 = 3600;
/// The time that an older period covers.
pub const COARSE_STEP: u64 = 600;
/// How far back any periods go.
pub const KEPT_SECONDS: u64 = 6 * 3600;
/// With this many buckets for each doubling of the latency, an estimate is off by at most 26%.
const BUCKETS_PER_DOUBLING: f32 = 3.0;

/// Which calls are asked for.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Selection {
    /// The namespace that the functions run in.
    pub namespace: String,
    /// The track of a preview, such as `shop.pr-7`. It is absent for production.
    pub preview: Option<String>,
    /// Only the calls of this Repository's functions.
    pub repository: Option<String>,
    /// Only this function's.
    pub function: Option<String>,
    /// Only those through this route, as text with its methods and host.
    pub route: Option<String>,
    /// Only the periods that begin at this Unix second, or later.
    pub since: u64,
    /// The time that each period of the answer covers.
    pub step: u64,
}

impl Selection {
    /// The path that asks a router for it.
    pub fn path(&self) -> String {
        format!("{PATH}{}", URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string()))
    }

    /// Reads what [`Self::path`] made.
    pub fn from_path(path: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(path.strip_prefix(PATH)?).ok()?).ok()
    }
}

/// One router's answer.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct History {
    /// When the router began to count, in Unix seconds.
    pub started: u64,
    /// The selected calls, oldest first. A time with no calls has no period.
    pub periods: Vec<Period>,
}

/// The calls in one step of time.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Period {
    /// When it began, in Unix seconds.
    pub start: u64,
    /// Answers with a status of 500 or above.
    pub failures: u32,
    /// Each bucket of latency that has calls, and their number, in order.
    buckets: Vec<(u8, u32)>,
}

impl Period {
    /// A period with no calls.
    pub fn empty(start: u64) -> Self {
        Self { start, ..Self::default() }
    }

    /// The number of calls.
    pub fn calls(&self) -> u64 {
        self.buckets.iter().map(|(_, count)| u64::from(*count)).sum()
    }

    /// Adds another period's calls.
    pub fn add(&mut self, other: &Self) {
        self.failures = self.failures.saturating_add(other.failures);
        for (bucket, count) in &other.buckets {
            self.add_to_bucket(*bucket, *count);
        }
    }

    /// Estimates the milliseconds within which a share of the calls, such as 0.95, were answered.
    pub fn percentile(&self, share: f64) -> Option<f32> {
        let mut rank = share * self.calls() as f64;
        for (bucket, count) in &self.buckets {
            let count = f64::from(*count);
            if rank <= count {
                let position = f32::from(*bucket) + (rank / count) as f32;
                return Some((position / BUCKETS_PER_DOUBLING).exp2() / 1000.0);
            }
            rank -= count;
        }
        None
    }

    fn add_to_bucket(&mut self, bucket: u8, count: u32) {
        match self.buckets.binary_search_by_key(&bucket, |(known, _)| *known) {
            Ok(index) => self.buckets[index].1 = self.buckets[index].1.saturating_add(count),
            Err(index) => self.buckets.insert(index, (bucket, count)),
        }
    }
}

/// Adds periods up, oldest first. `step_at` gives the length of the period that a time falls into.
pub fn regroup<'a>(periods: impl IntoIterator<Item = &'a Period>, step_at: impl Fn(u64) -> u64) -> Vec<Period> {
    let mut sums = BTreeMap::new();
    for period in periods {
        let start = period.start - period.start % step_at(period.start).max(1);
        sums.entry(start).or_insert_with(|| Period::empty(start)).add(period);
    }
    sums.into_values().collect()
}

/// The history of one function behind one route. It has about 90 periods at most, and none before the first call.
#[derive(Default)]
pub struct Timeline(Vec<Period>);

impl Timeline {
    /// Counts a call that was answered at the Unix second `now`.
    pub fn record(&mut self, now: u64, has_failed: bool, elapsed: Duration) {
        if self.0.last().is_none_or(|last| last.start + FINE_STEP <= now) {
            self.begin_period(now - now % FINE_STEP);
        }
        if let Some(period) = self.0.last_mut() {
            let microseconds = (elapsed.as_secs_f32() * 1e6).max(1.0);
            period.add_to_bucket((microseconds.log2() * BUCKETS_PER_DOUBLING) as u8, 1);
            period.failures = period.failures.saturating_add(u32::from(has_failed));
        }
    }

    /// The periods that begin at `since`, or later.
    pub fn since(&self, since: u64) -> &[Period] {
        &self.0[self.0.partition_point(|period| period.start < since)..]
    }

    /// Drops what is too old, and merges what is no longer kept by the minute.
    fn begin_period(&mut self, start: u64) {
        let kept = self.since(start.saturating_sub(KEPT_SECONDS));
        let mut periods = regroup(kept, |time| if time + FINE_SECONDS > start { FINE_STEP } else { COARSE_STEP });
        periods.push(Period::empty(start));
        for period in &mut periods {
            period.buckets.shrink_to_fit();
        }
        periods.shrink_to_fit();
        self.0 = periods;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_hold_across_routers() {
        let mut timelines = [Timeline::default(), Timeline::default()];
        for milliseconds in 1..=1000 {
            timelines[usize::from(milliseconds > 900)].record(60, false, Duration::from_millis(milliseconds));
        }
        let sum = regroup(timelines.iter().flat_map(|timeline| timeline.since(0)), |_| FINE_STEP);
        for (share, exact) in [(0.5, 500.0_f32), (0.95, 950.0), (0.99, 990.0)] {
            let estimate = sum[0].percentile(share).unwrap();
            assert!((estimate / exact - 1.0).abs() < 0.05, "{estimate} for {exact}");
        }
        assert_eq!(Period::empty(0).percentile(0.5), None);
    }

    #[test]
    fn a_day_of_calls_takes_few_periods_and_the_last_hours_lose_none() {
        let mut timeline = Timeline::default();
        let end: u64 = 24 * 3600;
        for now in (0..end).step_by(30) {
            timeline.record(now, now.is_multiple_of(60), Duration::ZERO);
        }
        assert!(timeline.0.len() <= 92, "{}", timeline.0.len());
        let calls = |periods: &[Period]| Vec::from_iter(periods.iter().map(|it| (it.calls(), it.failures)));
        assert_eq!(calls(timeline.since(end - FINE_SECONDS)), [(2, 1); 60]);
        assert_eq!(calls(&regroup(timeline.since(end - KEPT_SECONDS), |_| COARSE_STEP)), [(20, 10); 36]);
    }

    #[test]
    fn any_route_fits_in_a_path() {
        let selection = Selection { route: Some("GET,POST a.test/x/{id:[0-9]+}?".into()), ..Selection::default() };
        assert!(selection.path().parse::<http::Uri>().is_ok_and(|uri| uri.query().is_none()));
        assert_eq!(Selection::from_path(&selection.path()), Some(selection));
        assert_eq!(Selection::from_path("/v1/traffic/shop"), None);
    }
}
