//! Making, moving and deleting Releases.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::ByteString;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use meitner_crds::bundle::{FORMAT, Packed};
use meitner_crds::stored::{LoadError, load_bundle};
use meitner_crds::{
    Contents, Package, Phase, Release, ReleasePart, ReleasePartSpec, ReleaseSpec, ReleaseStatus, RepositoryStatus,
    Sandbox, names,
};
use meitner_git::Commit;
use meitner_specs::{PlannedPackage, Problem, Rendered};
use meitner_wire::digest::sha256;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Done, RETRY_DELAY, Stop, Worker, stop};
use crate::jobs::{self, FIELD_MANAGER, Supply};
use crate::lock;
use crate::plan::objects::{self, Write};
use crate::plan::rollout::{self, Job, Step, Wanted};
use crate::plan::{Health, Shelved, Trouble, World, retention};
use crate::reading::{Read, Reader, Rejection};

/// Of changes, and of warnings, in a Release's status.
const MAX_LISTED: usize = 50;

impl Worker {
    /// Starts the job unless it runs already, and drops any other.
    pub(super) fn keep_running(&mut self, job: Option<Job>) -> Result<(), Stop> {
        self.running.take_if(|(running, _)| Some(&*running) != job.as_ref());
        self.failed.take_if(|(failed, ..)| Some(&*failed) != job.as_ref());
        let is_resting = self.failed.as_ref().is_some_and(|(.., at)| at.elapsed() < RETRY_DELAY);
        let Some(job) = job.filter(|_| self.running.is_none() && !is_resting) else { return Ok(()) };
        let world = self.look()?;
        let (site, repository, namespace) = (self.site.clone(), self.repository.clone(), self.namespace.clone());
        let reader = self.reader();
        let task = match &job {
            Job::Read { commit, .. } => {
                let fetched =
                    self.fetched().and_then(Result::ok).filter(|it| it.commit.id == *commit).ok_or(Stop::Conflict)?;
                tokio::spawn(async move { Ok(Done::Read(fetched.clone(), jobs::read(reader, fetched).await?.into())) })
            }
            Job::Prepare(name) | Job::Supply(name) => {
                let release = world.release(name).ok_or(Stop::Conflict)?.clone();
                let bundle = world.bundle(&release).ok_or(Stop::Conflict)?.clone();
                let is_first = matches!(job, Job::Prepare(_));
                let desired =
                    if is_first && !world.is_preview { objects::desired(&repository, &bundle) } else { Vec::new() };
                let changed =
                    objects::plan(&world, &desired, false).writes.into_iter().filter_map(|write| match write {
                        Write::Apply { index, .. } => Some(desired[index].clone()),
                        Write::Prune { .. } => None,
                    });
                let changed = changed.collect();
                let planned = self.planned.take().filter(|(of, _)| of == name).map(|(_, planned)| planned);
                let supply = Supply { site: site.clone(), reader, subject: repository, release, bundle, planned };
                tokio::spawn(async move {
                    tokio::try_join!(jobs::vet(&site, &namespace, changed), supply.run(is_first))?;
                    Ok(Done::Supplied)
                })
            }
        };
        self.running = Some((job, AbortOnDropHandle::new(task)));
        Ok(())
    }

    fn reader(&self) -> Reader {
        let sandbox =
            self.preview.as_ref().map(|it| Sandbox { namespace: self.owner.preview_namespace(), fork: it.spec.fork });
        let production = lock(&self.site.live).get(&self.owner.uid().unwrap_or_default()).cloned().unwrap_or_default();
        Reader { repository: self.owner.clone(), sandbox, production }
    }

    pub(super) async fn conclude(
        &mut self,
        world: &World,
        job: Job,
        result: Result<Done, Trouble>,
    ) -> Result<(), Stop> {
        self.failed = None;
        let release = match &job {
            Job::Prepare(name) | Job::Supply(name) => world.release(name),
            Job::Read { .. } => None,
        };
        match (result, release) {
            (Ok(Done::Read(fetched, verdict)), _) => {
                self.make_release(world, &fetched.commit, *verdict).await?;
                if world.status().last_handled_sync != fetched.sync {
                    self.write_status(RepositoryStatus { last_handled_sync: fetched.sync.clone(), ..world.status() })
                        .await?;
                }
            }
            (Ok(Done::Supplied), release) => {
                self.set_prepared(&release.map(|it| it.name_any()).unwrap_or_default(), true)
            }
            (Err(trouble), Some(release)) if !trouble.is_transient && !world.is_live(release) => {
                if let Step::Update(release, status) = rollout::fail(world, release, &trouble) {
                    self.update(&release, *status).await?;
                }
            }
            (Err(trouble), _) => self.failed = Some((job, trouble, Instant::now())),
        }
        Ok(())
    }

    pub(super) async fn load(&mut self, release: &Release) -> Result<(), Stop> {
        let shelved = match load_bundle(&self.site.client, release).await {
            Ok(bundle) => Shelved::Loaded { bundle: Arc::new(bundle), is_prepared: false },
            Err(LoadError::Api(error)) => return Err(stop("a request for a ReleasePart")(*error)),
            Err(error) => Shelved::Lost(error.to_string()),
        };
        self.shelf.insert(release.name_any(), shelved);
        Ok(())
    }

