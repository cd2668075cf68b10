//! Deleting the Releases, parts and Packages that are no longer kept.

use std::collections::HashSet;

use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta};
use meitner_cluster::Namespaced;
use meitner_crds::{Package, Phase, Release, ReleasePart, names};

use super::{Stop, Worker, stop};
use crate::plan::rollout::{self, Wanted};
use crate::plan::{BundleState, World, retention};

impl Worker {
    pub(super) async fn clean_up(&mut self) -> Result<(), Stop> {
        let world = self.observe()?;
        // It can wait, and a deploy should not.
        if self.running.is_some() || world.releases.iter().any(|release| release.phase() == Phase::Warming) {
            return Ok(());
        }
        let surplus = retention::surplus_releases(&world);
        self.parts_are_tidy &= surplus.is_empty();
        for release in &surplus {
            self.delete::<Release>(&release.metadata).await?;
            self.context.releases.forget(&self.namespace, &release.name_any());
        }
        let world = self.observe()?;
        if !self.parts_are_tidy {
            self.delete_unused_parts(&world).await?;
            self.parts_are_tidy = true;
        }
        let target = if let Wanted::Release(release) = rollout::wanted(&world) { Some(release) } else { None };
        for release in
            world.releases.iter().filter(|it| it.spec.contents.is_some() && !world.is_live(it) && target != Some(*it))
        {
            if !self.bundles.contains_key(&release.name_any()) {
                self.load(release).await?;
            }
            if let Some(shelved) = self.bundles.get_mut(&release.name_any())
                && let BundleState::Loaded { bundle, .. } = shelved
            {
                *shelved = BundleState::Packages(bundle.packages.as_slice().into());
            }
        }
        for package in retention::surplus_packages(&self.observe()?) {
            self.delete::<Package>(&package.metadata).await?;
            self.context.packages.forget(&self.namespace, package.name());
        }
        Ok(())
    }

    async fn delete_unused_parts(&self, world: &World) -> Result<(), Stop> {
        let used: HashSet<_> =
            world.releases.iter().flat_map(|it| &it.spec.contents).flat_map(|contents| &contents.parts).collect();
        let api = self.context.api::<PartialObjectMeta<ReleasePart>>(&self.namespace);
        let ours = ListParams::default().labels(&format!("{}={}", names::REPOSITORY, self.repository.name_any()));
        for part in api
            .list(&ours)
            .await
            .map_err(stop("a listing of ReleaseParts"))?
            .iter()
            .filter(|it| !used.contains(&it.name_any()))
        {
            self.delete::<ReleasePart>(&part.metadata).await?;
        }
        Ok(())
    }

    async fn delete<K: Namespaced>(&self, object: &ObjectMeta) -> Result<(), Stop> {
        let (api, name) = (self.context.api::<K>(&self.namespace), object.name.as_deref().unwrap_or_default());
        let deleted = meitner_cluster::delete(&api, name, object.uid.as_deref(), None).await;
        deleted.map_err(stop(&format!("the deletion of a {}", K::kind(&()))))
    }
}
