//! One Repository's loop: look, let the plan decide, write.

mod apply;
mod cleanup;
mod making;
mod releases;
mod running;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use meitner_crds::condition::{self, READY, STALLED};
use meitner_crds::owner::{annotation, label, repository_uid};
use meitner_crds::{Preview, PreviewStatus, Repository, RepositoryStatus, RollbackRequest, names};
use meitner_specs::PlannedPackage;
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::apply::Applied;
use crate::jobs::refusal;
use crate::lock;
use crate::plain::Claims;
use crate::plan::admit::Neighbours;
use crate::plan::rollout::{self, Job, Step};
use crate::plan::{Fetch, Shelved, Trouble, World, previews, status};
use crate::poller::{self, Outcome, Poke};
use crate::reading::{Read, Rejection};
use crate::site::Site;

const PASS_TIMEOUT: Duration = Duration::from_secs(60);
/// For what changes in other namespaces, such as a rival route that goes away.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// Far more than a deploy takes. It stops a fault from becoming a stream of writes.
const STEPS_PER_PASS: usize = 200;

pub(crate) struct Worker {
    site: Arc<Site>,
    /// What is followed: the Repository, or what stands in for the preview.
    repository: Arc<Repository>,
    owner: Arc<Repository>,
    preview: Option<Arc<Preview>>,
    namespace: String,
    wake: Arc<Notify>,
    poke: Arc<Poke>,
    poller: Option<Poller>,
    shelf: HashMap<String, Shelved>,
    running: Option<(Job, AbortOnDropHandle<Result<Done, Trouble>>)>,
    /// A job that has ended, and whose result is still to be written.
    done: Option<(Job, Result<Done, Trouble>)>,
    failed: Option<(Job, Trouble, Instant)>,
    /// The Packages of the Release that was made last, by its name.
    planned: Option<(String, Vec<PlannedPackage>)>,
    applied: Option<Applied>,
    /// False at first, as an earlier leader may have ended between deleting a Release and deleting its parts.
    parts_are_tidy: bool,
}

struct Poller {
    /// The generation and the sync annotation that it was started for.
    started_for: (Option<i64>, Option<String>),
    outcome: watch::Receiver<Outcome>,
    _task: AbortOnDropHandle<()>,
}

enum Done {
    Read(Arc<poller::Fetched>, Box<Result<Read, Rejection>>),
    Supplied,
}

enum Stop {
    /// Someone else wrote first. The cache will show it in a moment.
    Conflict,
    Trouble(Trouble),
}

impl From<Trouble> for Stop {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

fn stop(what: &str) -> impl Fn(kube::Error) -> Stop {
    move |error| match &error {
        kube::Error::Api(status) if status.code == 409 => Stop::Conflict,
        _ => Stop::Trouble(Trouble { is_transient: true, ..refusal(what, &error) }),
    }
}

impl Worker {
    pub fn new(
        site: Arc<Site>,
        repository: Arc<Repository>,
        preview: Option<Arc<Preview>>,
        wake: Arc<Notify>,
        poke: Arc<Poke>,
    ) -> Self {
        let namespace = repository.namespace().unwrap_or_default();
        let (poller, shelf, running, done, failed, planned, applied) = Default::default();
        Self {
            site,
            owner: repository.clone(),
            repository,
            preview,
            namespace,
            wake,
            poke,
            poller,
            shelf,
            running,
            done,
            failed,
            planned,
            applied,
            parts_are_tidy: false,
        }
    }

    pub async fn run(mut self) {
        loop {
            let pause = match timeout(PASS_TIMEOUT, self.pass()).await {
                Ok(Ok(())) if self.failed.is_none() => RESYNC_INTERVAL,
                Ok(Err(Stop::Trouble(trouble))) => {
                    tracing::warn!(
                        namespace = self.namespace,
                        repository = self.repository.name_any(),
                        cause = trouble.message,
                        "trying again"
                    );
                    timeout(RETRY_DELAY, self.report(Some(trouble))).await.ok();
                    sleep(RETRY_DELAY).await;
                    continue;
                }
                _ => Duration::from_secs(1),
            };
            let (job, poller) = (self.running.as_mut(), self.poller.as_mut());
            tokio::select! {
                () = self.wake.notified() => {}
                () = sleep(pause) => {}
                Some(Ok(())) = async { Some(poller?.outcome.changed().await) } => {}
                Some(result) = async { Some((&mut job?.1).await) } => {
                    let result = result.unwrap_or_else(|error| Err(Trouble::transient("InternalError", error.to_string())));
                    self.done = self.running.take().map(|(job, _)| (job, result));
                }
            }
        }
    }

