//! Gathering what the plan decides on: the caches, and the last fetch.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::owner::{annotation, label, repository_uid};
use meitner_crds::{Preview, names};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Poller, Stop, Worker};
use crate::lock;
use crate::observed::Claims;
use crate::plan::admit::Neighbours;
use crate::plan::{Fetch, World, previews};
use crate::poller::{self, Outcome};

impl Worker {
    /// Every write follows a look, so none is made once the Lease may be another's.
    pub(super) fn observe(&mut self) -> Result<World, Stop> {
        let owner = self.context.repositories.get(&self.namespace, &self.owner.name_any());
        self.owner =
            owner.filter(|it| it.uid() == self.owner.uid() && self.context.term.is_current()).ok_or(Stop::Conflict)?;
        if let Some(preview) = &mut self.preview {
            *preview = self
                .context
                .previews
                .get(&self.namespace, &preview.name_any())
                .filter(|it| it.uid() == preview.uid())
                .ok_or(Stop::Conflict)?;
        }
        let subject =
            self.preview.as_ref().map_or(self.owner.clone(), |preview| previews::subject(&self.owner, preview).into());
        let before = std::mem::replace(&mut self.repository, subject);
        if annotation(&before.metadata, names::WEBHOOK) != annotation(&self.repository.metadata, names::WEBHOOK) {
            self.signal.webhook();
        }
        self.keep_polling();
        let (context, name, uid) = (&self.context, self.owner.name_any(), self.repository.metadata.uid.as_ref());
        let mut releases = context.releases.in_namespace(&self.namespace);
        releases.retain(|release| release.owner_references().iter().any(|owner| Some(&owner.uid) == uid));
        releases.sort_by_key(|release| release.spec.sequence);
        self.bundles.retain(|name, _| releases.iter().any(|release| release.metadata.name.as_ref() == Some(name)));
        let packages = context.packages.in_namespace(&self.namespace).into_iter();
        let packages = packages.filter(|package| label(&package.metadata, names::REPOSITORY) == Some(&name));
        let reserved = |preview: &Arc<Preview>| lock(&context.previewed).get(&preview.uid()?).cloned();
        let previewed = self
            .preview
            .is_none()
            .then(|| context.previews_of(&self.owner).iter().map(reserved).collect::<Option<Vec<_>>>());
        let objects = context.objects.iter().filter(|_| self.preview.is_none()).map(|(kind, cache)| {
            (
                *kind,
                cache
                    .in_namespace(&self.namespace)
                    .into_iter()
                    .map(|object| (object.name().to_owned(), object))
                    .collect(),
            )
        });
        let fetch = |it: Arc<poller::Fetched>| Fetch {
            commit: it.commit.id.clone(),
            sync: it.sync.clone(),
            by_webhook: it.by_webhook,
        };
        let world = World {
            repository: self.repository.clone(),
            is_preview: self.preview.is_some(),
            previewed: previewed.flatten().map(|lists| lists.concat()),
            now: Timestamp::now(),
            fetch: self.fetched().map(|outcome| outcome.map(fetch)),
            releases,
            bundles: self.bundles.clone(),
            packages: packages.map(|package| (package.name().to_owned(), package)).collect(),
            objects: objects.collect(),
            last_error: self
                .preview
                .as_deref()
                .and_then(previews::awaits_approval)
                .or(self.failed.as_ref().map(|(_, error, _)| error.clone())),
        };
        if let Some(bundle) = world.live().and_then(|live| world.bundle(live)).filter(|_| !world.is_preview) {
            lock(&context.live).insert(world.uid().to_owned(), bundle.clone());
        }
        Ok(world)
    }

    pub(super) fn fetched(&self) -> Outcome {
        self.poller.as_ref()?.outcome.borrow().clone()
    }

    fn keep_polling(&mut self) {
        let metadata = &self.repository.metadata;
        let started_for = (metadata.generation, annotation(metadata, names::SYNC).map(str::to_owned));
        if self.repository.spec.suspend {
            self.poller = None;
        } else if self.poller.as_ref().is_none_or(|poller| poller.started_for != started_for) {
            let (sender, outcome) = watch::channel(None);
            let task =
                tokio::spawn(poller::poll(self.context.clone(), self.repository.clone(), self.signal.clone(), sender));
            self.poller = Some(Poller { started_for, outcome, _task: AbortOnDropHandle::new(task) });
        }
    }

    pub(super) fn neighbours(&self) -> Neighbours {
        let (ours, live) = (self.repository.metadata.uid.as_deref(), lock(&self.context.live).clone());
        let is_rival = |uid: Option<&str>| uid != ours && uid.is_none_or(|uid| !live.contains_key(uid));
        let plain =
            self.context.objects["HTTPTrigger"].all().into_iter().filter(|it| is_rival(repository_uid(&it.metadata)));
        let plain =
            plain.filter_map(|it| Some((it.metadata.namespace.clone()?, it.name().to_owned(), it.claims.clone()?)));
        let released =
            live.iter().filter(|(uid, _)| Some(uid.as_str()) != ours).flat_map(|(_, bundle)| &bundle.http_triggers);
        let released = released.filter_map(|it| Some((it.namespace()?, it.name_any(), Claims::of(&it.spec)?)));
        Neighbours { repositories: self.context.repositories.all(), triggers: plain.chain(released).collect() }
    }
}
