//! Makes and deletes Previews, so that they follow the open pull requests or the branches.

use std::sync::Arc;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use meitner_cluster::{describe, secret_data};
use meitner_crds::track::Track;
use meitner_crds::{Preview, PreviewSpec, Repository, names};
use meitner_forge::{Forge, Publisher};
use meitner_plan::ReconcileError;
use meitner_plan::previews::{self, Cluster, Proposal};
use meitner_wire::digest::sha256;

use super::error::SyncError;
use super::{feedback, namespace};
use crate::context::Context;
use crate::signals::FetchSignal;
use crate::store;

/// One round over a Repository's previews.
pub(super) struct PreviewSync<'a> {
    pub context: &'a Context,
    pub repository: &'a Arc<Repository>,
    pub signal: &'a FetchSignal,
    pub forge: Option<&'a mut Forge>,
    pub publisher: &'a mut Publisher,
}

/// How a round ended.
pub(super) struct Synced {
    /// Whether nothing is left to do before the next listing.
    pub is_complete: bool,
    /// Why each preview that was asked for and not made is missing.
    pub refusals: Vec<ReconcileError>,
}

impl Synced {
    /// Notes that a Preview could not be written now.
    fn refuse(&mut self, name: &str, cause: &str) {
        let message = format!("cannot write Preview {name}: {cause}");
        self.refusals.push(ReconcileError::transient("PreviewRefused", message));
        self.is_complete = false;
    }
}

