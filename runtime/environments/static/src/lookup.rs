//! Which file a request gets.

use std::io;
use std::sync::Arc;

use http::request::Parts;
use meitner_wire::site::PREFIX_HEADER;

use crate::cache::Cache;
use crate::negotiate::is_navigation;
use crate::path::{RequestPath, with_slash};
use crate::site::{Asset, Site};

const INDEX: &str = "index.html";
const NOT_FOUND_PAGE: &str = "404.html";

/// What a site has for a request.
pub(crate) enum Found {
    File(Arc<Asset>),
    /// A directory with an index. Relative links in that work only if the address ends in a slash.
    Directory {
        location: String,
    },
    /// No file, but the page of a single-page app.
    Fallback(Arc<Asset>),
    Nothing {
        page: Option<Arc<Asset>>,
    },
}

/// Tries the whole path, then what follows the route's prefix, and then the site's pages for a path with no file.
pub(crate) async fn look_up(cache: &Cache, site: &Arc<Site>, request: &Parts) -> io::Result<Found> {
    if let Some(path) = RequestPath::parse(request.uri.path()) {
        let prefix = request.headers.get(PREFIX_HEADER).and_then(|value| str::from_utf8(value.as_bytes()).ok());
        for name in [path.name.as_str()].into_iter().chain(prefix.and_then(|prefix| path.below(prefix))) {
            if let Some(found) = at(cache, site, name, path.has_slash, request).await? {
                return Ok(found);
            }
        }
        if let Some(fallback) = &site.fallback
            && is_navigation(&path.name, &request.headers)
            && let Some(asset) = cache.asset(site, fallback).await?
        {
            return Ok(Found::Fallback(asset));
        }
    }
    Ok(Found::Nothing { page: cache.asset(site, NOT_FOUND_PAGE).await? })
}

/// The file `name`, else `name.html`, else the index of the directory `name`.
async fn at(
    cache: &Cache,
    site: &Arc<Site>,
    name: &str,
    has_slash: bool,
    request: &Parts,
) -> io::Result<Option<Found>> {
    if !has_slash && !name.is_empty() {
        if let Some(asset) = cache.asset(site, name).await? {
            return Ok(Some(Found::File(asset)));
        }
        if let Some(asset) = cache.asset(site, &format!("{name}.html")).await? {
            return Ok(Some(Found::File(asset)));
        }
    }
    let index = if name.is_empty() { INDEX.to_owned() } else { format!("{name}/{INDEX}") };
    let Some(asset) = cache.asset(site, &index).await? else { return Ok(None) };
    Ok(Some(if has_slash { Found::File(asset) } else { Found::Directory { location: with_slash(&request.uri) } }))
}
