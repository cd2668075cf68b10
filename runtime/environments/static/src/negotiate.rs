//! What a request's headers ask for. No I/O.

use std::ops::{Bound, Range};

use headers::{ETag, HeaderMapExt, IfRange};
use http::header::{ACCEPT, ACCEPT_ENCODING, IF_RANGE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::path::extension;

/// The headers that [`is_navigation`] reads, as a value of `Vary`.
pub(crate) const NAVIGATION_HEADERS: HeaderValue = HeaderValue::from_static("Accept, Sec-Fetch-Dest");

/// A path with one of these extensions is never one of an app's pages.
const FILE_EXTENSIONS: [&str; 22] = [
    "avif", "cjs", "css", "gif", "ico", "jpeg", "jpg", "js", "json", "map", "mjs", "mp4", "pdf", "png", "svg", "ttf",
    "txt", "wasm", "webp", "woff", "woff2", "xml",
];

/// The bytes of a file that a request asks for.
pub(crate) enum Wanted {
    Whole,
    Part(Range<u64>),
    /// A range that begins after the file's end.
    Unsatisfiable,
}

/// Whether a request opens a page, as opposed to loading a script, an image or data.
///
/// Browsers ask for HTML. Crawlers and `curl` take anything, so for them the path must have no extension.
pub(crate) fn is_navigation(name: &str, headers: &HeaderMap) -> bool {
    let extension = extension(name);
    if extension.as_deref().is_some_and(|extension| FILE_EXTENSIONS.contains(&extension)) {
        return false;
    }
    let asks_for_html = quality(headers, ACCEPT, "text/html").is_some_and(|quality| quality > 0.0);
    let takes_anything = headers.get(ACCEPT).is_none_or(|accept| accept == "*/*");
    asks_for_html || (takes_anything && extension.is_none() && !headers.contains_key("sec-fetch-dest"))
}

/// How much a client wants a content coding, from 0 (not at all) to 1.
pub(crate) fn coding_quality(headers: &HeaderMap, coding: &str) -> f32 {
    quality(headers, ACCEPT_ENCODING, coding).or_else(|| quality(headers, ACCEPT_ENCODING, "*")).unwrap_or(0.0)
}

/// Reads `Range` and `If-Range`. A request for several ranges gets the whole file, as HTTP allows.
pub(crate) fn wanted(headers: &HeaderMap, etag: &ETag, length: u64) -> Wanted {
    let Some(range) = headers.typed_get::<headers::Range>() else { return Wanted::Whole };
    let is_current = |condition: IfRange| !condition.is_modified(Some(etag), None);
    if headers.contains_key(IF_RANGE) && !headers.typed_get().is_some_and(is_current) {
        return Wanted::Whole;
    }
    let mut ranges = range.satisfiable_ranges(length);
    let (Some((Bound::Included(first), last)), None) = (ranges.next(), ranges.next()) else { return Wanted::Whole };
    let end = match last {
        Bound::Included(last) if last < first => return Wanted::Whole,
        Bound::Included(last) => last.saturating_add(1).min(length),
        Bound::Excluded(_) | Bound::Unbounded => length,
    };
    if first < length { Wanted::Part(first..end) } else { Wanted::Unsatisfiable }
}

/// The `q` that a list such as `gzip;q=0.5, br` gives to `item`, if it has it.
fn quality(headers: &HeaderMap, list: HeaderName, item: &str) -> Option<f32> {
    let mut entries = headers.get_all(list).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    entries.find_map(|entry| {
        let mut parts = entry.split(';').map(str::trim);
        if !parts.next()?.eq_ignore_ascii_case(item) {
            return None;
        }
        let given = parts.find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('='));
        Some(given.map_or(1.0, |quality| quality.parse().unwrap_or(0.0)))
    })
}
