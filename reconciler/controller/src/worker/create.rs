//! From a commit that has been read to its Release.

use std::collections::HashSet;
use std::sync::Arc;

use k8s_openapi::ByteString;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use meitner_crds::bundle::{FORMAT, Packed};
use meitner_crds::{Contents, Phase, Release, ReleasePart, ReleasePartSpec, ReleaseSpec, ReleaseStatus, names};
use meitner_git::Commit;
use meitner_specs::{PlannedPackage, Problem, Rendered};
use meitner_wire::digest::sha256;

use super::{Stop, Worker, stop};
use crate::jobs::FIELD_MANAGER;
use crate::plan::{BundleState, Health, World, rollout};
use crate::reading::{Read, Rejection};

/// Of changes, and of warnings, in a Release's status.
const MAX_LISTED: usize = 50;

impl Worker {
    pub(super) async fn create_release(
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
            .context
            .releases
            .in_namespace(&self.namespace)
            .into_iter()
            .filter(|it| it.spec.repository == self.repository.name_any());
        let pointed_at = world.status().live_release.rsplit('-').next().and_then(|number| number.parse().ok());
        let sequence =
            earlier.map(|release| release.spec.sequence).chain(pointed_at).max().unwrap_or(0).saturating_add(1);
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
        let release = self.create(world, spec).await?;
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
                self.bundles
                    .insert(release.name_any(), BundleState::Loaded { bundle: Arc::new(bundle), is_prepared: false });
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

    /// An earlier leader may have made this very Release, and ended before it said what is in it.
    async fn create(&self, world: &World, spec: ReleaseSpec) -> Result<Release, Stop> {
        let is_it = |it: &Release| it.spec == ReleaseSpec { sequence: it.spec.sequence, ..spec.clone() };
        if let Some(begun) = world.releases.last().filter(|it| rollout::is_undescribed(it) && is_it(it)) {
            return Ok((**begun).clone());
        }
        let metadata = self.owned(format!("{}-{}", spec.repository, spec.sequence));
        let (api, release) = (self.context.api::<Release>(&self.namespace), Release { metadata, spec, status: None });
        let release = api.create(&PostParams::default(), &release).await.map_err(stop("a Release"))?;
        self.context.releases.put(release.clone());
        Ok(release)
    }

    /// Parts come before their Release, so no reader finds one missing. Their names are digests, so Releases share them.
    async fn store(&self, packed: &Packed) -> Result<Contents, Stop> {
        let api = self.context.api::<ReleasePart>(&self.namespace);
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
}

fn listed(lines: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = lines.len().checked_sub(MAX_LISTED).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    lines.take(MAX_LISTED).chain(more).collect()
}
