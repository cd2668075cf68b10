//! Durations as Go and Kubernetes write them: `30s`, `1h30m`, `1.5s`.

use std::time::Duration;

/// The pattern for the schema of a field that holds a duration. A field with it is also limited to [`MAX`].
pub const PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

/// The longest duration: 292 years, as in Go. Any clock can add it without overflow.
pub const MAX: Duration = Duration::from_secs(2_562_047 * 3600);

/// A text that is not a duration, or is longer than [`MAX`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 5m or 1h30m, of at most 2562047h")]
pub struct InvalidDuration(String);

/// Reads numbers with units, in any order, and adds them up.
pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    match sum_of_terms(text) {
        Some(duration) if duration <= MAX => Ok(duration),
        _ => Err(InvalidDuration(text.to_owned())),
    }
}

/// Reads an optional field of a resource. An invalid one counts as unset, since validation reports it.
pub(crate) fn of_field(field: &Option<String>) -> Option<Duration> {
    parse(field.as_deref()?).ok()
}

fn sum_of_terms(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    // jiff also reads `2 hours ago` and ISO 8601, which Go does not.
    if !text.starts_with(|c: char| c.is_ascii_digit()) || text.contains([' ', ':', ',']) {
        return None;
    }
    // jiff wants each unit once and the largest first, so it gets one term at a time.
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut sum = Duration::ZERO;
    let mut rest = text;
    while !rest.is_empty() {
        let next = rest.trim_start_matches(is_numeric).trim_start_matches(|c| !is_numeric(c));
        let term: jiff::SignedDuration = rest[..rest.len() - next.len()].parse().ok()?;
        sum = sum.checked_add(term.try_into().ok()?)?;
        rest = next;
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_writes() {
        for (text, millis) in [("0", 0), ("250ms", 250), ("1.5s", 1500), ("2m0s", 120_000), ("1h30m", 5_400_000)] {
            assert_eq!(parse(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "30", "-1s", "1d", "PT1S", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn terms_may_come_in_any_order() {
        assert_eq!(parse("30m1h").unwrap(), Duration::from_mins(90));
        assert_eq!(parse("1.5h30m").unwrap(), Duration::from_hours(2));
    }

    #[test]
    fn what_could_overflow_a_clock_is_refused() {
        assert_eq!(parse("2562047h").unwrap(), MAX);
        for text in ["2562047h1s", "2562047788015215h", "2562047788015215h2562047788015215h2562047788015215h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