    async fn pass(&mut self) -> Result<(), Stop> {
        let mut job = None;
        for _ in 0..STEPS_PER_PASS {
            let world = self.look()?;
            if world.status().leader != self.site.term.identity() {
                self.write_status(RepositoryStatus { leader: self.site.term.identity().to_owned(), ..world.status() })
                    .await?;
                continue;
            }
            let step = rollout::next(&world, &|| self.neighbours());
            match step {
                None => break,
                Some(Step::Run(wanted)) => match self.done.take().filter(|(ended, _)| *ended == wanted) {
                    Some((ended, result)) => self.conclude(&world, ended, result).await?,
                    None => {
                        job = Some(wanted);
                        break;
                    }
                },
                Some(Step::Hold(rollback)) => {
                    self.write_status(RepositoryStatus { rollback, ..world.status() }).await?
                }
                Some(Step::Annotate(request)) => self.annotate(request).await?,
                Some(Step::Load(release)) => self.load(&release).await?,
                Some(Step::Update(release, status)) => self.update(&release, *status).await?,
                Some(Step::Switch(release)) => self.switch(&release).await?,
            }
        }
        self.reserve_packages();
        self.keep_running(job)?;
        if self.preview.is_none() {
            self.apply_objects().await?;
        }
        self.report(None).await?;
        self.clean_up().await
    }

    /// Every write follows a look, so none is made once the Lease may be another's.
    fn look(&mut self) -> Result<World, Stop> {
        let owner = self.site.repositories.get(&self.namespace, &self.owner.name_any());
        self.owner =
            owner.filter(|it| it.uid() == self.owner.uid() && self.site.term.is_current()).ok_or(Stop::Conflict)?;
        if let Some(preview) = &mut self.preview {
            *preview = self
                .site
                .previews
                .get(&self.namespace, &preview.name_any())
                .filter(|it| it.uid() == preview.uid())
                .ok_or(Stop::Conflict)?;
        }
        let subject =
            self.preview.as_ref().map_or(self.owner.clone(), |preview| previews::subject(&self.owner, preview).into());
        let before = std::mem::replace(&mut self.repository, subject);
        if annotation(&before.metadata, names::WEBHOOK) != annotation(&self.repository.metadata, names::WEBHOOK) {
            self.poke.webhook();
        }
        self.keep_polling();
        let (site, name, uid) = (&self.site, self.owner.name_any(), self.repository.metadata.uid.as_ref());
        let mut releases = site.releases.in_namespace(&self.namespace);
        releases.retain(|release| release.owner_references().iter().any(|owner| Some(&owner.uid) == uid));
        releases.sort_by_key(|release| release.spec.sequence);
        self.shelf.retain(|name, _| releases.iter().any(|release| release.metadata.name.as_ref() == Some(name)));
        let packages = site.packages.in_namespace(&self.namespace).into_iter();
        let packages = packages.filter(|package| label(&package.metadata, names::REPOSITORY) == Some(&name));
        let reserved = |preview: &Arc<Preview>| lock(&site.previewed).get(&preview.uid()?).cloned();
        let previewed = self
            .preview
            .is_none()
            .then(|| site.previews_of(&self.owner).iter().map(reserved).collect::<Option<Vec<_>>>());
        let objects = site.objects.iter().filter(|_| self.preview.is_none()).map(|(kind, cache)| {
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
            shelf: self.shelf.clone(),
            packages: packages.map(|package| (package.name().to_owned(), package)).collect(),
            objects: objects.collect(),
            setback: self
                .preview
                .as_deref()
                .and_then(previews::awaits_approval)
                .or(self.failed.as_ref().map(|(_, trouble, _)| trouble.clone())),
        };
        if let Some(bundle) = world.live().and_then(|live| world.bundle(live)).filter(|_| !world.is_preview) {
            lock(&site.live).insert(world.uid().to_owned(), bundle.clone());
        }
        Ok(world)
    }

    /// Packages are the Repository's to delete, so it must know which a preview needs.
    fn reserve_packages(&self) {
        let Some(uid) = self.preview.as_ref().and_then(|preview| preview.uid()) else { return };
        let loaded = self
            .shelf
            .values()
            .filter_map(|it| if let Shelved::Loaded { bundle, .. } = it { Some(&bundle.packages) } else { None });
        lock(&self.site.previewed).insert(uid, loaded.flatten().cloned().collect());
    }

    fn fetched(&self) -> Outcome {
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
                tokio::spawn(poller::poll(self.site.clone(), self.repository.clone(), self.poke.clone(), sender));
            self.poller = Some(Poller { started_for, outcome, _task: AbortOnDropHandle::new(task) });
        }
    }

