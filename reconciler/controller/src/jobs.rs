//! The slow parts of a deploy. They run beside the worker, which can drop them when a newer commit comes.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use meitner_cluster::describe;
use meitner_crds::{Archive, Bundle, LITERAL_LIMIT, Package, PinnedSource, Release, Repository};
use meitner_git::{GitSources, Reference};
use meitner_specs::{LocalArchive, PlannedPackage, Source, Sources, TreeError};

use crate::context::Context;
use crate::plan::ReconcileError;
use crate::plan::objects::{Desired, owner_references};
use crate::poller::{self, Fetched};
use crate::reading::{Read, Reader, Rejection};

pub(crate) const FIELD_MANAGER: &str = "meitner";
const PARALLEL_CALLS: usize = 8;

pub(crate) async fn read(reader: Reader, fetched: Arc<Fetched>) -> Result<Result<Read, Rejection>, ReconcileError> {
    blocking(move || {
        let credentials = reader.credentials(&fetched.credentials);
        reader.read(
            Arc::new(fetched.mirror.tree(&fetched.commit.id, &credentials)?),
            &fetched.mirror.sources(&credentials),
        )
    })
    .await
}

/// Has the API server look at what will be applied after the switch, when it would be too late to refuse.
pub(crate) async fn dry_run(
    context: &Context,
    namespace: &str,
    changed: Vec<Arc<Desired>>,
) -> Result<(), ReconcileError> {
    let dry_run = |desired: Arc<Desired>| async move {
        let options = PatchParams::apply(FIELD_MANAGER).force().dry_run();
        match context
            .plain_api(namespace, desired.kind)
            .patch(&desired.name, &options, &Patch::Apply(desired.manifest()))
            .await
        {
            // Such a ConfigMap is replaced, not updated.
            Err(kube::Error::Api(status)) if status.message.contains("when `immutable` is set") => Ok(()),
            result => result.map(drop).map_err(|error| refusal(&format!("{} {}", desired.kind, desired.name), &error)),
        }
    };
    stream::iter(changed).map(Ok).try_for_each_concurrent(PARALLEL_CALLS, dry_run).await
}

pub(crate) struct EnsurePackages {
    pub context: Arc<Context>,
    pub reader: Reader,
    /// The Repository, or what stands in for it in a preview.
    pub subject: Arc<Repository>,
    pub release: Arc<Release>,
    pub bundle: Arc<Bundle>,
    /// From reading the commit, if that was a moment ago.
    pub planned: Option<Vec<PlannedPackage>>,
}

