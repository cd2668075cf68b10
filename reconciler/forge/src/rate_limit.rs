//! When a forge that has reached its rate limit may be called again.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

/// What GitHub asks for when its answer names no time.
const DEFAULT_PAUSE_SECONDS: i64 = 60;
const MAX_PAUSE_SECONDS: i64 = 3600;

/// How long to make no call after this answer, if it is a rate limit's.
///
/// `repeats` counts the limits that came right before this one. A pause that the forge does not name doubles with each.
pub(super) fn pause(
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
    repeats: u32,
    now: Timestamp,
) -> Option<Duration> {
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<i64>().ok();
    let is_spent = number("x-ratelimit-remaining") == Some(0);
    // GitHub's secondary limit may differ from a missing right only by its message.
    let is_named = body.contains("secondary rate limit") || body.contains("abuse detection");
    let is_limit = match status {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::FORBIDDEN => is_spent || is_named || number("retry-after").is_some(),
        _ => false,
    };
    if !is_limit {
        return None;
    }
    // GitHub sends its header with every answer, and it is about the primary limit alone. The other is GitLab's.
    let reset = if is_spent { number("x-ratelimit-reset") } else { number("ratelimit-reset") };
    let until_reset = reset.map(|reset| reset.saturating_sub(now.as_second()));
    let seconds = number("retry-after").or(until_reset).unwrap_or(DEFAULT_PAUSE_SECONDS << repeats.min(6));
    Some(Duration::from_secs(seconds.clamp(1, MAX_PAUSE_SECONDS).unsigned_abs()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECONDARY: &str = r#"{"message": "You have exceeded a secondary rate limit."}"#;
    const NOT_SPENT: [(&str, i64); 2] = [("x-ratelimit-remaining", 4000), ("x-ratelimit-reset", 3000)];

    fn seconds(status: u16, headers: &[(&'static str, i64)], body: &str, repeats: u32) -> Option<u64> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), (*value).into())).collect();
        let now = Timestamp::from_second(1000).unwrap();
        pause(status.try_into().unwrap(), &headers, body, repeats, now).map(|pause| pause.as_secs())
    }

    #[test]
    fn the_time_that_the_forge_names_is_kept() {
        assert_eq!(seconds(403, &[("retry-after", 7)], SECONDARY, 3), Some(7));
        assert_eq!(seconds(403, &[("x-ratelimit-remaining", 0), ("x-ratelimit-reset", 1500)], "", 0), Some(500));
        assert_eq!(seconds(429, &[("ratelimit-reset", 1020)], "", 0), Some(20));
        assert_eq!(seconds(429, &[("ratelimit-reset", i64::MIN)], "", 0), Some(1));
    }

    #[test]
    fn a_secondary_limit_with_no_time_takes_a_minute_and_then_longer() {
        let pauses = [0, 1, 2, 99].map(|repeats| seconds(403, &NOT_SPENT, SECONDARY, repeats).unwrap());
        assert_eq!(pauses, [60, 120, 240, 3600]);
        assert_eq!(seconds(429, &NOT_SPENT, SECONDARY, 0), Some(60));
    }

    #[test]
    fn a_missing_right_is_no_limit() {
        assert_eq!(seconds(403, &NOT_SPENT, "Resource not accessible by integration", 0), None);
    }
}
