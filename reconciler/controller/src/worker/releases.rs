//! Moving a Release from phase to phase.

use std::sync::Arc;

use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use meitner_crds::condition::{self, READY};
use meitner_crds::stored::{LoadError, load_bundle};
use meitner_crds::{Phase, Release, ReleaseStatus, RepositoryStatus};

use super::{Stop, Worker, stop};
use crate::plan::BundleState;
use crate::plan::rollout::{self, Step};

impl Worker {
    pub(super) async fn load(&mut self, release: &Release) -> Result<(), Stop> {
        let shelved = match load_bundle(&self.context.client, release).await {
            Ok(bundle) => BundleState::Loaded { bundle: Arc::new(bundle), is_prepared: false },
            Err(LoadError::Api(error)) => return Err(stop("a request for a ReleasePart")(*error)),
            Err(error) => BundleState::Lost(error.to_string()),
        };
        self.bundles.insert(release.name_any(), shelved);
        Ok(())
    }

    pub(super) async fn update(&mut self, release: &Release, status: ReleaseStatus) -> Result<(), Stop> {
        let (name, phase) = (release.name_any(), status.phase);
        let note = condition::find(&status.conditions, READY).map(|it| (it.reason.clone(), it.message.clone()));
        let changed = Release { status: Some(status), ..release.clone() };
        let written =
            self.context.api::<Release>(&self.namespace).replace_status(&name, &PostParams::default(), &changed).await;
        self.context.releases.put(written.map_err(stop("a Release's status"))?);
        if !matches!(phase, Phase::Building | Phase::Warming) {
            self.set_prepared(&name, false);
        }
        if phase != release.phase() {
            self.context.metrics.entered(release, phase);
        }
        match note.filter(|_| phase != release.phase()) {
            Some((reason, message)) if phase == Phase::Failed => {
                self.context.events.warning(release.object_ref(&()), &reason, &message)
            }
            Some((_, message)) => self.context.events.normal(release.object_ref(&()), &phase.to_string(), &message),
            None => {}
        }
        Ok(())
    }

    /// The one write that makes a commit live.
    pub(super) async fn switch(&mut self, release: &Release) -> Result<(), Stop> {
        let context = self.context.clone();
        let _alone = context.switching.lock().await;
        let world = self.observe()?;
        if matches!(rollout::next(&world, &|| self.neighbours()), Some(Step::Switch(still)) if still.metadata.uid == release.metadata.uid)
        {
            self.write_status(RepositoryStatus { live_release: release.name_any(), ..world.status() }).await?;
            self.observe()?;
        }
        Ok(())
    }

    pub(super) fn set_prepared(&mut self, release: &str, value: bool) {
        if let Some(BundleState::Loaded { is_prepared, .. }) = self.bundles.get_mut(release) {
            *is_prepared = value;
        }
    }
}