impl EnsurePackages {
    /// Makes the Release's Packages that are missing. Git is needed only if there are some.
    pub async fn run(mut self, retry_failed: bool) -> Result<(), ReconcileError> {
        let (context, namespace) = (self.context.clone(), self.release.namespace().unwrap_or_default());
        let api = context.api::<Package>(&namespace);
        let mut missing = Vec::new();
        for name in &self.bundle.packages {
            match context.packages.get(&namespace, name) {
                None => missing.push(name.clone()),
                Some(package) if package.has_failed && retry_failed => {
                    let deleted = meitner_cluster::delete(&api, name, package.metadata.uid.as_deref(), None).await;
                    deleted.map_err(|error| refusal(&format!("Package {name}"), &error))?;
                    context.packages.forget(&namespace, name);
                    missing.push(name.clone());
                }
                Some(_) => {}
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let mut planned = match self.planned.take() {
            Some(planned) => planned,
            None => self.read_again().await?,
        };
        planned.retain(|planned| missing.binary_search_by(|name| name.as_str().cmp(planned.name())).is_ok());
        if planned.len() < missing.len() {
            let message = "its Packages are gone, and the Repository's settings have changed since they were made";
            return Err(ReconcileError::permanent("PackagesLost", message));
        }
        stream::iter(planned)
            .map(Ok)
            .try_for_each_concurrent(PARALLEL_CALLS, |planned| self.create(planned, &namespace))
            .await
    }

    async fn read_again(&self) -> Result<Vec<PlannedPackage>, ReconcileError> {
        let (mirror, credentials) = poller::open(&self.context, &self.subject).await?;
        let (release, reader) = (self.release.clone(), self.reader.clone());
        blocking(move || {
            mirror.fetch(&Reference::Commit(release.spec.commit.clone()), &credentials)?;
            let credentials = reader.credentials(&credentials);
            let (tree, sources) = (mirror.tree(&release.spec.commit, &credentials)?, mirror.sources(&credentials));
            let read = reader.read(Arc::new(tree), &Pinned(sources, &release.spec.sources))?;
            read.map(|read| read.rendered.packages)
                .map_err(|rejection| ReconcileError::permanent("PackagesLost", rejection.message))
        })
        .await
    }

    async fn create(&self, planned: PlannedPackage, namespace: &str) -> Result<(), ReconcileError> {
        let archive = match planned.local.clone() {
            Some(local) => Some(self.store(local, namespace).await?),
            None => None,
        };
        let mut package = planned.package(archive);
        package.metadata.owner_references = owner_references(&self.reader.repository);
        package.spec.pinned.iter_mut().for_each(|pinned| pinned.fork = self.reader.is_fork() && planned.needs_build);
        let api = self.context.api::<Package>(namespace);
        let made = match api.create(&PostParams::default(), &package).await {
            // Either the cache lags, or someone took the label off.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let patch = Patch::Merge(serde_json::json!({"metadata": {"labels": package.metadata.labels}}));
                api.patch(planned.name(), &PatchParams::default(), &patch).await
            }
            made => made,
        };
        self.context.packages.put(made.map_err(|error| refusal(&format!("Package {}", planned.name()), &error))?);
        Ok(())
    }

    async fn store(&self, local: LocalArchive, namespace: &str) -> Result<Archive, ReconcileError> {
        let failed = |cause: &dyn std::fmt::Display| {
            ReconcileError::transient("StorageFailed", format!("cannot store an archive: {cause}"))
        };
        let directory = self.context.settings.git_cache.clone();
        let written = blocking(move || {
            let write = || {
                std::fs::create_dir_all(&directory)?;
                let mut file = tempfile::NamedTempFile::new_in(directory)?;
                local.write(&mut file)?;
                let is_small = file.as_file().metadata()?.len() < LITERAL_LIMIT as u64;
                std::io::Result::Ok((is_small.then(|| std::fs::read(file.path())).transpose()?, file))
            };
            write().map_err(|error| failed(&error))
        });
        match written.await? {
            (Some(bytes), _) => Ok(Archive::literal(bytes)),
            (None, file) => match self.context.settings.storage.upload_file(namespace, file.path()).await {
                Ok(stored) => Ok(Archive::stored(stored.url, stored.sha256)),
                Err(error) => Err(ReconcileError { is_transient: error.is_transient(), ..failed(&error) }),
            },
        }
    }
}

/// Other repositories, at the commits that a Release has for them.
struct Pinned<'a>(GitSources, &'a [PinnedSource]);

impl Sources for Pinned<'_> {
    fn open(&self, url: &str, reference: Option<&str>) -> Result<Source, TreeError> {
        let pin = self.1.iter().find(|pin| pin.url == url && pin.reference == reference.unwrap_or_default());
        self.0.open(url, pin.map(|pin| pin.commit.as_str()).or(reference))
    }
}

pub(crate) fn refusal(what: &str, error: &kube::Error) -> ReconcileError {
    let is_final = matches!(error, kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422));
    let message =
        format!("the API server {} {what}: {}", if is_final { "refuses" } else { "did not take" }, describe(error));
    ReconcileError { reason: "ApplyFailed", message, is_transient: !is_final }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ReconcileError> + Send + 'static,
) -> Result<T, ReconcileError> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ReconcileError::transient("InternalError", error.to_string()))?
}
