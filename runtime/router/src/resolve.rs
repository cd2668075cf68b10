//! Where a request goes: its table, its route, its function and its path there.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::{Method, Uri};
use meitner_catalog::Key;
use meitner_crds::route::RoutePath;
use meitner_crds::validate::is_host_name;
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, sleep};

use crate::Router;
use crate::error::Error;
use crate::handler::Call;
use crate::server::Peer;
use crate::table::{Destination, Route};

const BY_NAME: &str = "/fission-function/";
const LABEL_WAIT: Duration = Duration::from_secs(2);

impl Router {
    /// Only `kubectl port-forward` and its like reach a pod's loopback, and Kubernetes has authorized those.
    pub(crate) fn is_port_forwarded(&self, head: &Parts, peer: &Peer) -> bool {
        self.settings.port_forward_calls
            && head.uri.path().starts_with(BY_NAME)
            && (peer.ip == Ipv4Addr::LOCALHOST || peer.ip == Ipv6Addr::LOCALHOST)
            && !["forwarded", "x-forwarded-for", "via"].into_iter().any(|name| head.headers.contains_key(name))
    }

    /// Decides which function the call goes to.
    pub(crate) fn aim(&self, call: &mut Call<'_>) -> Result<(), Error> {
        (call.route, call.destination) = (None, None);
        if call.by_name {
            call.destination = Some(self.find_function(call.head.uri.path())?.0);
            return Ok(());
        }
        let route = self.find_route(call, None)?;
        call.destination = route.pick().cloned();
        call.route = Some(route);
        Ok(())
    }

    pub(crate) fn find_route(&self, call: &Call<'_>, asked: Option<&Method>) -> Result<Arc<Route>, Error> {
        let (production, host) = (self.table.load(), host(&call.head));
        let preview = match &call.caller {
            Some(key) => Some(production.previews.by_key.get(key).ok_or(Error::NoRoute)?),
            None => production.previews.for_host(host)?,
        };
        preview
            .map_or(&**production, |preview| &preview.table)
            .find(host, &self.path(call), &call.head.method, asked)
            .cloned()
    }

    /// Whether a route claims the request under its host's name, which takes even the router's own paths.
    ///
    /// An address never does, or a tenant could answer the router's probes.
    pub(crate) fn has_route_for_host(&self, call: &Call<'_>) -> bool {
        let host = host(&call.head);
        if !is_host_name(host) {
            return false;
        }
        let is_preview = matches!(self.table.load().previews.for_host(host), Ok(Some(_)));
        self.find_route(call, None).is_ok_and(|route| route.has_host || is_preview)
    }

    /// A pod's label is written before its code is loaded, but may reach this router a moment after its first call.
    pub(crate) async fn preview_of(&self, peer: &Peer) -> Key {
        let look = || self.callers.load().get(&peer.ip).cloned().filter(|(_, preview)| !preview.is_empty());
        let deadline = Instant::now() + LABEL_WAIT;
        while look().is_none() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
        look().unwrap_or_default()
    }

    /// `/fission-function/<namespace>/<name>`, or just the name in `default`; and what follows.
    fn find_function<'p>(&self, path: &'p str) -> Result<(Destination, &'p str), Error> {
        let split = |text: &'p str| {
            Some(text.strip_prefix('/')?).map(|text| text.split_at(text.find('/').unwrap_or(text.len())))
        };
        let (first, rest) = path.strip_prefix(BY_NAME.trim_end_matches('/')).and_then(split).ok_or(Error::NoRoute)?;
        let table = self.table.load();
        let qualified = split(rest).and_then(|(name, rest)| Some((table.function(first, name)?.clone(), rest)));
        qualified.or_else(|| Some((table.function("default", first)?.clone(), rest))).ok_or(Error::NoRoute)
    }

    pub(crate) fn path<'c>(&self, call: &'c Call<'_>) -> Cow<'c, str> {
        let path = call.head.uri.path();
        if self.settings.encoded_paths { path.into() } else { percent_decode_str(path).decode_utf8_lossy() }
    }

    /// What follows the route's path is passed on as the client spelled it.
    pub(crate) fn upstream_uri(&self, call: &Call<'_>) -> Result<Uri, Error> {
        let sent = call.head.uri.path();
        let path = match call.route.as_deref() {
            None => self.find_function(sent)?.1,
            Some(Route { path: RoutePath::Exact(_), .. }) => "",
            Some(Route { keep_prefix: true, .. }) => sent,
            Some(Route { path: RoutePath::Prefix(prefix), .. }) if prefix == "/" => sent,
            Some(Route { path: RoutePath::Prefix(prefix), .. }) if self.settings.encoded_paths => &sent[prefix.len()..],
            Some(Route { path: RoutePath::Prefix(prefix), .. }) => after_decoded(sent, prefix.len()),
        };
        let slash = if path.starts_with('/') { "" } else { "/" };
        let target = match call.head.uri.query() {
            None if path.is_empty() => return Ok(Uri::from_static("/")),
            None => format!("{slash}{path}"),
            Some(query) => format!("{slash}{path}?{query}"),
        };
        Uri::builder().path_and_query(target).build().map_err(|_| Error::BadRequest("the path is not valid"))
    }
}

pub(crate) fn host(head: &Parts) -> &str {
    let header = || head.headers.get(HOST)?.to_str().ok();
    head.uri.authority().map(|authority| authority.as_str()).or_else(header).unwrap_or_default()
}

/// What is left of `path` once `count` decoded bytes are gone.
fn after_decoded(path: &str, count: usize) -> &str {
    let bytes = path.as_bytes();
    let is_escape = |at: usize| matches!(bytes.get(at..at + 3), Some([b'%', a, b]) if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
    let end = (0..count).fold(0, |at, _| at + if is_escape(at) { 3 } else { 1 });
    path.get(end..).unwrap_or_default()
}
