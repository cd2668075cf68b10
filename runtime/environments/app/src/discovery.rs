//! Finds where the server listens, and waits until it takes connections there.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use rustix::process::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::sockets;

/// The defaults of frameworks and tutorials.
const USUAL_PORTS: [u16; 14] = [80, 1323, 3000, 3001, 3333, 4000, 4173, 4321, 5000, 5001, 5173, 8000, 8080, 8081];
/// Those of debuggers and of metrics exporters, which are never the app's.
const TOOL_PORTS: [u16; 5] = [2345, 5678, 6060, 9229, 9464];
/// How long a usual port must have been open before it counts, in case `$PORT` is about to follow.
const USUAL_WAIT: Duration = Duration::from_millis(100);
/// The same for any other, which is more likely to be a side door that opened first.
const UNUSUAL_WAIT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// Asking the system costs far more than trying a connection.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);
/// How long a server may leave a connection that says nothing open, before it counts as ready all the same.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(20);

/// Resolves with the address at which the server takes connections. `offered` is the one that it was asked to use.
pub(crate) async fn find(leader: Pid, offered: SocketAddr) -> SocketAddr {
    let mut first_seen = BTreeMap::new();
    let mut next_scan = Instant::now() + SCAN_INTERVAL;
    loop {
        if accepts(offered).await {
            return offered;
        }
        let now = Instant::now();
        if now >= next_scan {
            let seen = |address| (address, first_seen.get(&address).copied().unwrap_or(now));
            first_seen = sockets::listening(leader).into_iter().map(seen).collect();
            let ages = first_seen.iter().map(|(address, since)| (*address, now - *since));
            if let Some(address) = choose(ages, offered.port()).map(reachable)
                && accepts(address).await
            {
                return address;
            }
            // On a busy machine a scan is slow, and the server needs the processor more.
            next_scan = Instant::now() + SCAN_INTERVAL.max(4 * now.elapsed());
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Picks the app's own among the listeners, each of which comes with the time that it has been open.
fn choose(listeners: impl Iterator<Item = (SocketAddr, Duration)>, offered: u16) -> Option<SocketAddr> {
    let wait_for = |port: u16| match port {
        _ if port == offered => Duration::ZERO,
        _ if USUAL_PORTS.contains(&port) => USUAL_WAIT,
        _ => UNUSUAL_WAIT,
    };
    let candidates = listeners.filter(|(address, _)| !TOOL_PORTS.contains(&address.port()));
    let (address, age) = candidates.min_by_key(|(address, _)| (wait_for(address.port()), address.port()))?;
    if age >= wait_for(address.port()) { Some(address) } else { None }
}

/// The address by which to connect to a listener.
fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}

/// Whether a server has taken a connection, and not only the kernel on its behalf.
///
/// Gunicorn listens before its workers have imported the app, which may yet fail. So this says nothing, and waits for
/// the server to hang up in turn. The app sees no request.
async fn accepts(address: SocketAddr) -> bool {
    let Ok(mut stream) = TcpStream::connect(address).await else { return false };
    let hang_up = async {
        stream.shutdown().await?;
        stream.read(&mut [0]).await
    };
    match timeout(ACCEPT_TIMEOUT, hang_up).await {
        Ok(Ok(_)) | Err(_) => true,
        // A listener that closes resets what it has queued. Some servers also reset what they have taken.
        Ok(Err::<_, io::Error>(_)) => {
            sleep(Duration::from_millis(100)).await;
            TcpStream::connect(address).await.is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(listeners: &[(u16, u64)]) -> Option<u16> {
        let open = |&(port, millis): &(u16, u64)| ((Ipv6Addr::LOCALHOST, port).into(), Duration::from_millis(millis));
        choose(listeners.iter().map(open), 8888).map(|address| address.port())
    }

    #[test]
    fn the_offered_port_wins_at_once() {
        assert_eq!(chosen(&[(3000, 500), (8888, 0)]), Some(8888));
    }

    #[test]
    fn another_port_counts_after_a_wait_that_is_short_if_it_is_a_usual_one() {
        assert_eq!([chosen(&[(3000, 0)]), chosen(&[(3000, 100)])], [None, Some(3000)]);
        assert_eq!([chosen(&[(7777, 100)]), chosen(&[(7777, 3000)])], [None, Some(7777)]);
        assert_eq!(chosen(&[(2112, 5000), (8080, 100)]), Some(8080));
    }

    #[test]
    fn a_debugger_is_never_taken_for_the_app() {
        assert_eq!(chosen(&[(9229, 60_000)]), None);
    }
}
