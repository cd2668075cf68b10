//! Logs the requests that the router itself refuses, so that a request id from a client leads to its cause.

use std::time::Duration;

use http::HeaderValue;
use http::request::Parts;
use meitner_wire::link::Target;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{info, warn};

use crate::error::{Error, ErrorKind};
use crate::peer::Peer;

/// The most lines for each status. More than this is a flood, which should cost neither the router's time nor the node's disk.
const LINES_PER_SECOND: u32 = 20;

/// What is known of a refused request.
pub(crate) struct Refused<'a> {
    pub id: &'a HeaderValue,
    pub peer: &'a Peer,
    /// The request's head, unless it could not be read.
    pub head: Option<&'a Parts>,
    pub function: Option<&'a Target>,
}

/// Limits the lines of each status apart, so that a scanner's 404s do not hide a 502.
#[derive(Default)]
pub(crate) struct RefusalLog(Mutex<Vec<Window>>);

/// The lines of one status in the present second.
struct Window {
    status: u16,
    began: Instant,
    written: u32,
    /// How many were left out since the last line.
    skipped: u64,
}

impl RefusalLog {
    pub fn write(&self, error: &Error, Refused { id, peer, head, function }: Refused<'_>) {
        let ErrorKind { status, reason, .. } = error.kind();
        let status = status.as_u16();
        let Some(skipped) = self.admit(status, Instant::now()) else { return };
        let request_id = id.to_str().unwrap_or_default();
        let client = peer.ip.to_string();
        let method = head.map(|head| head.method.as_str());
        // With no query, which may hold a token.
        let path = head.map(|head| format!("{:.200}", head.uri.path()));
        let function = function.map(Target::to_string);
        let cause = if matches!(error, Error::Refused(..)) { error.message(false) } else { error.to_string() };
        if status >= 500 {
            warn!(request_id, status, reason, client, method, path, function, skipped, cause, "refused a request");
        } else {
            info!(request_id, status, reason, client, method, path, function, skipped, cause, "refused a request");
        }
    }

    /// Takes the room for one line if there is any, and returns how many were left out before it.
    fn admit(&self, status: u16, now: Instant) -> Option<u64> {
        let mut windows = self.0.lock();
        let Some(window) = windows.iter_mut().find(|window| window.status == status) else {
            windows.push(Window { status, began: now, written: 1, skipped: 0 });
            return Some(0);
        };
        if now - window.began >= Duration::from_secs(1) {
            window.began = now;
            window.written = 0;
        }
        if window.written == LINES_PER_SECOND {
            window.skipped += 1;
            return None;
        }
        window.written += 1;
        Some(std::mem::take(&mut window.skipped))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_status() {
        let log = RefusalLog::default();
        let now = Instant::now();
        assert_eq!((0..100).filter_map(|_| log.admit(404, now)).count(), 20);
        assert_eq!(log.admit(502, now), Some(0));
        assert_eq!(log.admit(404, now + Duration::from_secs(1)), Some(80));
    }
}
