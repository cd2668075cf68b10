//! Has the kernel end a connection to a pod whose node is lost. Kubernetes takes 40 s and more to notice.
//!
//! A pod's kernel acknowledges data and probes however busy or frozen its process is, so silence means the network.

use std::io::{self, ErrorKind};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// How long a pod's kernel may acknowledge nothing.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The same on a connection that is no longer held to the limit.
const RELAXED_PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// This much fits into any peer's receive buffer. Linux applies the limit to a full buffer too, and a function may take
/// its time to read an upload.
const MAX_UNANSWERED_BYTES: usize = 32 << 10;

/// Holds one connection to [`SILENCE_LIMIT`], until it carries a large upload or becomes a tunnel.
pub(crate) struct Liveness {
    /// What was written since the peer last sent anything. `None` once the limit is lifted.
    unanswered: Option<usize>,
}

impl Liveness {
    pub fn watch(stream: &TcpStream) -> io::Result<Self> {
        configure(stream, PROBE_INTERVAL, Some(SILENCE_LIMIT))?;
        Ok(Self { unanswered: Some(0) })
    }

    pub fn wrote(&mut self, stream: &TcpStream, count: usize) {
        let Some(unanswered) = &mut self.unanswered else { return };
        *unanswered += count;
        if *unanswered > MAX_UNANSWERED_BYTES {
            self.relax(stream);
        }
    }

    pub fn read(&mut self, stream: &TcpStream, bytes: &[u8]) {
        let Some(unanswered) = &mut self.unanswered else { return };
        *unanswered = 0;
        if bytes.starts_with(b"HTTP/1.1 101") {
            self.relax(stream);
        }
    }

    fn relax(&mut self, stream: &TcpStream) {
        self.unanswered = None;
        // This fails only on a connection that has ended.
        configure(stream, RELAXED_PROBE_INTERVAL, None).ok();
    }
}

/// Whether an error of a connection means that nothing answers at the pod's address.
pub(crate) fn is_silence(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn configure(stream: &TcpStream, probe_interval: Duration, limit: Option<Duration>) -> io::Result<()> {
    let socket = SockRef::from(stream);
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(limit)?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(probe_interval).with_interval(probe_interval))
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn limit_after(traffic: impl FnOnce(&mut Liveness, &TcpStream)) -> Option<Duration> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        traffic(&mut Liveness::watch(&stream).unwrap(), &stream);
        SockRef::from(&stream).tcp_user_timeout().unwrap()
    }

    #[tokio::test]
    async fn the_limit_holds_for_small_requests_and_not_for_an_upload_or_a_tunnel() {
        let small_requests = |liveness: &mut Liveness, stream: &TcpStream| {
            for _ in 0..10 {
                liveness.wrote(stream, MAX_UNANSWERED_BYTES / 2);
                liveness.read(stream, b"HTTP/1.1 200 OK");
            }
        };
        assert_eq!(limit_after(small_requests).await, Some(SILENCE_LIMIT));
        assert_eq!(limit_after(|liveness, stream| liveness.wrote(stream, 2 * MAX_UNANSWERED_BYTES)).await, None);
        assert_eq!(limit_after(|liveness, stream| liveness.read(stream, b"HTTP/1.1 101 Switching")).await, None);
    }
}
