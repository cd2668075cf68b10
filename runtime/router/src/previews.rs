//! Finds a preview by its host or by its pods, and checks its token.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use meitner_catalog::{Catalog, PreviewKey, Tools};
use meitner_wire::digest::sha256;

use crate::error::Error;
use crate::index::RouteIndex;

const TOKEN_HEADER: &str = "x-meitner-token";

/// One preview's track.
pub(crate) struct Preview {
    pub routes: Arc<RouteIndex>,
    pub tools: Arc<Tools>,
    token_sha256: Option<String>,
}

/// The previews of one snapshot.
#[derive(Default)]
pub(crate) struct Previews {
    by_host: HashMap<String, Arc<Preview>>,
    by_key: HashMap<PreviewKey, Arc<Preview>>,
    /// The domains of the Repositories that have previews on.
    domains: BTreeSet<String>,
}

/// What a host has to do with previews.
pub(crate) enum HostKind<'a> {
    /// A preview is served at it.
    Preview(&'a Preview),
    /// It is `pr-*` or `br-*` under a preview domain, and that preview is gone or was never there.
    MissingPreview,
    /// It is some other name under a preview domain.
    UnderPreviewDomain,
    /// Nothing.
    Other,
}

impl Previews {
    /// `routes_of` gives the routes of a preview's catalog.
    pub fn new(catalog: &Catalog, mut routes_of: impl FnMut(&PreviewKey, &Catalog) -> Arc<RouteIndex>) -> Self {
        let domains = catalog.preview_settings.values().map(|settings| settings.domain().to_owned()).collect();
        let mut this = Self { domains, ..Self::default() };
        let mut previews = Vec::new();
        for (key, preview) in &catalog.previews {
            previews.extend(preview.tracks.iter().map(|track| (key, preview, &track.main.release)));
        }
        // Two Repositories can come to the same host, and it is the older one's.
        previews.sort_by_key(|(_, _, release)| (release.created, &release.id));
        for (key, catalog, release) in previews {
            let token_sha256 = release.access.as_ref().and_then(|access| access.token_sha256.clone());
            let preview =
                Arc::new(Preview { routes: routes_of(key, catalog), tools: Arc::new(catalog.tools()), token_sha256 });
            if let Some(access) = &release.access {
                this.by_host.entry(access.host.clone()).or_insert_with(|| preview.clone());
            }
            this.by_key.insert(key.clone(), preview);
        }
        this
    }

    pub fn get(&self, key: &PreviewKey) -> Option<&Preview> {
        self.by_key.get(key).map(Arc::as_ref)
    }

    /// `host` is as the client sent it, with any port.
    pub fn classify(&self, host: &str) -> HostKind<'_> {
        if self.by_host.is_empty() && self.domains.is_empty() {
            return HostKind::Other;
        }
        let host = host.split(':').next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
        if let Some(preview) = self.by_host.get(&host) {
            return HostKind::Preview(preview);
        }
        match host.split_once('.') {
            Some((label, domain)) if self.domains.contains(domain) => {
                if label.starts_with("pr-") || label.starts_with("br-") {
                    HostKind::MissingPreview
                } else {
                    HostKind::UnderPreviewDomain
                }
            }
            _ => HostKind::Other,
        }
    }
}

impl Preview {
    /// Checks a request's token. One that came as a password is taken out, so that a fork's code cannot collect it.
    pub fn admit(&self, headers: &mut HeaderMap) -> Result<(), Error> {
        let Some(expected) = &self.token_sha256 else { return Ok(()) };
        if basic_password(headers).is_some_and(|password| sha256(password) == *expected) {
            headers.remove(AUTHORIZATION);
            return Ok(());
        }
        // No function is given this header.
        match headers.get(TOKEN_HEADER) {
            Some(token) if sha256(token.as_bytes()) == *expected => Ok(()),
            _ => Err(Error::PreviewToken),
        }
    }
}

fn basic_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let mut login = BASE64.decode(headers.get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?).ok()?;
    let colon = login.iter().position(|byte| *byte == b':')?;
    Some(login.split_off(colon + 1))
}
