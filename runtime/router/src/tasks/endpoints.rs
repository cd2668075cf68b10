//! The paths of the internal port that lead to the store: functions' under `MEITNER_URL`, and components' signed ones.

use bytes::Bytes;
use http::Method;
use hyper::body::Incoming;
use meitner_store_protocol::limits::MAX_BODY_BYTES;
use meitner_wire::rollout::BY_WEIGHT_HEADER;

use super::directory::scope_of_grant;
use super::lookup::Lookup;
use super::request::require_method;
use crate::calls::pinned_release;
use crate::context::RequestContext;
use crate::error::Error;
use crate::handler::Answer;
use crate::router::Router;
use crate::upload::read_whole;

/// Whether a signed request is for [`Router::answer_component`].
pub(crate) fn is_for_store(path: &str) -> bool {
    ["/v1/", "/fission-workflow/", "/.meitner/"].into_iter().any(|start| path.starts_with(start))
}

/// The segments of a path. No endpoint has more than five, so the last holds all that is left.
fn segments(path: &str) -> Vec<&str> {
    path.strip_prefix('/').unwrap_or(path).splitn(6, '/').collect()
}

impl Router {
    /// Answers a request under `MEITNER_URL` that is not a call. Its grant has been checked.
    pub(crate) async fn answer_function(&self, request: &mut RequestContext<'_>, body: Incoming) -> Answer {
        let grant = request.grant.as_deref().ok_or(Error::NoEndpoint)?;
        let scope = scope_of_grant(grant);
        let uri = request.head.uri.clone();
        if let Some(lookup) = Lookup::of(&request.head.method, uri.path()) {
            return self.look_up(request, lookup).await;
        }
        match segments(uri.path()).as_slice() {
            ["state", rest @ ..] | ["v1", "state", rest @ ..] => {
                self.answer_state(grant, &request.head, rest, body).await
            }
            ["topics", topic] => {
                let body = self.read_post(request, body).await?;
                self.publish_for_function(&request.head, scope, topic, body).await
            }
            ["workflows", name] => {
                let found = {
                    let snapshot = self.snapshot.load();
                    snapshot.own_workflow(&scope, pinned_release(&snapshot, grant, &request.head), name)
                };
                let served = found.ok_or_else(|| Error::NoWorkflow(format!("{name:.253}")))?;
                let body = self.read_post(request, body).await?;
                self.accept_run(request, &served, body).await
            }
            ["runs", run, "events", name] => {
                let body = self.read_post(request, body).await?;
                self.signal_run(&request.head, scope, run, name, body).await
            }
            ["runs", run, "cancel"] => {
                self.read_post(request, body).await?;
                self.cancel_run(scope, run).await
            }
            _ => Err(Error::NoEndpoint),
        }
    }

    /// Answers a signed request for which [`is_for_store`] holds.
    pub(crate) async fn answer_component(&self, request: &mut RequestContext<'_>, body: Bytes) -> Answer {
        let uri = request.head.uri.clone();
        if let Some(lookup) = Lookup::of(&request.head.method, uri.path()) {
            return self.look_up(request, lookup).await;
        }
        match segments(uri.path()).as_slice() {
            ["v1", "async", "dlq", action] => self.answer_dead_letters(&request.head, action, &body).await,
            ["v1", "eventing", "topic", "publish"] => self.publish_for_component(&request.head, body).await,
            ["v1", "eventing", "topic", "peek"] => self.peek_topic(&request.head).await,
            ["fission-workflow", namespace, name] => {
                require_method(&request.head, Method::POST)?;
                let found = self.snapshot.load().workflow(namespace, name);
                let mut served = found.ok_or_else(|| Error::NoWorkflow(format!("{name:.253}")))?;
                if request.head.headers.contains_key(BY_WEIGHT_HEADER) {
                    served = self.snapshot.load().draw_workflow(served);
                }
                self.accept_run(request, &served, body).await
            }
            _ => Err(Error::NoRoute),
        }
    }

    async fn read_post(&self, request: &RequestContext<'_>, body: Incoming) -> Result<Bytes, Error> {
        require_method(&request.head, Method::POST)?;
        read_whole(body, MAX_BODY_BYTES, self.settings.client_timeout).await
    }
}
