//! The responses: a file's headers, conditions, ranges and compression.

use std::io;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use futures::TryStreamExt;
use headers::{ContentLength, ContentRange, ETag, HeaderMapExt, IfMatch, IfNoneMatch};
use http::header::{ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, LOCATION, RANGE, VARY};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;

use crate::cache::{Cache, MAX_KEPT_FILE_BYTES};
use crate::negotiate::{self, Wanted, coding_quality};
use crate::site::{Asset, Stored};

/// The body of every response.
pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// The sizes of the files that the host compresses. A smaller one gains nothing, and a larger one fills the cache.
const COMPRESSED_SIZES: RangeInclusive<u64> = 256..=16 << 20;
const IMMUTABLE: HeaderValue = HeaderValue::from_static("public, max-age=31536000, immutable");
/// Caches may keep the response, but must ask before each use.
const REVALIDATE: HeaderValue = HeaderValue::from_static("no-cache");

/// One of the forms in which an asset can be sent.
#[derive(Clone, Copy)]
struct Representation<'a> {
    file: &'a Stored,
    /// The value of `Content-Encoding`, if it has one.
    coding: Option<&'static str>,
    /// Whether the host applies that coding. If not, the file is sent as it is.
    is_compressed_here: bool,
}

/// A file, a part of it, or word that the client has it already.
pub(crate) async fn file(cache: &Cache, asset: &Asset, request: &Parts) -> io::Result<Response<Body>> {
    let asked = &request.headers;
    // A range is of the plain file, whose bytes are the same in every host.
    let form =
        if asked.contains_key(RANGE) { Representation::plain(asset) } else { Representation::best(asset, asked) };
    let etag = form.etag();
    let length = form.file.length;
    if asked.typed_get::<IfMatch>().is_some_and(|condition| !condition.precondition_passes(&etag)) {
        return Ok(text(StatusCode::PRECONDITION_FAILED, "the file has changed"));
    }
    let mut response = if asked.typed_get::<IfNoneMatch>().is_some_and(|it| !it.precondition_passes(&etag)) {
        with_status(StatusCode::NOT_MODIFIED, Body::default())
    } else {
        match negotiate::wanted(asked, &etag, length) {
            Wanted::Whole => form.send(cache, asset, request, StatusCode::OK, 0..length).await?,
            Wanted::Part(part) => {
                let range = ContentRange::bytes(part.clone(), length).map_err(io::Error::other)?;
                let mut response = form.send(cache, asset, request, StatusCode::PARTIAL_CONTENT, part).await?;
                response.headers_mut().typed_insert(range);
                response
            }
            Wanted::Unsatisfiable => {
                let mut response = text(StatusCode::RANGE_NOT_SATISFIABLE, "the range is beyond the end of the file");
                response.headers_mut().typed_insert(ContentRange::unsatisfied_bytes(length));
                return Ok(response);
            }
        }
    };
    let headers = response.headers_mut();
    headers.typed_insert(etag);
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(CACHE_CONTROL, if asset.is_hashed { IMMUTABLE } else { REVALIDATE });
    add_vary(headers, asset);
    Ok(response)
}

/// A site's own page for a path that it lacks. Conditions and ranges do not apply to an error.
pub(crate) async fn not_found(cache: &Cache, page: &Asset, request: &Parts) -> io::Result<Response<Body>> {
    let form = Representation::best(page, &request.headers);
    let mut response = form.send(cache, page, request, StatusCode::NOT_FOUND, 0..form.file.length).await?;
    response.headers_mut().insert(CACHE_CONTROL, REVALIDATE);
    add_vary(response.headers_mut(), page);
    Ok(response)
}

/// A redirect that browsers do not remember, as the next Release may have a file there.
pub(crate) fn redirect(location: String) -> Response<Body> {
    let Ok(location) = HeaderValue::try_from(location) else {
        return text(StatusCode::BAD_REQUEST, "the address is not valid");
    };
    let mut response = text(StatusCode::MOVED_PERMANENTLY, "this is a directory");
    response.headers_mut().insert(LOCATION, location);
    response
}

/// One line of the host's own.
pub(crate) fn text(status: StatusCode, line: &str) -> Response<Body> {
    let mut response = with_status(status, full(format!("{line}\n").into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(CACHE_CONTROL, REVALIDATE);
    response
}

impl<'a> Representation<'a> {
    fn plain(asset: &'a Asset) -> Self {
        Self { file: &asset.plain, coding: None, is_compressed_here: false }
    }

    /// The compressed forms of an asset, the best first.
    fn compressed(asset: &'a Asset) -> impl Iterator<Item = Self> {
        let beside = |file: &'a Option<Stored>, coding| {
            file.as_ref().map(|file| Self { file, coding: Some(coding), is_compressed_here: false })
        };
        let is_worth_it = asset.media_type.is_compressible && COMPRESSED_SIZES.contains(&asset.plain.length);
        let own = Self { file: &asset.plain, coding: Some("gzip"), is_compressed_here: true };
        [beside(&asset.brotli, "br"), beside(&asset.gzip, "gzip"), is_worth_it.then_some(own)].into_iter().flatten()
    }

    /// The form that the client wants most.
    fn best(asset: &'a Asset, asked: &HeaderMap) -> Self {
        let (mut best, mut best_quality) = (Self::plain(asset), 0.0);
        for form in Self::compressed(asset) {
            let quality = form.coding.map_or(0.0, |coding| coding_quality(asked, coding));
            if quality > best_quality {
                (best, best_quality) = (form, quality);
            }
        }
        best
    }

    /// The tag of what the host compresses is weak, as another version of it may make other bytes.
    fn etag(self) -> ETag {
        let digest = &self.file.digest;
        let tag = if self.is_compressed_here { format!("W/\"{digest}-gzip\"") } else { format!("\"{digest}\"") };
        tag.parse().expect("a digest is hex")
    }

    /// A response with `part` of the file. A file that is compressed here is always sent whole.
    async fn send(
        self,
        cache: &Cache,
        asset: &Asset,
        request: &Parts,
        status: StatusCode,
        part: Range<u64>,
    ) -> io::Result<Response<Body>> {
        let mut length = part.end - part.start;
        let body = if self.is_compressed_here {
            let compressed = cache.compressed(self.file).await?;
            length = compressed.len() as u64;
            full(compressed)
        } else if request.method == Method::HEAD {
            Body::default()
        } else if self.file.length <= MAX_KEPT_FILE_BYTES {
            full(cache.content(self.file).await?.slice(part.start as usize..part.end as usize))
        } else {
            StreamBody::new(cache.stream(self.file, part).await?.map_ok(Frame::data)).boxed_unsync()
        };
        let mut response = with_status(status, body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, asset.media_type.header.clone());
        headers.typed_insert(ContentLength(length));
        if let Some(coding) = self.coding {
            headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding));
        }
        Ok(response)
    }
}

fn add_vary(headers: &mut HeaderMap, asset: &Asset) {
    if Representation::compressed(asset).next().is_some() {
        headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
    }
}

fn with_status(status: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

fn full(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}
