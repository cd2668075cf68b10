//! Durations as Go and Kubernetes write them: `30s`, `1h30m`, `1.5s`.

use std::time::Duration;

/// For the schema of a field that holds one.
pub const PATTERN: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a duration such as 30s, 5m or 1h30m")]
pub struct InvalidDuration(String);

pub fn parse(text: &str) -> Result<Duration, InvalidDuration> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    // jiff also reads `2 hours ago` and ISO 8601, which Go does not.
    let go_like = text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains([' ', ':', ',']);
    let parsed = go_like.then(|| text.parse::<jiff::SignedDuration>().ok()).flatten();
    parsed.and_then(|signed| signed.try_into().ok()).ok_or_else(|| InvalidDuration(text.to_owned()))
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
}
