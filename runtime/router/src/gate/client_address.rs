//! Finds the address of the client behind the proxies that the operator trusts.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Once;

use http::HeaderMap;
use ipnet::{AddrParseError, IpNet};
use tracing::warn;

use crate::headers::FORWARDED_FOR;

/// Reads a network such as `10.0.0.0/8`, or one address.
pub fn parse_network(text: &str) -> Result<IpNet, AddrParseError> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse())
}

/// What a limit by client counts: the nearest address that is not a trusted proxy's.
///
/// Each proxy adds its peer to the end of `X-Forwarded-For`, so whatever a client wrote there is never reached.
pub(super) fn of(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    static HAS_WARNED: Once = Once::new();
    if trusted.is_empty() && headers.contains_key(FORWARDED_FOR) {
        HAS_WARNED.call_once(|| {
            warn!(%peer, "a rate limit counts a proxy's clients as one; set router.trustedProxies if the proxy is yours");
        });
    }
    let lines = headers.get_all(FORWARDED_FOR).iter().rev();
    let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map(parse_hop);
    let mut client = peer;
    while trusted.iter().any(|network| network.contains(&client))
        && let Some(Some(hop)) = hops.next()
    {
        client = hop;
    }
    match client {
        IpAddr::V4(_) => client,
        // One subscriber has a whole /64.
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
    }
}

/// Some load balancers write a port too.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse::<IpAddr>().or_else(|_| hop.parse::<SocketAddr>().map(|it| it.ip()));
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(peer: &str, lines: &[&str]) -> String {
        let headers = HeaderMap::from_iter(lines.iter().map(|line| (FORWARDED_FOR, line.parse().unwrap())));
        let trusted = ["10.0.0.0/8", "192.0.2.1"].map(|text| parse_network(text).unwrap());
        of(peer.parse().unwrap(), &headers, &trusted).to_string()
    }

    #[test]
    fn only_trusted_proxies_are_believed() {
        assert_eq!(client("203.0.113.5", &["198.51.100.1"]), "203.0.113.5");
        assert_eq!(client("10.0.0.1", &["198.51.100.1, 203.0.113.5"]), "203.0.113.5");
        assert_eq!(client("10.0.0.1", &["198.51.100.1", "203.0.113.5:4711 , 192.0.2.1"]), "203.0.113.5");
        assert_eq!(client("10.0.0.1", &["198.51.100.1, unknown"]), "10.0.0.1");
        assert_eq!(client("10.0.0.1", &[]), "10.0.0.1");
    }

    #[test]
    fn an_ipv6_network_is_one_client() {
        assert_eq!(client("2001:db8:0:1:2:3:4:5", &[]), "2001:db8:0:1::");
        assert_eq!(client("10.0.0.1", &["::ffff:203.0.113.5"]), "203.0.113.5");
    }
}
