//! Asks the system where the server's processes listen.

use std::collections::HashSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Pid;

use crate::tree;

/// The state of a listening socket in Linux's tables.
const LISTEN: &str = "0A";

/// The TCP addresses at which the server listens. A pod's sidecars and a laptop's other programs are left out.
pub(crate) fn listening(leader: Pid) -> Vec<SocketAddr> {
    if cfg!(target_os = "linux") { from_proc() } else { from_lsof(leader) }
}

fn from_proc() -> Vec<SocketAddr> {
    let directories = tree::descendants().into_iter().map(|pid| format!("/proc/{}/fd", pid.as_raw_nonzero()));
    let descriptors = directories.flat_map(fs::read_dir).flatten().flatten();
    let open: HashSet<PathBuf> = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path())).collect();
    // To list TCP sockets the kernel walks a table of the whole node's, which takes milliseconds from a starting server.
    if !may_hold_tcp_socket(&open, &fs::read_to_string("/proc/net/unix").unwrap_or_default()) {
        return Vec::new();
    }
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let listeners = tables.iter().flat_map(|table| table.lines()).filter_map(listener_in);
    listeners.filter(|(_, link)| open.contains(link)).map(|(address, _)| address).collect()
}

/// Whether any descriptor links to a socket that `/proc/net/unix` does not list. An event loop has a pair of those.
fn may_hold_tcp_socket(links: &HashSet<PathBuf>, unix_table: &str) -> bool {
    let unix: HashSet<&str> = unix_table.lines().filter_map(|line| line.split_whitespace().nth(6)).collect();
    let mut inodes = links.iter().filter_map(|link| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']'));
    inodes.any(|inode| !unix.contains(inode))
}

/// The address in a line of `/proc/net/tcp` or `tcp6` that is a listener's, and what a descriptor of it links to.
fn listener_in(line: &str) -> Option<(SocketAddr, PathBuf)> {
    let [_, local, _, LISTEN, _, _, _, _, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..] else {
        return None;
    };
    let (host, port) = local.split_once(':')?;
    // The address is printed as 32-bit words, each in the machine's own byte order.
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some((SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?), format!("socket:[{inode}]").into()))
}

fn from_lsof(leader: Pid) -> Vec<SocketAddr> {
    let mut lsof = Command::new("lsof");
    lsof.args(["-nP", "-a", "-iTCP", "-sTCP:LISTEN", "-Ftn", &format!("-g{}", leader.as_raw_nonzero())]);
    let output = lsof.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    listeners_in_lsof(&String::from_utf8_lossy(&output))
}

/// Each socket has a line `t` with its family, and then a line `n` with its address.
fn listeners_in_lsof(output: &str) -> Vec<SocketAddr> {
    let mut wildcard = "0.0.0.0";
    let mut found = Vec::new();
    for line in output.lines() {
        match line.split_at_checked(1) {
            Some(("t", family)) => wildcard = if family == "IPv6" { "[::]" } else { "0.0.0.0" },
            Some(("n", address)) => found.extend(address.replace('*', wildcard).parse::<SocketAddr>()),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn linuxs_tables_give_listeners_of_both_families() {
        let address_in = |local: &str, state: &str| {
            let line = format!(" 0: {local} 00000000:0000 {state} 00000000:00000000 00:00000000 00000000 0 0 77 1");
            listener_in(&line).map(|(address, link)| format!("{address} {}", link.display()))
        };
        assert_eq!(address_in("0100007F:0BB8", "0A").unwrap(), "127.0.0.1:3000 socket:[77]");
        assert_eq!(address_in("00000000000000000000000001000000:0050", "0A").unwrap(), "[::1]:80 socket:[77]");
        assert_eq!(address_in("0000000000000000FFFF00000100007F:0050", "0A").unwrap(), "127.0.0.1:80 socket:[77]");
        assert_eq!(address_in("0100007F:0BB8", "01"), None);
    }

    #[test]
    fn files_and_unix_sockets_are_no_reason_to_list_tcp_sockets() {
        let table = "Num RefCount Protocol Flags Type St Inode Path\n0000: 00000003 00000000 00000000 0001 03   262\n";
        let mut links = HashSet::from(["/dev/null", "pipe:[7]", "socket:[262]"].map(PathBuf::from));
        assert!(!may_hold_tcp_socket(&links, table));
        assert!(may_hold_tcp_socket(&links, ""));
        links.insert("socket:[26]".into());
        assert!(may_hold_tcp_socket(&links, table));
    }

    #[test]
    fn lsofs_wildcard_belongs_to_its_family() {
        let found = listeners_in_lsof("p7\ng7\nf3\ntIPv6\nn*:3000\nf4\ntIPv4\nn*:3001\nf5\ntIPv6\nn[::1]:3002\n");
        assert_eq!(Vec::from_iter(found.iter().map(ToString::to_string)), ["[::]:3000", "0.0.0.0:3001", "[::1]:3002"]);
    }
}
