//! Makes the Release of a commit that has been read.

use k8s_openapi::ByteString;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use meitner_crds::bundle::Packed;
use meitner_crds::track::Track;
use meitner_crds::{Contents, Phase, Release, ReleasePart, ReleasePartSpec, ReleaseSpec, names};
use meitner_git::Commit;
use meitner_plan::World;
use meitner_plan::release::{self, Findings};
use meitner_specs::{PlannedPackage, Problem, Rendered};
use meitner_wire::digest::sha256;

use super::error::{PassError, writing};
use super::status::write_release;
use crate::FIELD_MANAGER;
use crate::context::Context;
use crate::jobs::{Read, Rejection};

/// Writes a commit's Release, and returns it with its contents if it can go on to be built.
///
/// A commit that was read again and gives what its Release has already gets no new one.
pub(super) async fn create_release(
    context: &Context,
    world: &World,
    commit: &Commit,
    verdict: Result<Read, Rejection>,
) -> Result<Option<(Release, Rendered)>, PassError> {
    let Read { rendered, changes } = match verdict {
        Ok(read) => read,
        Err(rejection) => return reject(context, world, commit, rejection).await.map(|()| None),
    };
    let packed = match rendered.bundle.pack() {
        Ok(packed) => packed,
        Err(error) => {
            let rejection = Rejection { message: error.to_string(), warnings: rendered.warnings };
            return reject(context, world, commit, rejection).await.map(|()| None);
        }
    };
    if let Some(existing) = world.release_of(&commit.id)
        && existing.phase() != Phase::Failed
        && existing.spec.contents.as_ref().is_some_and(|contents| contents.digest == packed.digest)
    {
        return Ok(None);
    }
    let spec = ReleaseSpec {
        contents: Some(store_parts(context, &world.track, &packed, rendered.bundle.format()).await?),
        sources: rendered.bundle.sources.clone(),
        secrets: rendered.bundle.secrets.iter().map(|secret| secret.versioned_name.clone()).collect(),
        ..spec_of(context, world, commit)
    };
    let release = create(context, world, spec).await?;
    let findings = Findings {
        bundle: &rendered.bundle,
        built_packages: rendered
            .packages
            .iter()
            .filter(|it| it.needs_build && it.built_as.is_none())
            .map(PlannedPackage::name)
            .collect(),
        dependencies: rendered.packages.iter().filter_map(|it| Some((it.name(), it.dependencies()?))).collect(),
        changes,
        warnings: rendered.warnings.iter().map(Problem::summary).collect(),
    };
    write_release(context, &release, release::accepted(world, &release, findings)).await?;
    Ok(Some((release, rendered)))
}

/// Writes the failed Release of a commit with mistakes. It has no contents.
async fn reject(context: &Context, world: &World, commit: &Commit, rejection: Rejection) -> Result<(), PassError> {
    let release = create(context, world, spec_of(context, world, commit)).await?;
    let warnings = rejection.warnings.iter().map(Problem::summary).collect();
    write_release(context, &release, release::rejected(world, &release, &rejection.message, warnings)).await
}

/// The spec of a track's next Release, less its contents.
fn spec_of(context: &Context, world: &World, commit: &Commit) -> ReleaseSpec {
    let track = &world.track;
    let earlier = context.releases_of(track.namespace(), &track.id());
    ReleaseSpec {
        repository: track.id().to_string(),
        sequence: release::next_sequence(world, earlier.iter().map(|release| release.spec.sequence)),
        commit: commit.id.clone(),
        subject: commit.subject.clone(),
        author: commit.author.clone(),
        settings: world.settings(),
        sandbox: track.sandbox(),
        ..ReleaseSpec::default()
    }
}

/// Creates a Release, unless an earlier leader made this very one and ended before it wrote its status.
async fn create(context: &Context, world: &World, spec: ReleaseSpec) -> Result<Release, PassError> {
    if let Some(last) = world.releases.last()
        && release::is_undescribed(last)
        && last.spec == (ReleaseSpec { sequence: last.spec.sequence, ..spec.clone() })
    {
        return Ok((**last).clone());
    }
    let metadata = owned_by(&world.track, format!("{}-{}", spec.repository, spec.sequence));
    let api = context.api::<Release>(world.track.namespace());
    let written = api.create(&PostParams::default(), &Release { metadata, spec, status: None }).await;
    let release = written.map_err(writing("a Release"))?;
    context.caches.releases.put(release.clone());
    Ok(release)
}

/// Writes a bundle's parts. They come before their Release, so no reader finds one missing.
///
/// Their names are digests, so Releases with the same contents share them.
async fn store_parts(context: &Context, track: &Track, packed: &Packed, format: u32) -> Result<Contents, PassError> {
    let api = context.api::<ReleasePart>(track.namespace());
    let mut parts = Vec::new();
    for data in &packed.parts {
        let name = format!("{}-{:.20}", track.id(), sha256([track.uid().as_bytes(), data].concat()));
        let spec = ReleasePartSpec { data: ByteString(data.clone()) };
        let part = ReleasePart { metadata: owned_by(track, name.clone()), spec };
        // The API server reads an apply as YAML, which is slow for so much text.
        let written = match api.create(&PostParams::default(), &part).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => restore_part(&api, &name, &part).await,
            written => written,
        };
        written.map_err(writing("a ReleasePart"))?;
        parts.push(name);
    }
    Ok(Contents { format, digest: packed.digest.clone(), parts })
}

/// Makes a part that exists equal to this one.
async fn restore_part(api: &Api<ReleasePart>, name: &str, part: &ReleasePart) -> kube::Result<ReleasePart> {
    match api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(part)).await {
        // It has other data, so it is damaged.
        Err(kube::Error::Api(status)) if status.is_invalid() => {
            meitner_cluster::delete(api, name, None, None).await?;
            api.create(&PostParams::default(), part).await
        }
        written => written,
    }
}

/// The metadata of an object that goes when its track does.
fn owned_by(track: &Track, name: String) -> ObjectMeta {
    ObjectMeta {
        name: Some(name),
        labels: Some([(names::REPOSITORY.into(), track.id().to_string())].into()),
        owner_references: Some(Vec::from_iter(track.owner_ref())),
        ..ObjectMeta::default()
    }
}
