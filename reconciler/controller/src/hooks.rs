//! Webhooks. A correctly signed one is only a hint to fetch; its payload is not read.

use std::sync::Arc;
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use meitner_cluster::{Key, secret_data};
use meitner_crds::{ForgeKind, Repository, names};
use meitner_git::webhook::{self, Event, Forge};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::reconciler::Reconciler;

/// The largest body that is read. GitHub sends none that is larger.
const MAX_BODY_BYTES: usize = 25 << 20;
/// The room for all bodies at once. Each counts as at least [`LEAST_COST`], which bounds their number too.
const BUDGET_BYTES: usize = 64 << 20;
const LEAST_COST: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

type Answer = (StatusCode, String);

impl Reconciler {
    /// The routes at which forges deliver webhooks. A standby serves them too.
    pub fn hooks(self: Arc<Self>) -> axum::Router {
        let state = (self, Arc::new(Semaphore::new(BUDGET_BYTES)));
        axum::Router::new().route("/hooks/{namespace}/{repository}", post(receive)).with_state(state)
    }

    async fn hook(&self, key: Key, request: Request) -> Result<Answer, Answer> {
        let forge = self.repositories().get(&key.0, &key.1).and_then(|repository| repository.spec.forge.clone());
        let forge = forge.ok_or((StatusCode::NOT_FOUND, "there is no such Repository with a spec.forge".into()))?;
        if forge.secret_ref.name.is_empty() {
            return Err((StatusCode::UNAUTHORIZED, "no webhook secret is set: spec.forge has no secretRef".into()));
        }
        let (head, body) = request.into_parts();
        let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| too_large())?;
        let data = secret_data(&self.client, &key.0, &forge.secret_ref.name).await.map_err(|cause| {
            tracing::warn!(namespace = key.0, repository = key.1, %cause, "cannot check a webhook");
            (StatusCode::SERVICE_UNAVAILABLE, "the forge's Secret cannot be read".into())
        })?;
        let secret = data.get("webhookSecret").map(Vec::as_slice).unwrap_or_default();
        let event = webhook::verify(scheme(forge.kind), &head.headers, &body, secret, Timestamp::now());
        let event = event.map_err(|refusal| (StatusCode::UNAUTHORIZED, refusal.to_string()))?;
        if !matches!(event, Event::Push | Event::PullRequest) {
            return Ok((StatusCode::OK, "nothing to do for this event".into()));
        }
        match self.signal(&key) {
            Some(signal) => signal.send_for_webhook(),
            None => self.tell_leader(&key).await.map_err(|error| {
                tracing::warn!(namespace = key.0, repository = key.1, %error, "cannot pass a webhook on");
                (StatusCode::SERVICE_UNAVAILABLE, "cannot reach the reconciler that leads".into())
            })?,
        }
        Ok((StatusCode::ACCEPTED, "fetching".into()))
    }

    /// Passes a webhook from a standby to the leader, by an annotation of the Repository.
    async fn tell_leader(&self, (namespace, name): &Key) -> kube::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {names::WEBHOOK: Timestamp::now()}}}));
        let api = Api::<Repository>::namespaced(self.client.clone(), namespace);
        api.patch(name, &PatchParams::default(), &patch).await.map(drop)
    }
}

async fn receive(
    State((reconciler, budget)): State<(Arc<Reconciler>, Arc<Semaphore>)>,
    Path(key): Path<Key>,
    request: Request,
) -> Answer {
    let declared = request.headers().get("content-length").and_then(|value| value.to_str().ok()?.parse().ok());
    let cost = declared.unwrap_or(MAX_BODY_BYTES).max(LEAST_COST);
    if cost > MAX_BODY_BYTES {
        return too_large();
    }
    let Ok(_room) = budget.try_acquire_many(cost as u32) else {
        return (StatusCode::TOO_MANY_REQUESTS, "too many webhooks at once; polling goes on".into());
    };
    match timeout(TIMEOUT, reconciler.hook(key, request)).await {
        Ok(Ok(answer) | Err(answer)) => answer,
        Err(_) => (StatusCode::REQUEST_TIMEOUT, "timed out".into()),
    }
}

fn too_large() -> Answer {
    (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} MiB, or was cut short", MAX_BODY_BYTES >> 20))
}

fn scheme(kind: ForgeKind) -> Forge {
    match kind {
        ForgeKind::GitHub => Forge::GitHub,
        ForgeKind::GitLab => Forge::GitLab,
        ForgeKind::Gitea | ForgeKind::Forgejo => Forge::Gitea,
        ForgeKind::Bitbucket => Forge::Bitbucket,
    }
}
