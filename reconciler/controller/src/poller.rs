//! Fetches one Repository: at its interval, and when poked.

use std::io::{Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_cluster::secret_data;
use meitner_crds::validate::Validate;
use meitner_crds::{GitReference, Repository, duration, names, owner};
use meitner_git::{Commit, Credentials, Mirror, Policy, Reference, Signers};
use meitner_storage_client::ArchiveId;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::jobs::blocking;
use crate::plan::ReconcileError;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(30);
/// However often it is poked.
const LEAST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct FetchSignal {
    pub fetch: Notify,
    /// For the envoy, to list pull requests or branches.
    pub listing: Notify,
    by_webhook: AtomicBool,
}

impl FetchSignal {
    pub fn webhook(&self) {
        self.by_webhook.store(true, Ordering::Relaxed);
        self.fetch.notify_one();
        self.listing.notify_one();
    }
}

#[derive(Clone)]
pub(crate) struct Fetched {
    pub commit: Commit,
    /// The value of the sync annotation when the fetch began.
    pub sync: String,
    pub by_webhook: bool,
    pub mirror: Mirror,
    pub credentials: Credentials,
}

pub(crate) type Outcome = Option<Result<Arc<Fetched>, ReconcileError>>;

/// Runs until dropped, which it is when the Repository's spec or sync annotation changes.
pub(crate) async fn poll(
    context: Arc<Context>,
    repository: Arc<Repository>,
    signal: Arc<FetchSignal>,
    outcome: watch::Sender<Outcome>,
) {
    let interval = interval(&repository);
    let mut failures = 0;
    loop {
        let fetched = fetch(&context, &repository, signal.by_webhook.swap(false, Ordering::Relaxed)).await;
        failures = if fetched.is_ok() { 0 } else { failures + 1 };
        outcome.send_replace(Some(fetched.map(Arc::new)));
        let pause = if failures == 0 { interval } else { interval.min(Duration::from_secs(1 << failures.min(9))) };
        sleep(LEAST_PAUSE).await;
        timeout(pause - LEAST_PAUSE, signal.fetch.notified()).await.ok();
    }
}

pub(crate) fn interval(repository: &Repository) -> Duration {
    let interval = repository.spec.interval.as_deref().and_then(|text| duration::parse(text).ok());
    interval.unwrap_or(DEFAULT_INTERVAL).max(Duration::from_secs(1))
}

pub(crate) async fn open(context: &Context, repository: &Repository) -> Result<(Mirror, Credentials), ReconcileError> {
    // A preview shares its Repository's cache. A fork's does not: other private repositories may be in it.
    let preview =
        context.previews.get(&repository.namespace().unwrap_or_default(), &repository.name_any().replacen('.', "-", 1));
    let preview = preview.filter(|it| it.metadata.uid == repository.metadata.uid && !it.spec.fork);
    let cache = preview.and_then(|it| Some(it.owner_references().first()?.uid.clone())).or(repository.uid());
    let mirror = Mirror::open(context.git_cache(&cache.unwrap_or_default()), &repository.spec.url, Policy::cluster())?;
    let Some(secret) = &repository.spec.secret_ref else { return Ok((mirror, Credentials::default())) };
    Ok((mirror, Credentials::from_secret(read(context, repository, &secret.name).await?)?))
}

pub(crate) async fn fetch(
    context: &Context,
    repository: &Repository,
    by_webhook: bool,
) -> Result<Fetched, ReconcileError> {
    repository.validate().map_err(|message| ReconcileError::permanent("InvalidRepository", message))?;
    let (mirror, credentials) = open(context, repository).await?;
    let mut signers = None;
    if let Some(secret) = &repository.spec.signers_ref {
        let lists = Vec::from_iter(read(context, repository, &secret.name).await?.into_values());
        signers = Some(Signers::parse(&String::from_utf8_lossy(&lists.join(&b'\n')))?);
    }
    if let Some(sha256) = repository.spec.upload() {
        import(context, repository, &mirror, sha256).await?;
    }
    let reference = reference(&repository.spec.reference);
    let sync = owner::annotation(&repository.metadata, names::SYNC).unwrap_or_default().to_owned();
    blocking(move || {
        let commit = mirror.fetch(&reference, &credentials)?;
        signers.map(|signers| mirror.verify(&commit.id, &signers, Timestamp::now())).transpose()?;
        Ok(Fetched { commit, sync, by_webhook, mirror, credentials })
    })
    .await
}

/// Brings what `meitner apply` has uploaded into the cache, unless it is there.
async fn import(
    context: &Context,
    repository: &Repository,
    mirror: &Mirror,
    sha256: &str,
) -> Result<(), ReconcileError> {
    let (mirror, commit) = (mirror.clone(), repository.spec.reference.commit.clone());
    let (cached, wanted) = (mirror.clone(), Reference::Commit(commit.clone()));
    if blocking(move || Ok(cached.fetch(&wanted, &Credentials::default())?)).await.is_ok() {
        return Ok(());
    }
    let download = async {
        let id = ArchiveId::new(repository.metadata.namespace.as_deref(), sha256)?;
        let (mut download, mut file) = (context.settings.storage.download(&id).await?, tempfile::tempfile()?);
        while let Some(chunk) = download.chunk().await? {
            file.write_all(&chunk)?;
        }
        file.rewind()?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(file)
    };
    let unavailable =
        |cause| ReconcileError::transient("UploadUnavailable", format!("cannot read the upload: {cause}"));
    let file = download.await.map_err(unavailable)?;
    blocking(move || Ok(mirror.import(file, &commit)?)).await
}

async fn read(
    context: &Context,
    repository: &Repository,
    secret: &str,
) -> Result<std::collections::BTreeMap<String, Vec<u8>>, ReconcileError> {
    let data = secret_data(&context.client, &repository.namespace().unwrap_or_default(), secret).await;
    data.map_err(|message| ReconcileError::transient("SecretUnavailable", message))
}

fn reference(GitReference { branch, tag, semver, commit }: &GitReference) -> Reference {
    let choices = [Reference::Branch, Reference::Tag, Reference::Semver, Reference::Commit]
        .into_iter()
        .zip([branch, tag, semver, commit]);
    choices.filter(|(_, text)| !text.is_empty()).map(|(make, text)| make(text.clone())).next().unwrap_or_default()
}

impl From<meitner_git::Error> for ReconcileError {
    fn from(error: meitner_git::Error) -> Self {
        Self { reason: error.reason(), message: error.to_string(), is_transient: error.is_transient() }
    }
}
