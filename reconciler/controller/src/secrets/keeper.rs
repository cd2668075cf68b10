//! Restores the Secrets that a track serves with, and deletes those that no Release names.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ListParams, PartialObjectMeta};
use meitner_crds::{Phase, Repository, names};
use meitner_plan::{ReconcileError, World, secrets};
use tokio::time::Instant;

use super::{ensure, failed};
use crate::context::Context;

/// How often the Secrets in use are looked for. The reconciler may not watch Secrets.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// What one track's worker remembers, so that a pass with nothing to do asks nothing.
#[derive(Default)]
pub(crate) struct SecretKeeper {
    checked: Option<Instant>,
    /// Why a Secret that is in use cannot be restored.
    error: Option<ReconcileError>,
    /// The Secrets that were needed when the others were last deleted, each after its namespace.
    pruned_to: Option<BTreeSet<(String, String)>>,
}

impl SecretKeeper {
    pub fn error(&self) -> Option<&ReconcileError> {
        self.error.as_ref()
    }

    /// Makes the Secrets of the Releases that serve or are being loaded again, if someone has deleted them.
    pub async fn restore(&mut self, context: &Context, world: &World) {
        if self.error.is_none() && self.checked.is_some_and(|checked| checked.elapsed() < CHECK_INTERVAL) {
            return;
        }
        let in_use = world.releases.iter().filter(|it| world.is_serving(it) || it.phase() == Phase::Warming);
        let bundles = in_use.filter_map(|release| world.bundle(release));
        let wanted = Vec::from_iter(bundles.flat_map(|bundle| bundle.secrets.iter().cloned()));
        self.error = ensure(context, &world.track, &wanted).await.err();
        self.checked = Some(Instant::now());
    }

    /// Makes the next pruning look at the cluster, if other Secrets are needed now than at the last.
    ///
    /// Pruning waits while a deploy is under way. A preview can come and go in that time, and leave its Secret behind.
    pub fn note_changes(&mut self, context: &Context, world: &World) {
        let Some(repository) = world.production() else { return };
        self.pruned_to.take_if(|pruned_to| *pruned_to != needed(context, repository));
    }

    /// Deletes the Secrets of Releases that are gone. Production's worker does this for the previews too.
    pub async fn prune(&mut self, context: &Context, world: &World) -> Result<(), ReconcileError> {
        let Some(repository) = world.production() else { return Ok(()) };
        if self.pruned_to.as_ref() == Some(&needed(context, repository)) {
            return Ok(());
        }
        let mut namespaces = vec![repository.preview_namespace()];
        // Until a Release serves, the functions that a deleted Repository of this name left still need theirs.
        if world.served().is_some() {
            namespaces.push(world.track.namespace().to_owned());
        } else if !repository.spec.previews.enabled {
            return Ok(());
        }
        let own = ListParams::default().labels(&format!("{}={}", names::DECRYPTED_BY, repository.name_any()));
        let _alone = context.pruning_secrets.write().await;
        let needed = needed(context, repository);
        for namespace in namespaces {
            let api = context.api::<PartialObjectMeta<Secret>>(&namespace);
            for secret in api.list(&own).await.map_err(failed("a listing of Secrets"))? {
                let name = secret.name_any();
                if secrets::is_own(repository, &secret.metadata) && !needed.contains(&(namespace.clone(), name.clone()))
                {
                    let deleted = meitner_cluster::delete(&api, &name, secret.metadata.uid.as_deref(), None).await;
                    deleted.map_err(failed("the deletion of a Secret"))?;
                }
            }
        }
        if world.served().is_some() {
            self.pruned_to = Some(needed);
        }
        Ok(())
    }
}

fn needed(context: &Context, repository: &Repository) -> BTreeSet<(String, String)> {
    secrets::needed(repository, &context.caches.releases.in_namespace(&repository.namespace().unwrap_or_default()))
}
