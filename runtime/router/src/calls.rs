//! What functions reach under `MEITNER_URL`. [`meitner_wire::calls`] says how their grants get here.

use std::io;
use std::sync::Arc;

use http::Uri;
use http::request::Parts;
use meitner_catalog::LoadedRelease;
use meitner_wire::calls::{GRANT_PATH, Grant};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::backend::{Backend, Destination};
use crate::baggage;
use crate::context::RequestContext;
use crate::error::Error;
use crate::identity::{Identity, Proof};
use crate::resolve::first_segment;
use crate::rollout::Placement;
use crate::router::Router;
use crate::snapshot::Snapshot;

const MAX_GRANT_BYTES: usize = 1024;
const NOT_GRANTED: Error = Error::Unauthorized("the grant of this MEITNER_URL is not valid");

/// Whether a path under `MEITNER_URL` calls a function. The others lead to the durable store.
pub(crate) fn is_call(path: &str) -> bool {
    path.starts_with("/call/")
}

/// Splits `/call/<function>[/path]` into the function and the path.
pub(crate) fn split_call(path: &str) -> Result<(&str, &str), Error> {
    path.strip_prefix("/call").and_then(first_segment).ok_or(Error::NoEndpoint)
}

/// The Release that a function's request stays on: the one that its baggage names, if that is still one of its track.
pub(crate) fn pinned_release<'s>(
    snapshot: &'s Snapshot,
    grant: &Grant,
    head: &Parts,
) -> Option<&'s Arc<LoadedRelease>> {
    let (namespace, track) = (&grant.namespace, grant.track.as_ref()?);
    let named = baggage::release(&head.headers).and_then(|name| snapshot.release(namespace, name));
    // A check that passed no baggage on would otherwise test the live Release, and pass.
    let gated = || snapshot.gated_by(namespace, track, grant.function.as_deref()?);
    named.filter(|release| release.release.spec.repository == *track).or_else(gated)
}

/// Reads the grant with which a relay begins its connection.
pub(crate) async fn read_preamble(stream: &mut TcpStream) -> io::Result<String> {
    let mut start = [0; 6];
    stream.read_exact(&mut start).await?;
    let length = usize::from(u16::from_be_bytes([start[4], start[5]]));
    if length > MAX_GRANT_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut grant = vec![0; length];
    stream.read_exact(&mut grant).await?;
    String::from_utf8(grant).map_err(io::Error::other)
}

/// Whether a request to the internal port is a function's, and not a component's.
pub(crate) fn has_grant(request: &RequestContext<'_>) -> bool {
    request.peer.grant.is_some() || request.head.uri.path().starts_with(GRANT_PATH)
}

impl Router {
    /// Checks a request's grant, and notes who calls.
    ///
    /// A grant in the path is first taken out of it, so that neither the log nor the called function sees it.
    pub(crate) fn accept_grant(&self, request: &mut RequestContext<'_>) -> Result<(), Error> {
        request.by_name = false;
        let grant = match &request.peer.grant {
            Some(grant) => grant.clone(),
            None => take_grant(&mut request.head.uri),
        };
        let keyring = self.settings.keyring.as_ref().ok_or(NOT_GRANTED)?;
        let grant = Grant::verify(&grant, keyring).map_err(|_| NOT_GRANTED)?;
        request.identity = Some(Box::new(Identity::new(Proof::Function, grant.function.clone())));
        request.grant = Some(Box::new(grant));
        Ok(())
    }

    /// The function that a path under `MEITNER_URL` names, among those that the grant reaches.
    ///
    /// It is that of the Release which the call's baggage names, if that is still one of the caller's track.
    pub(crate) fn find_callee(&self, grant: &Grant, head: &Parts) -> Result<(Destination, Option<Placement>), Error> {
        let (function, _) = split_call(head.uri.path())?;
        let missing = || Error::NoFunction(format!("{function:.253}"));
        let snapshot = self.snapshot.load();
        let namespace = &grant.namespace;
        let Some(track) = &grant.track else {
            return Ok((snapshot.function(namespace, function).cloned().ok_or_else(missing)?, None));
        };
        if let Some(release) = pinned_release(&snapshot, grant, head) {
            let destination = self.function_in(&snapshot, release, function).ok_or_else(missing)?;
            return Ok((destination, snapshot.placement_of(&release.id)));
        }
        if let Some(destination) = snapshot.function_on_track(namespace, track, function) {
            return Ok((destination.clone(), None));
        }
        // Only the new Release's code would call a function that the live one lacks.
        let new = snapshot.rollout_on(namespace, track).map(|rollout| &rollout.new);
        Ok((new.and_then(|new| self.function_in(&snapshot, new, function)).ok_or_else(missing)?, None))
    }

    /// A function of one Release. A Release with no traffic has no table, so its backend is made for this call.
    pub(crate) fn function_in(
        &self,
        snapshot: &Snapshot,
        release: &Arc<LoadedRelease>,
        name: &str,
    ) -> Option<Destination> {
        if let Some(table) = snapshot.table_of(&release.id) {
            return table.functions.get(&(release.run_namespace().to_owned(), name.to_owned())).cloned();
        }
        let served = release.function(name)?;
        self.leases.borrow(&served.target);
        let backend = Arc::new(Backend::new(&served, &self.leases));
        Some(Destination { backend, calls: self.metrics.calls(&served, None) })
    }
}

fn take_grant(uri: &mut Uri) -> String {
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    let target = target.strip_prefix(GRANT_PATH).unwrap_or_default();
    let (grant, rest) = target.split_at(target.find(['/', '?']).unwrap_or(target.len()));
    let grant = grant.to_owned();
    *uri = Uri::builder().path_and_query(rest).build().unwrap_or_default();
    grant
}
