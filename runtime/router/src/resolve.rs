//! Where a request goes: its track, its Release, its route, its function and its path there.

use std::borrow::Cow;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{Method, Uri};
use meitner_crds::route::RoutePath;
use meitner_crds::validate::is_host_name;
use meitner_wire::rollout::{BY_WEIGHT_HEADER, RELEASE_PATH};
use percent_encoding::percent_decode_str;
use tokio::time::{Instant, sleep};

use crate::backend::Destination;
use crate::calls::split_call;
use crate::context::RequestContext;
use crate::error::Error;
use crate::index::Query;
use crate::peer::Peer;
use crate::preview_pods::PreviewPod;
use crate::previews::{HostKind, Preview};
use crate::rollout::{Placement, Preference, Side, cookie};
use crate::route::Route;
use crate::router::Router;
use crate::snapshot::Snapshot;

/// How the path of a call by name begins.
const BY_NAME: &str = "/fission-function/";
const LABEL_TIMEOUT: Duration = Duration::from_secs(2);

impl Router {
    /// Whether a call by name on the public port is allowed.
    ///
    /// Only `kubectl port-forward` and its like reach a pod's loopback, and Kubernetes has authorized those.
    pub(crate) fn is_port_forwarded(&self, head: &Parts, peer: &Peer) -> bool {
        self.settings.port_forward_calls
            && head.uri.path().starts_with(BY_NAME)
            && (peer.ip == Ipv4Addr::LOCALHOST || peer.ip == Ipv6Addr::LOCALHOST)
            && !["forwarded", "x-forwarded-for", "via"].into_iter().any(|name| head.headers.contains_key(name))
    }

    /// Sets the request's route and destination from the newest snapshot.
    pub(crate) fn resolve(&self, request: &mut RequestContext<'_>) -> Result<(), Error> {
        if request.is_tool_call() {
            // Its arguments were checked for the function that is gone, so the MCP server starts over.
            return Err(Error::Rerouted);
        }
        request.route = None;
        request.destination = None;
        request.placement = None;
        if let Some(grant) = &request.grant {
            let (destination, placement) = self.find_callee(grant, &request.head)?;
            (request.destination, request.placement) = (Some(destination), placement);
            return Ok(());
        }
        if request.by_name {
            let (mut destination, _) = self.find_function(request.head.uri.path())?;
            if request.head.headers.contains_key(BY_WEIGHT_HEADER)
                && let Some((drawn, placement)) = self.draw_side(&destination)
            {
                (destination, request.placement) = (drawn, Some(placement));
            }
            request.destination = Some(destination);
            return Ok(());
        }
        let (route, placement) = self.place(request, &request.head.method, None)?;
        request.destination = route.pick().cloned();
        request.route = Some(route);
        request.placement = placement;
        Ok(())
    }

    /// Draws between a live function and its namesake in the Release that is being rolled out, if there is one.
    pub(crate) fn draw_side(&self, live: &Destination) -> Option<(Destination, Placement)> {
        let snapshot = self.snapshot.load();
        let Placement { rollout, .. } = snapshot.placement_of(&live.backend.release.as_ref()?.id)?;
        if rollout.draw() == Side::Old {
            return Some((live.clone(), rollout.on(Side::Old)));
        }
        let new = self.function_in(&snapshot, &rollout.new, &live.backend.target().name)?;
        Some((new, rollout.on(Side::New)))
    }

    /// Picks the track, draws the Release, and finds the route. `preflight` is the method that a preflight asks about.
    pub(crate) fn find_route(
        &self,
        request: &RequestContext<'_>,
        preflight: Option<&Method>,
    ) -> Result<Arc<Route>, Error> {
        self.find_route_by(request, &request.head.method, preflight)
    }

    /// The same, as if the request had this method.
    pub(crate) fn find_route_by(
        &self,
        request: &RequestContext<'_>,
        method: &Method,
        preflight: Option<&Method>,
    ) -> Result<Arc<Route>, Error> {
        self.place(request, method, preflight).map(|(route, _)| route)
    }

    /// The same, with the side of a rollout that the route is on.
    fn place(
        &self,
        request: &RequestContext<'_>,
        method: &Method,
        preflight: Option<&Method>,
    ) -> Result<(Arc<Route>, Option<Placement>), Error> {
        let snapshot = self.snapshot.load();
        let host = request.host();
        let preview = match &request.preview_pod {
            Some(PreviewPod::Of(key)) => Some(snapshot.previews.get(key).ok_or(Error::NoRoute)?),
            Some(PreviewPod::Unclaimed) => return Err(Error::NoRoute),
            None => self.preview_at(&snapshot, host)?,
        };
        let routes = preview.map_or(&snapshot.production, |preview| &preview.routes);
        let path = self.matched_path(request);
        let preference = if routes.is_split() { preference_of(request) } else { Preference::None };
        let entry = routes.find(Query { host, path: &path, method, preflight, lot: routes.draw(), preference })?;
        Ok((entry.route.clone(), entry.placement.clone()))
    }

