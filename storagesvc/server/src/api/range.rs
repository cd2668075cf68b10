//! The `Range` header (RFC 9110, section 14).

use std::ops::Range;

/// What part of an archive a request asks for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RequestedRange {
    Whole,
    Part { range: Range<u64>, of: u64 },
    Beyond { size: u64 },
}

impl RequestedRange {
    /// Reads the header, for an archive of `size` bytes.
    ///
    /// A server may ignore it, and we do for anything but one well-formed range of bytes.
    pub fn parse(header: &str, size: u64) -> Self {
        match requested(header, size) {
            None => Self::Whole,
            Some(range) if range.is_empty() => Self::Beyond { size },
            Some(range) => Self::Part { range, of: size },
        }
    }
}

fn requested(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |text: &str| text.parse::<u64>().ok();
    match header.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => Some(size.saturating_sub(number(length)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let (first, last) = (number(first)?, number(last)?);
            if first <= last { Some(first..last.saturating_add(1).min(size)) } else { None }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_clipped_refused_or_ignored() {
        let parts = [("0-0", 0..1), ("4-", 4..10), ("-3", 7..10), ("-30", 0..10), ("8-18446744073709551615", 8..10)];
        for (text, range) in parts {
            assert_eq!(RequestedRange::parse(&format!("bytes={text}"), 10), RequestedRange::Part { range, of: 10 });
        }
        for text in ["bytes=10-", "bytes=11-20", "bytes=-0"] {
            assert_eq!(RequestedRange::parse(text, 10), RequestedRange::Beyond { size: 10 });
        }
        for text in ["bytes=5-2", "bytes=0-1,4-5", "bytes=-", "lines=1-2", ""] {
            assert_eq!(RequestedRange::parse(text, 10), RequestedRange::Whole);
        }
    }
}