    fn neighbours(&self) -> Neighbours {
        let (ours, live) = (self.repository.metadata.uid.as_deref(), lock(&self.site.live).clone());
        let is_rival = |uid: Option<&str>| uid != ours && uid.is_none_or(|uid| !live.contains_key(uid));
        let plain =
            self.site.objects["HTTPTrigger"].all().into_iter().filter(|it| is_rival(repository_uid(&it.metadata)));
        let plain =
            plain.filter_map(|it| Some((it.metadata.namespace.clone()?, it.name().to_owned(), it.claims.clone()?)));
        let released =
            live.iter().filter(|(uid, _)| Some(uid.as_str()) != ours).flat_map(|(_, bundle)| &bundle.http_triggers);
        let released = released.filter_map(|it| Some((it.namespace()?, it.name_any(), Claims::of(&it.spec)?)));
        Neighbours { repositories: self.site.repositories.all(), triggers: plain.chain(released).collect() }
    }

    async fn report(&mut self, trouble: Option<Trouble>) -> Result<(), Stop> {
        let mut world = self.look()?;
        world.setback = trouble.or(world.setback);
        let Some(status) = status::of_repository(&world, &self.object_plan(&world)) else { return Ok(()) };
        let ready = |status: &RepositoryStatus| {
            condition::find(&status.conditions, READY).map(|it| (it.reason.clone(), it.message.clone()))
        };
        let is_bad = condition::is_true(&status.conditions, STALLED)
            || world.setback.is_some()
            || matches!(world.fetch, Some(Err(_)));
        let is_good = condition::is_true(&status.conditions, READY);
        let news = ready(&status).filter(|now| Some(now) != ready(&world.status()).as_ref());
        self.write_status(status).await?;
        match news {
            Some((reason, message)) if is_good => self.site.events.normal(self.object_ref(), &reason, &message),
            Some((reason, message)) if is_bad => self.site.events.warning(self.object_ref(), &reason, &message),
            _ => {}
        }
        Ok(())
    }

    fn object_ref(&self) -> ObjectReference {
        self.preview.as_ref().map_or_else(|| self.owner.object_ref(&()), |preview| preview.object_ref(&()))
    }

    /// A compare-and-swap on the Repository or the Preview as it was last looked at.
    async fn write_status(&self, status: RepositoryStatus) -> Result<(), Stop> {
        if let Some(preview) = &self.preview {
            let preview = Preview {
                status: Some(PreviewStatus::new(previews::url(&self.owner, preview), status)),
                ..(**preview).clone()
            };
            let written = self
                .site
                .api::<Preview>(&self.namespace)
                .replace_status(&preview.name_any(), &PostParams::default(), &preview)
                .await;
            self.site.previews.put(written.map_err(stop("the Preview's status"))?);
            return Ok(());
        }
        let repository = Repository { status: Some(status), ..(*self.repository).clone() };
        let api = self.site.api::<Repository>(&self.namespace);
        let written = api.replace_status(&repository.name_any(), &PostParams::default(), &repository).await;
        self.site.repositories.put(written.map_err(stop("the Repository's status"))?);
        Ok(())
    }

    async fn annotate(&self, request: Option<RollbackRequest>) -> Result<(), Stop> {
        let annotations = json!({names::ROLLBACK: request.map(|request| json!(request).to_string())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": self.repository.resource_version(), "annotations": annotations}}),
        );
        let api = self.site.api::<Repository>(&self.namespace);
        let written = api.patch(&self.repository.name_any(), &PatchParams::default(), &patch).await;
        self.site.repositories.put(written.map_err(stop("the Repository's annotation"))?);
        Ok(())
    }
}
