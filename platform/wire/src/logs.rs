//! Functions' output: the prefix that our environments give a line, and the last lines of pods that are gone.
//!
//! For those, an executor answers a signed `GET` of [`PATH`], a namespace and a function.

use serde::{Deserialize, Serialize};

/// Begins the path of the request, which ends in `<namespace>/<function>`.
pub const PATH: &str = "/v1/logs/";

/// The end of one pod's log.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct LogTail {
    /// The pod's name.
    pub pod: String,
    /// The lines. Each begins with its time, as the kubelet writes it.
    pub text: String,
    /// The track of the preview whose pod it was, such as `shop.pr-7`. It is absent for production.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

/// What a line says of itself, in the prefix `[request=<id> release=<name>] `.
#[derive(Debug, Default, PartialEq)]
pub struct Prefix<'a> {
    /// The id of its request, percent-encoded. It is empty if the line has no prefix.
    pub request: &'a str,
    /// That request's Release, if it has one.
    pub release: Option<&'a str>,
}

/// Splits a printed line into its prefix and what the function wrote.
pub fn split_prefix(line: &str) -> (Prefix<'_>, &str) {
    let split = |rest| str::split_once(rest, "] ").or_else(|| Some((str::strip_suffix(rest, ']')?, "")));
    let Some((fields, text)) = line.strip_prefix("[request=").and_then(split) else { return (Prefix::default(), line) };
    match fields.rsplit_once(" release=") {
        Some((request, release)) => (Prefix { request, release: Some(release) }, text),
        None => (Prefix { request: fields, release: None }, text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_prefix_at_the_start_is_split_off() {
        let prefix = |request, release| Prefix { request, release };
        assert_eq!(split_prefix("[request=a release=shop-1]  [b] c"), (prefix("a", Some("shop-1")), " [b] c"));
        assert_eq!(split_prefix("[request=a]"), (prefix("a", None), ""));
        for line in ["", "[request=a", " [request=a] b", "[info] b"] {
            assert_eq!(split_prefix(line), (Prefix::default(), line));
        }
    }
}
