//! Begins each line that is printed for a request with `[request=<id> release=<name>] `.

use std::io::{self, Write};

use http::HeaderMap;
use meitner_wire::rollout::BAGGAGE_KEY;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::task::spawn_blocking;

/// The variable by which a function turns the prefix off.
pub const PREFIX_ENV: &str = "LOG_PREFIX";
/// Its value for that.
pub const OFF: &str = "off";

const MAX_ID_BYTES: usize = 128;
const MAX_RELEASE_BYTES: usize = 253;
/// An unfinished line is written anyway at this size.
const MAX_HELD_BYTES: usize = 16 << 10;
/// A client chooses the id, so whatever could end it or the line is percent-encoded.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'[').add(b']');

/// The prefix of a request's lines. It is empty for a request that has not come through a router.
pub fn prefix(headers: &HeaderMap) -> String {
    let Some(id) = headers.get("x-fission-request-id").filter(|id| !id.is_empty()) else { return String::new() };
    let id = percent_encode(&id.as_bytes()[..id.len().min(MAX_ID_BYTES)], ENCODED);
    match release(headers) {
        Some(release) => format!("[request={id} release={release}] "),
        None => format!("[request={id}] "),
    }
}

/// The router puts the Release first in the baggage.
fn release(headers: &HeaderMap) -> Option<&str> {
    let first = headers.get("baggage")?.as_bytes().split(|byte| *byte == b',').next()?;
    let name = str::from_utf8(first).ok()?.strip_prefix(BAGGAGE_KEY)?.strip_prefix('=')?;
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'));
    if is_plain && (1..=MAX_RELEASE_BYTES).contains(&name.len()) { Some(name) } else { None }
}

/// Each line of `text` with the prefix, and with a line end even if it had none.
pub(crate) fn prefixed(prefix: &str, text: &[u8]) -> Vec<u8> {
    let mut lines = Vec::new();
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        lines.extend_from_slice(prefix.as_bytes());
        lines.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(line));
        lines.push(b'\n');
    }
    lines
}

/// Copies a program's stderr to the log in whole lines, until the program and all that it has started have closed it.
pub(crate) async fn copy(mut pipe: impl AsyncRead + Unpin, prefix: String) {
    let mut held = Vec::new();
    loop {
        held.reserve(4096);
        let is_open = matches!(pipe.read_buf(&mut held).await, Ok(1..));
        let whole = held.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let end = if is_open && held.len() - whole <= MAX_HELD_BYTES { whole } else { held.len() };
        if end > 0 {
            let lines = prefixed(&prefix, held.drain(..end).as_slice());
            // A slow log holds up only the program that writes to it.
            spawn_blocking(move || io::stderr().write_all(&lines)).await.ok();
        }
        if !is_open {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    fn prefix_of(id: &str, baggage: &str) -> String {
        let request = Request::builder().header("x-fission-request-id", id).header("baggage", baggage);
        prefix(request.body(()).unwrap().headers())
    }

    #[test]
    fn a_prefix_names_the_request_and_its_release() {
        assert_eq!(prefix_of("a-1", "meitner-release=shop.pr-7-2,user=7"), "[request=a-1 release=shop.pr-7-2] ");
        assert_eq!(prefix_of("a-1", "user=7"), "[request=a-1] ");
        assert_eq!(prefix(&HeaderMap::new()), "");
    }

    #[test]
    fn a_client_cannot_end_the_prefix() {
        assert_eq!(prefix_of("a release=b] \t%", "meitner-release=c] d"), "[request=a%20release=b%5D%20%09%25] ");
    }

    #[test]
    fn every_line_gets_the_prefix_and_an_end() {
        assert_eq!(prefixed("> ", b"a\n\nb"), b"> a\n> \n> b\n");
    }
}