    /// The preview at a host, or `None` for production. A host that is kept for previews is never production's.
    pub(crate) fn preview_at<'s>(&self, snapshot: &'s Snapshot, host: &str) -> Result<Option<&'s Preview>, Error> {
        match snapshot.previews.classify(host) {
            HostKind::Preview(preview) => Ok(Some(preview)),
            HostKind::MissingPreview => Err(Error::NoRoute),
            HostKind::UnderPreviewDomain
                if self.settings.reserves_preview_domains && !snapshot.production.has_host(host) =>
            {
                Err(Error::NoRoute)
            }
            HostKind::UnderPreviewDomain | HostKind::Other => Ok(None),
        }
    }

    /// Whether a route claims the request under its host's name, which takes even the router's own paths.
    ///
    /// An address never does, or a tenant could answer the router's probes.
    pub(crate) fn has_route_for_host(&self, request: &RequestContext<'_>) -> bool {
        self.has_route_for_host_by(request, &request.head.method)
    }

    /// The same, if the request had another method.
    pub(crate) fn has_route_for_host_by(&self, request: &RequestContext<'_>, method: &Method) -> bool {
        let host = request.host();
        if !is_host_name(host) {
            return false;
        }
        let is_preview = matches!(self.snapshot.load().previews.classify(host), HostKind::Preview(_));
        self.find_route_by(request, method, None).is_ok_and(|route| route.host.is_some() || is_preview)
    }

    /// The preview of a pod that is known to be in a preview namespace.
    ///
    /// A pod's label is written before its code is loaded, but may reach this router a moment after its first call.
    pub(crate) async fn wait_for_label(&self, peer: &Peer) -> PreviewPod {
        let deadline = Instant::now() + LABEL_TIMEOUT;
        loop {
            if let Some(pod @ PreviewPod::Of(_)) = self.preview_pods.load().get(&peer.ip) {
                return pod.clone();
            }
            if Instant::now() >= deadline {
                return PreviewPod::Unclaimed;
            }
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// The function that a path names, and the rest of the path.
    ///
    /// The path is `/fission-function/<namespace>/<name>`, or has just the name for a function in `default`. Or it is
    /// a [`meitner_wire::rollout::release_path`].
    fn find_function<'p>(&self, path: &'p str) -> Result<(Destination, &'p str), Error> {
        if path.starts_with(RELEASE_PATH) {
            return self.find_function_of_release(path).ok_or(Error::NoRoute);
        }
        let names = path.strip_prefix(BY_NAME.trim_end_matches('/')).ok_or(Error::NoRoute)?;
        let (first, after_first) = first_segment(names).ok_or(Error::NoRoute)?;
        let snapshot = self.snapshot.load();
        if let Some((name, rest)) = first_segment(after_first)
            && let Some(destination) = snapshot.function(first, name)
        {
            return Ok((destination.clone(), rest));
        }
        let destination = snapshot.function("default", first).ok_or(Error::NoRoute)?;
        Ok((destination.clone(), after_first))
    }

    fn find_function_of_release<'p>(&self, path: &'p str) -> Option<(Destination, &'p str)> {
        let (_, names) = first_segment(path)?;
        let (release, names) = first_segment(names)?;
        let release = release.strip_prefix('@')?;
        let (namespace, names) = first_segment(names)?;
        let (function, rest) = first_segment(names)?;
        let snapshot = self.snapshot.load();
        Some((self.function_in(&snapshot, snapshot.release(namespace, release)?, function)?, rest))
    }

    /// The path as routes are matched against it.
    pub(crate) fn matched_path<'r>(&self, request: &'r RequestContext<'_>) -> Cow<'r, str> {
        let path = request.head.uri.path();
        if self.settings.encoded_paths { path.into() } else { percent_decode_str(path).decode_utf8_lossy() }
    }

    /// The path and query that the function gets. What follows the route's path stays as the client spelled it.
    pub(crate) fn upstream_uri(&self, request: &RequestContext<'_>) -> Result<Uri, Error> {
        if request.is_tool_call() {
            return Ok(request.head.uri.clone());
        }
        let sent = request.head.uri.path();
        let gets_original = request.destination.as_ref().is_some_and(|it| it.backend.gets_original);
        let path = match request.route.as_deref() {
            None if request.grant.is_some() => split_call(sent)?.1,
            None => self.find_function(sent)?.1,
            Some(_) if gets_original => sent,
            Some(Route { path: RoutePath::Exact(_), .. }) => "",
            Some(Route { keep_prefix: true, .. }) => sent,
            Some(Route { path: RoutePath::Prefix(prefix), .. }) if prefix == "/" => sent,
            Some(Route { path: RoutePath::Prefix(prefix), .. }) if self.settings.encoded_paths => &sent[prefix.len()..],
            Some(Route { path: RoutePath::Prefix(prefix), .. }) => after_decoded(sent, prefix.len()),
        };
        let slash = if path.starts_with('/') { "" } else { "/" };
        let target = match request.head.uri.query() {
            None if path.is_empty() => return Ok(Uri::from_static("/")),
            None => format!("{slash}{path}"),
            Some(query) => format!("{slash}{path}?{query}"),
        };
        Uri::builder().path_and_query(target).build().map_err(|_| Error::BadRequest("the path is not valid"))
    }
}

fn preference_of<'r>(request: &'r RequestContext<'_>) -> Preference<'r> {
    if request.is_retry {
        return Preference::Old;
    }
    cookie::value(&request.head.headers).map_or(Preference::None, Preference::Cookie)
}

/// Splits `/a/b/c` into `a` and `/b/c`.
pub(crate) fn first_segment(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('/')?;
    Some(path.split_at(path.find('/').unwrap_or(path.len())))
}

/// What is left of `path` once `count` decoded bytes are gone.
fn after_decoded(path: &str, count: usize) -> &str {
    let mut end = 0;
    for _ in 0..count {
        end += match path.as_bytes().get(end..end + 3) {
            Some([b'%', high, low]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => 3,
            _ => 1,
        };
    }
    path.get(end..).unwrap_or_default()
}
