//! Reads a request's path, and says which names are never served. No I/O.

use http::Uri;
use percent_encoding::percent_decode_str;

/// The longest path that may name a file.
const MAX_PATH_BYTES: usize = 4096;

/// A path that could name a file.
pub(crate) struct RequestPath {
    /// The decoded segments, joined by slashes, with none at either end.
    pub name: String,
    pub has_slash: bool,
}

impl RequestPath {
    /// `None` for a path that is too long, is not UTF-8, or has a segment that no public file has.
    pub fn parse(sent: &str) -> Option<Self> {
        if sent.len() > MAX_PATH_BYTES {
            return None;
        }
        let mut name = String::with_capacity(sent.len());
        for segment in segments(sent) {
            let segment = percent_decode_str(segment).decode_utf8().ok()?;
            if segment.contains(['/', '\\', '\0']) || is_dotfile(&segment) {
                return None;
            }
            if !name.is_empty() {
                name.push('/');
            }
            name.push_str(&segment);
        }
        Some(Self { name, has_slash: sent.ends_with('/') })
    }

    /// What follows a route's prefix, unless the prefix is the root or ends within a segment.
    pub fn below(&self, prefix: &str) -> Option<&str> {
        let prefix = prefix.trim_matches('/');
        if prefix.is_empty() {
            return None;
        }
        let rest = self.name.strip_prefix(prefix)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }
}

/// The same address with a slash after its path. It never begins with two slashes, which would name another host.
pub(crate) fn with_slash(uri: &Uri) -> String {
    let path = String::from_iter(segments(uri.path()).flat_map(|segment| ["/", segment]));
    match uri.query() {
        Some(query) => format!("{path}/?{query}"),
        None => format!("{path}/"),
    }
}

/// The extension of a path's last segment, in lower case.
pub(crate) fn extension(name: &str) -> Option<String> {
    let (_, extension) = name.rsplit('/').next()?.rsplit_once('.')?;
    Some(extension.to_ascii_lowercase())
}

/// Whether a file is kept from every site. Case is ignored, as some file systems ignore it.
pub(crate) fn is_private(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.split('/').any(|part| is_dotfile(part) || part == "meitner.yaml" || part.ends_with(".sops.yaml"))
}

/// Whether a path from a repository's root is that of a YAML file where its specs are.
pub(crate) fn is_among_specs(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    (name.starts_with("specs/") || name.starts_with("overlays/")) && (name.ends_with(".yaml") || name.ends_with(".yml"))
}

/// `.` and `..` count too.
fn is_dotfile(segment: &str) -> bool {
    segment.starts_with('.') && segment != ".well-known"
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}
