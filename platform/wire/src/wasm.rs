//! What the executor, the router and the API know of the WebAssembly host.
//!
//! The host is an environment that loads many functions. For the one whose code is at `<code directory>/<id>`, it reads
//! a [`Manifest`] and the function's own files from `<secrets directory>/<id>`, and keeps it loaded while those exist.
//! So a request to load carries no authority: only the fetcher can write there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::link::Target;

pub const PROGRAM: &str = "meitner-wasm";
/// The header by which the router names a function: see [`key`].
pub const FUNCTION_HEADER: &str = "x-meitner-function";
pub const MANIFEST: &str = "function.json";
/// Beside the manifest. A function sees each at the root.
pub const DIRECTORIES: [&str; 2] = ["secrets", "configs"];
/// Variables of the host: where manifests are, if not in the pod's secrets directory; and its container's memory limit.
pub const FILES_ENV: &str = "MEITNER_WASM_FILES";
pub const MEMORY_ENV: &str = "MEITNER_WASM_MEMORY_BYTES";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub name: String,
    pub key: String,
    /// The module's path in the package.
    pub module: String,
    pub variables: BTreeMap<String, String>,
    pub allowed_hosts: Vec<String>,
    pub memory_bytes: u64,
    pub timeout_seconds: u64,
}

pub fn key(target: &Target) -> String {
    format!("{}@{}", target.name, target.revision)
}

/// Begins each line that a function writes to the host's log.
pub fn log_prefix(function: &str) -> String {
    format!("[{function}] ")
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
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok()?)),
            None => (text, None),
        };
        let is_label =
            |label: &str| !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        name.strip_prefix("*.").unwrap_or(name).split('.').all(is_label).then_some(Self { name, port })
    }

    pub fn covers(&self, host: &str, port: u16) -> bool {
        let (name, host) = (self.name.to_ascii_lowercase(), host.to_ascii_lowercase());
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
