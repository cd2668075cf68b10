//! What the executor, the router and the API know of the WebAssembly host.
//!
//! The host is an environment that loads many functions. For the one whose code is at `<code directory>/<id>`, it reads
//! a [`Manifest`] and the function's own files from `<secrets directory>/<id>`, and keeps it loaded while those exist.
//! So a request to load carries no authority: only the fetcher can write there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls::{Access, URL_VARIABLE};
use crate::link::Target;

/// The name of the host's binary.
pub const PROGRAM: &str = "meitner-wasm";
/// The header by which the router names a function: see [`key`].
pub const FUNCTION_HEADER: &str = "x-meitner-function";
/// The header with the seconds that an instance may live for a job or a workflow's step, if its function allows fewer.
///
/// Only the router can send it, as that passes on no `x-meitner-` header of a caller.
pub const TIMEOUT_HEADER: &str = "x-meitner-instance-timeout";
/// The name of the file that holds a [`Manifest`].
pub const MANIFEST: &str = "function.json";
/// The directories beside the manifest. A function sees each at its root.
pub const DIRECTORIES: [&str; 2] = ["secrets", "configs"];
/// The host's variable that says where manifests are, if not in the pod's secrets directory.
pub const FILES_ENV: &str = "MEITNER_WASM_FILES";
/// The host's variable that holds its container's memory limit.
pub const MEMORY_ENV: &str = "MEITNER_WASM_MEMORY_BYTES";

/// What the host must know to run one function.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// The Function's name.
    pub name: String,
    /// What the router calls it: see [`key`].
    pub key: String,
    /// The module's path in the package.
    pub module: String,
    /// Its environment variables.
    pub variables: BTreeMap<String, String>,
    /// The hosts that it may call, each a [`HostPattern`].
    pub allowed_hosts: Vec<String>,
    /// The memory that one request may use.
    pub memory_bytes: u64,
    /// The time that one request may take.
    pub timeout_seconds: u64,
}

impl Manifest {
    /// Gives the function its `MEITNER_URL`, and lets it reach the port that serves that.
    pub fn with_calls(mut self, access: &Access) -> Self {
        self.variables.entry(URL_VARIABLE.to_owned()).or_insert_with(|| access.url());
        self.allowed_hosts.push(access.router.clone());
        self
    }
}

/// Names one revision of a function within a host.
pub fn key(target: &Target) -> String {
    format!("{}@{}", target.name, target.revision)
}

/// Begins each line that a function writes to the host's log.
pub fn log_prefix(function: &str) -> String {
    format!("[{function}] ")
}

/// Splits a line of the host's log into its function and the rest, if it has a [`log_prefix`].
pub fn split_line(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix('[')?.split_once("] ")
}

/// A line of the host's log as the kubelet gives it, after a time: without the prefix, if it is the function's.
pub fn own_line(function: &str, line: &str) -> Option<String> {
    let (time, text) = line.split_once(' ')?;
    Some(format!("{time} {}", text.strip_prefix(&log_prefix(function))?))
}

/// One entry of `allowedHosts`: `HOST` or `*.DOMAIN`, for any port unless `:PORT` follows.
#[derive(Debug, PartialEq)]
pub struct HostPattern<'a> {
    name: &'a str,
    port: Option<u16>,
}

impl<'a> HostPattern<'a> {
    /// Reads an entry, or returns `None` if it is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok()?)),
            None => (text, None),
        };
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let domain = name.strip_prefix("*.").unwrap_or(name);
        if domain.split('.').all(is_label) { Some(Self { name, port }) } else { None }
    }

    /// Whether the entry allows a call to this host and port.
    pub fn covers(&self, host: &str, port: u16) -> bool {
        let name = self.name.to_ascii_lowercase();
        let host = host.to_ascii_lowercase();
        let is_named = name.strip_prefix('*').map_or(name == host, |domain| host.ends_with(domain));
        is_named && self.port.is_none_or(|listed| listed == port)
    }
}

#[cfg(test)]
mod tests {
    use super::HostPattern;

    #[test]
    fn a_pattern_covers_what_it_names_and_no_lookalike() {
        let covers = |pattern, host, port| HostPattern::parse(pattern).unwrap().covers(host, port);
        assert!(covers("api.example.com", "API.example.com", 8443));
        assert!(covers("*.example.com:443", "a.b.example.com", 443));
        assert!(!covers("*.example.com:443", "a.example.com", 80));
        assert!(!covers("*.example.com", "example.com", 80));
        assert!(!covers("*.example.com", "badexample.com", 80));
        assert!(!covers("example.com", "example.com.test", 80));
        for text in ["", "*", "https://example.com", "example.com/a", "a.*.com", "me@example.com", "a:99999"] {
            assert_eq!(HostPattern::parse(text), None, "{text}");
        }
    }
}
