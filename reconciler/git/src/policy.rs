//! Where a fetch may go, and what it may cost.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use crate::Error;

/// Metadata services that lie outside the link-local ranges: Alibaba Cloud's, and AWS's for IPv6.
const METADATA_SERVICES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

/// Where a fetch may go, and what it may cost.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Whether paths, `file://` URLs, and loopback and link-local addresses may be fetched.
    pub allow_local: bool,
    /// How long a server may stay silent.
    pub idle_timeout: Duration,
    /// How long one fetch may take in all.
    pub fetch_timeout: Duration,
    /// How many bytes one fetch may receive.
    pub max_fetch_bytes: u64,
}

impl Policy {
    /// The policy of the reconciler, whose disk and network are not for those who can push.
    pub fn cluster() -> Self {
        Self {
            allow_local: false,
            idle_timeout: Duration::from_secs(30),
            fetch_timeout: Duration::from_secs(300),
            max_fetch_bytes: 1 << 30,
        }
    }

    /// The policy of commands that a user runs on their own machine.
    pub fn workstation() -> Self {
        Self { allow_local: true, ..Self::cluster() }
    }

    /// Looks a host up, and refuses it if any of its addresses is not allowed.
    ///
    /// Callers connect to the addresses returned and look up nothing again, so a name cannot change its answer.
    pub fn resolve(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
        let found = (host, port).to_socket_addrs();
        let addresses: Vec<_> =
            found.map_err(|error| Error::Unreachable(format!("cannot look up {host}: {error}")))?.collect();
        addresses.iter().try_for_each(|address| self.admit(host, address.ip()))?;
        Ok(addresses)
    }

    /// Refuses an address that a fetch may not go to.
    pub(crate) fn admit(&self, host: &str, ip: IpAddr) -> Result<(), Error> {
        if self.allow_local || !is_local(ip) {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "{host} is a loopback or link-local address, which a cluster does not fetch from"
        )))
    }
}

fn is_local(ip: IpAddr) -> bool {
    let ip = ip.to_canonical();
    let link_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    link_local || ip.is_loopback() || ip.is_unspecified() || METADATA_SERVICES.contains(&ip)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_addresses() {
        for local in ["127.0.0.9", "::1", "0.0.0.0", "169.254.7.7", "::ffff:169.254.7.7", "fe80::7"] {
            assert!(is_local(local.parse().unwrap()), "{local}");
        }
        for other in ["10.43.0.7", "192.0.2.7", "2001:db8::7"] {
            assert!(!is_local(other.parse().unwrap()), "{other}");
        }
    }
}
