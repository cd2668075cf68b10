//! How a call names the Release that it is for, and what routers count while a Release is rolled out.
//!
//! | Caller | Names a Release by | And reaches |
//! |---|---|---|
//! | A browser | The cookie [`COOKIE`], which holds one of the [`CookieTokens`] | Either side of a rollout |
//! | A function | The member [`BAGGAGE_KEY`] of the header `baggage` | Any Release of its own track that is served or warming, and else the live one |
//! | A component | A signed call of [`release_path`] | That Release, if it is served at any weight or is warming |
//! | A queue's consumer | A signed call by name, with [`BY_WEIGHT_HEADER`] | Either side of a rollout, by weight |

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::auth::{Keyring, purpose_info};
use crate::link::ReleaseId;

/// The cookie that keeps a browser on its Release.
pub const COOKIE: &str = "meitner-release";
/// The member of the W3C header `baggage` that names the Release of a request.
pub const BAGGAGE_KEY: &str = "meitner-release";
/// On a signed call by name, with any value: the call is shared between the two sides of a rollout.
pub const BY_WEIGHT_HEADER: &str = "x-meitner-by-weight";
/// How a [`release_path`] begins. Environments take it for a call by name, and no namespace begins so.
pub const RELEASE_PATH: &str = "/fission-function/@";

const COOKIE_PURPOSE: &str = "release-cookie";
/// How many hexadecimal digits of its signature a token has.
const TOKEN_DIGITS: usize = 32;
/// The last bucket begins at 46 s.
const BUCKETS: usize = 33;

/// The path on the routers' internal port that calls a function of one Release. The function's own path may follow.
///
/// `namespace` is the one that the function runs in. A router that does not have the Release, or is too old to know
/// this path, answers 404 and runs nothing. The function's request names the Release in its `baggage`.
pub fn release_path(namespace: &str, release: &str, function: &str) -> String {
    format!("{RELEASE_PATH}{release}/{namespace}/{function}")
}

/// What a cookie holds for one side of one rollout.
#[derive(Clone, Debug, PartialEq)]
pub struct CookieTokens {
    /// The token that is given out.
    pub current: String,
    /// The one that was given out before the rotation of the key that is in progress.
    pub previous: Option<String>,
}

impl CookieTokens {
    /// Signs a side, such as `new`, of the rollout that `id` names in a namespace.
    pub fn new(keyring: &Keyring, namespace: &str, id: &str, side: &str) -> Self {
        let sign = |keyring: &Keyring| {
            let tag = keyring.tag(&purpose_info(COOKIE_PURPOSE), &format!("{namespace}/{id}/{side}"));
            format!("{side}-{tag:.TOKEN_DIGITS$}")
        };
        Self { current: sign(keyring), previous: keyring.previous().as_ref().map(sign) }
    }

    /// Whether `token` is one of them.
    pub fn accept(&self, token: &str) -> bool {
        self.current == token || self.previous.as_deref() == Some(token)
    }
}

/// What one router has seen of one rollout since its last report.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct RolloutUsage {
    /// The new Release.
    pub release: ReleaseId,
    /// The percentage of traffic that the router gives it.
    pub weight: u32,
    /// Whether the platform failed a call between its functions, which the caller may have passed on as its own failure.
    pub platform_failed: bool,
    /// The changed functions that had calls.
    pub functions: Vec<FunctionUsage>,
}

/// The calls of one changed function, on both sides of a rollout.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct FunctionUsage {
    /// The function's name.
    pub name: String,
    /// Its calls in the live Release.
    pub old: Answers,
    /// Its calls in the new Release.
    pub new: Answers,
}

/// How some calls of a function ended. Those that the platform or a client made fail are left out.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Answers {
    /// How many had no answer, or one with a status of 500 or above.
    pub failures: u64,
    /// The id of a request that failed.
    pub failed_request: Option<String>,
    /// How many of the others took each time, by [`bucket_start`]. Empty buckets at the end are left out.
    pub latencies: Vec<u64>,
}

impl Answers {
    /// How many calls there were.
    pub fn calls(&self) -> u64 {
        self.failures + self.successes()
    }

    /// How many did not fail.
    pub fn successes(&self) -> u64 {
        self.latencies.iter().sum()
    }

    /// Counts a call that did not fail.
    pub fn succeed(&mut self, took: Duration) {
        let millis = u64::try_from(took.as_millis()).unwrap_or(u64::MAX);
        let bucket = millis.saturating_mul(millis).checked_ilog2().map_or(0, |log| log as usize + 1).min(BUCKETS - 1);
        self.add_to_bucket(bucket, 1);
    }

    /// Counts a call that failed.
    pub fn fail(&mut self, request_id: &str) {
        self.failures += 1;
        self.failed_request.get_or_insert_with(|| request_id.to_owned());
    }

    /// Adds later calls to these.
    pub fn add(&mut self, later: &Self) {
        self.failures += later.failures;
        if later.failed_request.is_some() {
            self.failed_request.clone_from(&later.failed_request);
        }
        for (bucket, count) in later.latencies.iter().enumerate() {
            self.add_to_bucket(bucket, *count);
        }
    }

    fn add_to_bucket(&mut self, bucket: usize, count: u64) {
        if self.latencies.len() <= bucket {
            self.latencies.resize(bucket + 1, 0);
        }
        self.latencies[bucket] += count;
    }
}

/// The least time of a call in a bucket of [`Answers::latencies`]. From 1 ms on, it doubles with every second bucket.
pub fn bucket_start(bucket: usize) -> Duration {
    match bucket {
        0 => Duration::ZERO,
        _ => Duration::from_millis(1).mul_f64(2_f64.powf((bucket.min(2 * BUCKETS) - 1) as f64 / 2.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_counted_in_the_bucket_of_its_time() {
        for took in [0, 1, 2, 3, 50, 64, 999, 40_000].map(Duration::from_millis) {
            let mut answers = Answers::default();
            answers.succeed(took);
            let bucket = answers.latencies.len() - 1;
            assert!((bucket_start(bucket)..bucket_start(bucket + 1)).contains(&took), "{took:?}");
        }
        let mut answers = Answers::default();
        answers.succeed(Duration::MAX);
        assert_eq!(answers.latencies.len(), BUCKETS);
    }

    #[test]
    fn a_token_holds_for_one_side_of_one_rollout_and_outlasts_a_rotation() {
        let keyring = Keyring::new(b"one", None);
        let token = CookieTokens::new(&keyring, "shop", "a", "new").current;
        assert!(CookieTokens::new(&Keyring::new(b"two", Some(b"one")), "shop", "a", "new").accept(&token));
        assert!(!CookieTokens::new(&Keyring::new(b"two", None), "shop", "a", "new").accept(&token));
        for (namespace, id, side) in [("bank", "a", "new"), ("shop", "b", "new"), ("shop", "a", "old")] {
            assert!(!CookieTokens::new(&keyring, namespace, id, side).accept(&token));
        }
    }
}