impl PreviewSync<'_> {
    /// Makes, updates and deletes Previews. A listing that fails deletes nothing.
    pub async fn run(mut self) -> Result<Synced, SyncError> {
        let present = self.context.previews_of(self.repository);
        let find = |name: &str| present.iter().find(|preview| preview.name_any() == name).map(Arc::as_ref);
        let proposals = self.proposals().await?;
        let cluster = Cluster {
            repositories: self.context.repositories.all(),
            previews: self.context.caches.previews.all(),
            hosts: self.context.settings.preview_hosts,
        };
        let previews::Plan { mut wanted, refusals } =
            previews::plan(self.repository, &proposals, &cluster, Timestamp::now());
        let mut synced = Synced { is_complete: true, refusals };
        let token_sha256 = self.token_sha256().await?.unwrap_or_default();
        for spec in wanted.values_mut() {
            spec.token_sha256.clone_from(&token_sha256);
        }

        let mut changed = Vec::from_iter(&wanted);
        changed.retain(|(name, spec)| find(name).is_none_or(|preview| preview.spec != **spec));
        self.write_all(changed, &present, &mut synced).await?;

        let surplus: Vec<_> = present.iter().filter(|preview| !wanted.contains_key(&preview.name_any())).collect();
        if !surplus.is_empty() && self.repository.spec.previews.enabled && !self.production_has_caught_up().await {
            synced.is_complete = false;
            return Ok(synced);
        }
        for preview in surplus {
            if !self.was_missed(preview, &proposals).await? {
                self.delete(preview).await?;
            }
        }
        Ok(synced)
    }

    fn namespace(&self) -> &str {
        self.repository.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The open pull requests, or the branches.
    async fn proposals(&mut self) -> Result<Vec<Proposal>, SyncError> {
        let settings = &self.repository.spec.previews;
        match &mut self.forge {
            _ if !settings.enabled => Ok(Vec::new()),
            Some(forge) if settings.branches.is_empty() => Ok(forge.open_proposals().await?),
            _ => Ok(self.context.settings.source.branches(self.repository).await?),
        }
    }

    /// Makes or updates these Previews. A new one starts with no data in the store.
    async fn write_all(
        &self,
        changed: Vec<(&String, &PreviewSpec)>,
        present: &[Arc<Preview>],
        synced: &mut Synced,
    ) -> Result<(), SyncError> {
        let mut has_namespace = false;
        for (name, spec) in changed {
            let known = present.iter().find(|preview| preview.name_any() == *name).map(Arc::as_ref);
            let mut _no_erasing = None;
            if known.is_none() {
                let track = Track::Preview(self.repository.clone(), Arc::new(Preview::new(name, spec.clone())));
                match store::empty_before_creation(self.context, &track).await {
                    Ok(guard) => _no_erasing = guard,
                    Err(error) => {
                        synced.refuse(name, &format!("the data of an earlier one is not erased yet: {error}"));
                        continue;
                    }
                }
            }
            if !has_namespace {
                if let Some(refusal) = namespace::prepare(&self.context.client, self.repository).await? {
                    synced.refusals.push(refusal);
                    break;
                }
                has_namespace = true;
            }
            if let Err(error) = self.write(name, spec, known).await {
                synced.refuse(name, &describe(&error));
            }
        }
        Ok(())
    }

    /// Creates the Preview, or replaces the spec of `known`.
    async fn write(&self, name: &str, spec: &PreviewSpec, known: Option<&Preview>) -> kube::Result<()> {
        let api = self.context.api::<Preview>(self.namespace());
        let written = match known {
            Some(known) => {
                api.replace(name, &PostParams::default(), &Preview { spec: spec.clone(), ..known.clone() }).await
            }
            None => {
                let mut preview = Preview::new(name, spec.clone());
                preview.metadata.owner_references = Some(Vec::from_iter(self.repository.owner_ref(&())));
                preview.labels_mut().insert(names::REPOSITORY.into(), self.repository.name_any());
                api.create(&PostParams::default(), &preview).await
            }
        };
        match written {
            Err(kube::Error::Api(status)) if status.is_conflict() => self.signal.listing.notify_one(),
            written => self.context.caches.previews.put(written?),
        }
        Ok(())
    }

    /// Whether a preview's pull request is open, though the listing lacks it. Pages can miss one while others close.
    async fn was_missed(&mut self, preview: &Preview, listed: &[Proposal]) -> Result<bool, SyncError> {
        let (Some(number), Some(forge)) = (preview.spec.number, &mut self.forge) else { return Ok(false) };
        if !previews::follows_pull_requests(self.repository) || listed.iter().any(|it| it.number == Some(number)) {
            return Ok(false);
        }
        match forge.is_open(number).await {
            Err(meitner_forge::Error::Refused(404, _)) => Ok(false),
            answer => Ok(answer?),
        }
    }

    /// Tells the pull request that its preview goes, and deletes it. What the forge refuses does not keep it running.
    async fn delete(&mut self, preview: &Arc<Preview>) -> kube::Result<()> {
        if let Some(forge) = &mut self.forge
            && forge.has_credentials()
        {
            let statuses = feedback::statuses(self.context, &Track::Preview(self.repository.clone(), preview.clone()));
            self.publisher.withdraw(forge, statuses, preview.spec.number).await;
        }
        let api = self.context.api::<Preview>(self.namespace());
        meitner_cluster::delete(&api, &preview.name_any(), preview.uid().as_deref(), None).await?;
        self.context.caches.previews.forget(self.namespace(), &preview.name_any());
        Ok(())
    }

    /// Whether production has read its newest commit, or will not soon.
    ///
    /// A merged preview's builds go with it, unless production's Release names them first.
    async fn production_has_caught_up(&self) -> bool {
        let track = Track::Production(self.repository.clone());
        // Production's poller reports the failure.
        let Ok(commit) = self.context.settings.source.fetch(&track).await else { return true };
        let releases = self.context.releases_of(self.namespace(), &track.id());
        if releases.iter().any(|release| release.spec.commit == commit.id) {
            return true;
        }
        self.signal.fetch.notify_one();
        let repository = self.context.repositories.get(self.namespace(), &self.repository.name_any());
        repository.is_some_and(|repository| repository.annotations().contains_key(names::ROLLBACK))
    }

    /// The digest of the token that guards the previews, if one does.
    async fn token_sha256(&self) -> Result<Option<String>, SyncError> {
        let settings = &self.repository.spec.previews;
        let Some(secret) = &settings.token_secret_ref else { return Ok(None) };
        if !settings.enabled {
            return Ok(None);
        }
        let data =
            secret_data(&self.context.client, self.namespace(), &secret.name).await.map_err(SyncError::secret)?;
        match data.get("token").map(|token| token.trim_ascii()) {
            Some(token) if !token.is_empty() => Ok(Some(sha256(token))),
            _ => Err(SyncError::secret(format!("Secret {} has no key token", secret.name))),
        }
    }
}