    pub(super) async fn update(&mut self, release: &Release, status: ReleaseStatus) -> Result<(), Stop> {
        let (name, phase) = (release.name_any(), status.phase);
        let note = meitner_crds::condition::find(&status.conditions, meitner_crds::condition::READY)
            .map(|it| (it.reason.clone(), it.message.clone()));
        let changed = Release { status: Some(status), ..release.clone() };
        let written =
            self.site.api::<Release>(&self.namespace).replace_status(&name, &PostParams::default(), &changed).await;
        self.site.releases.put(written.map_err(stop("a Release's status"))?);
        if !matches!(phase, Phase::Building | Phase::Warming) {
            self.set_prepared(&name, false);
        }
        if phase != release.phase() {
            self.site.metrics.entered(release, phase);
        }
        match note.filter(|_| phase != release.phase()) {
            Some((reason, message)) if phase == Phase::Failed => {
                self.site.events.warning(release.object_ref(&()), &reason, &message)
            }
            Some((_, message)) => self.site.events.normal(release.object_ref(&()), &phase.to_string(), &message),
            None => {}
        }
        Ok(())
    }

    /// The one write that makes a commit live.
    pub(super) async fn switch(&mut self, release: &Release) -> Result<(), Stop> {
        let site = self.site.clone();
        let _alone = site.switching.lock().await;
        let world = self.look()?;
        if matches!(rollout::next(&world, &|| self.neighbours()), Some(Step::Switch(still)) if still.metadata.uid == release.metadata.uid)
        {
            self.write_status(RepositoryStatus { live_release: release.name_any(), ..world.status() }).await?;
            self.look()?;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&mut self) -> Result<(), Stop> {
        let world = self.look()?;
        // It can wait, and a deploy should not.
        if self.running.is_some() || world.releases.iter().any(|release| release.phase() == Phase::Warming) {
            return Ok(());
        }
        let surplus = retention::surplus_releases(&world);
        self.parts_are_tidy &= surplus.is_empty();
        for release in &surplus {
            let deleted = meitner_cluster::delete(
                &self.site.api::<Release>(&self.namespace),
                &release.name_any(),
                release.uid().as_deref(),
                None,
            )
            .await;
            deleted.map_err(stop("the deletion of a Release"))?;
            self.site.releases.forget(&self.namespace, &release.name_any());
        }
        let world = self.look()?;
        if !self.parts_are_tidy {
            self.delete_unused_parts(&world).await?;
            self.parts_are_tidy = true;
        }
        let target = if let Wanted::Release(release) = rollout::wanted(&world) { Some(release) } else { None };
        for release in
            world.releases.iter().filter(|it| it.spec.contents.is_some() && !world.is_live(it) && target != Some(*it))
        {
            if !self.shelf.contains_key(&release.name_any()) {
                self.load(release).await?;
            }
            if let Some(shelved) = self.shelf.get_mut(&release.name_any())
                && let Shelved::Loaded { bundle, .. } = shelved
            {
                *shelved = Shelved::Packages(bundle.packages.as_slice().into());
            }
        }
        for package in retention::surplus_packages(&self.look()?) {
            let deleted = meitner_cluster::delete(
                &self.site.api::<Package>(&self.namespace),
                package.name(),
                package.metadata.uid.as_deref(),
                None,
            )
            .await;
            deleted.map_err(stop("the deletion of a Package"))?;
            self.site.packages.forget(&self.namespace, package.name());
        }
        Ok(())
    }

    async fn delete_unused_parts(&self, world: &World) -> Result<(), Stop> {
        let used: HashSet<_> =
            world.releases.iter().flat_map(|it| &it.spec.contents).flat_map(|contents| &contents.parts).collect();
        let api = self.site.api::<PartialObjectMeta<ReleasePart>>(&self.namespace);
        let ours = ListParams::default().labels(&format!("{}={}", names::REPOSITORY, self.repository.name_any()));
        for part in api
            .list(&ours)
            .await
            .map_err(stop("a listing of ReleaseParts"))?
            .iter()
            .filter(|it| !used.contains(&it.name_any()))
        {
            meitner_cluster::delete(&api, &part.name_any(), part.uid().as_deref(), None)
                .await
                .map_err(stop("the deletion of a ReleasePart"))?;
        }
        Ok(())
    }

    async fn make_release(
        &mut self,
        world: &World,
        commit: &Commit,
        verdict: Result<Read, Rejection>,
    ) -> Result<(), Stop> {
        let read = verdict.and_then(|read| match read.rendered.bundle.pack() {
            Ok(packed) => Ok((packed, read)),
            Err(error) => Err(Rejection { message: error.to_string(), warnings: read.rendered.warnings }),
        });
        let same = rollout::matching(world, &commit.id).filter(|release| release.phase() != Phase::Failed);
        if let (Ok((packed, _)), Some(contents)) = (&read, same.and_then(|release| release.spec.contents.as_ref()))
            && contents.digest == packed.digest
        {
            return Ok(());
        }
        // Past those of an earlier Repository of this name, which the garbage collector may not have reached.
        let earlier = self
            .site
            .releases
            .in_namespace(&self.namespace)
            .into_iter()
            .filter(|it| it.spec.repository == self.repository.name_any());
        let pointed_at = world.status().live_release.rsplit('-').next().and_then(|number| number.parse().ok());
        let sequence = earlier.map(|release| release.spec.sequence).chain(pointed_at).max().unwrap_or(0) + 1;
        let mut spec = ReleaseSpec {
            repository: self.repository.name_any(),
            sequence,
            commit: commit.id.clone(),
            subject: commit.subject.clone(),
            author: commit.author.clone(),
            settings: world.settings(),
            sandbox: self.reader().sandbox,
            ..ReleaseSpec::default()
        };
        if let Ok((packed, Read { rendered, .. })) = &read {
            (spec.contents, spec.sources) = (Some(self.store(packed).await?), rendered.bundle.sources.clone());
        }
        let release = Release { metadata: self.owned(format!("{}-{sequence}", spec.repository)), spec, status: None };
        let release = self
            .site
            .api::<Release>(&self.namespace)
            .create(&PostParams::default(), &release)
            .await
            .map_err(stop("a Release"))?;
        self.site.releases.put(release.clone());
        let status = match read {
            Err(Rejection { message, warnings }) => ReleaseStatus {
                warnings: listed(warnings.iter().map(Problem::summary)),
                ..rollout::restate(world, &release, Phase::Failed, Health::Stalled, "InvalidSpecs", &message)
            },
            Ok((_, Read { rendered: Rendered { bundle, packages, warnings }, changes })) => {
                let built: HashSet<_> =
                    packages.iter().filter(|planned| planned.needs_build).map(PlannedPackage::name).collect();
                let functions = bundle.functions.iter().map(|it| (it.name_any(), &it.spec.package.packageref.name));
                let (reused, new): (Vec<_>, Vec<_>) = functions
                    .filter(|(_, package)| {
                        built.contains(package.as_str()) || world.packages.get(*package).is_some_and(|it| it.has_source)
                    })
                    .partition(|(_, package)| world.packages.get(*package).is_some_and(|it| it.is_built));
                let [reused_builds, new_builds] =
                    [reused, new].map(|all| listed(all.into_iter().map(|(function, _)| function)));
                let changes = listed(changes.into_iter());
                self.shelf.insert(release.name_any(), Shelved::Loaded { bundle: Arc::new(bundle), is_prepared: false });
                self.planned = Some((release.name_any(), packages));
                let status = rollout::restate(
                    world,
                    &release,
                    Phase::Building,
                    Health::Reconciling,
                    "Preparing",
                    "making its Packages",
                );
                ReleaseStatus {
                    changes,
                    new_builds,
                    reused_builds,
                    warnings: listed(warnings.iter().map(Problem::summary)),
                    ..status
                }
            }
        };
        self.update(&release, status).await
    }

    /// Parts come before their Release, so no reader finds one missing. Their names are digests, so Releases share them.
    async fn store(&self, packed: &Packed) -> Result<Contents, Stop> {
        let api = self.site.api::<ReleasePart>(&self.namespace);
        let mut parts = Vec::new();
        for data in &packed.parts {
            let name = format!(
                "{}-{:.20}",
                self.repository.name_any(),
                sha256([self.repository.uid().unwrap_or_default().as_bytes(), data].concat())
            );
            let part = ReleasePart {
                metadata: self.owned(name.clone()),
                spec: ReleasePartSpec { data: ByteString(data.clone()) },
            };
            match api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&part)).await {
                // One of that name has other data, so it is damaged.
                Err(kube::Error::Api(status)) if status.is_invalid() => {
                    meitner_cluster::delete(&api, &name, None, None)
                        .await
                        .map_err(stop("the deletion of a ReleasePart"))?;
                    api.create(&PostParams::default(), &part).await
                }
                written => written,
            }
            .map_err(stop("a ReleasePart"))?;
            parts.push(name);
        }
        Ok(Contents { format: FORMAT, digest: packed.digest.clone(), parts })
    }

    fn owned(&self, name: String) -> ObjectMeta {
        ObjectMeta {
            name: Some(name),
            labels: Some([(names::REPOSITORY.into(), self.repository.name_any())].into()),
            owner_references: Some(Vec::from_iter(
                self.preview.as_ref().map_or_else(|| self.owner.owner_ref(&()), |it| it.owner_ref(&())),
            )),
            ..ObjectMeta::default()
        }
    }

    fn set_prepared(&mut self, release: &str, value: bool) {
        if let Some(Shelved::Loaded { is_prepared, .. }) = self.shelf.get_mut(release) {
            *is_prepared = value;
        }
    }
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = lines.len().checked_sub(MAX_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    lines.take(MAX_LISTED).chain(more).collect()
}
