//! Which requests belong to a preview: those for its host, and all that its own pods make.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use meitner_catalog::Key;
use meitner_wire::digest::sha256;

use crate::error::Error;
use crate::table::Table;

/// The pods of preview namespaces by address: each one's namespace, and its preview unless it has none yet.
pub type Callers = HashMap<IpAddr, Key>;

pub(crate) struct Preview {
    pub table: Table,
    pub token_sha256: String,
}

#[derive(Default)]
pub(crate) struct Previews {
    pub by_host: HashMap<String, Arc<Preview>>,
    pub by_key: HashMap<Key, Arc<Preview>>,
    pub domains: Vec<String>,
}

impl Previews {
    /// `None` is production. A host that looks like a preview's never is, even if that preview is gone.
    pub fn for_host(&self, host: &str) -> Result<Option<&Arc<Preview>>, Error> {
        if self.by_host.is_empty() && self.domains.is_empty() {
            return Ok(None);
        }
        let host = host.split(':').next().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
        let is_reserved = |(label, domain): (&str, &str)| {
            (label.starts_with("pr-") || label.starts_with("br-")) && self.domains.iter().any(|it| it == domain)
        };
        match self.by_host.get(&host) {
            None if host.split_once('.').is_some_and(is_reserved) => Err(Error::NoRoute),
            found => Ok(found),
        }
    }
}

impl Preview {
    /// Takes the token out of the request, so that a fork's code cannot collect it.
    pub fn admit(&self, headers: &mut HeaderMap) -> Result<(), Error> {
        let is_it = |token: &[u8]| sha256(token) == self.token_sha256;
        let basic =
            headers.get(AUTHORIZATION).and_then(|value| BASE64.decode(value.as_bytes().strip_prefix(b"Basic ")?).ok());
        if basic.is_some_and(|login| login.splitn(2, |byte| *byte == b':').nth(1).is_some_and(is_it)) {
            headers.remove(AUTHORIZATION);
            return Ok(());
        }
        let is_admitted =
            self.token_sha256.is_empty() || headers.get("x-meitner-token").is_some_and(|it| is_it(it.as_bytes()));
        is_admitted.then_some(()).ok_or(Error::PreviewToken)
    }
}
