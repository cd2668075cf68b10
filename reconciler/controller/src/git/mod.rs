//! A cluster's [`Source`]: each Repository's Git server, opened with its Secret, or what `meitner apply` uploaded.

mod mirror;

use std::collections::{BTreeMap, HashMap};
use std::io::{ErrorKind, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use kube::Client;
use meitner_cluster::secret_data;
use meitner_crds::track::Track;
use meitner_crds::validate::Validate;
use meitner_crds::{Repository, SecretReference};
use meitner_git::{Commit, Credentials, Mirror, Policy, Signers};
use meitner_plan::ReconcileError;
use meitner_plan::previews::Proposal;
use meitner_storage_client::ArchiveId;
use parking_lot::Mutex;

pub use self::mirror::OpenMirror;
use crate::archives::download_to_file;
use crate::error::{blocking, git_error};
use crate::source::{FetchError, Files, Source};

/// Fetches what Repositories name, with the credentials and the signers in their Secrets.
pub struct GitSource {
    /// Reads those Secrets.
    client: Client,
    /// Holds the packs that `meitner apply` uploads.
    storage: meitner_storage_client::Client,
    /// Where fetched commits are kept. It may be emptied at any time.
    cache: PathBuf,
    /// The URL and the mirror of each cache, by its owner's UID. A mirror remembers the files of its last commit.
    mirrors: Mutex<HashMap<String, (String, Mirror)>>,
}

impl Source for GitSource {
    fn fetch<'a>(&'a self, track: &'a Track) -> BoxFuture<'a, Result<Commit, FetchError>> {
        Box::pin(async move {
            let repository = track.repository();
            repository.validate().map_err(|error| ReconcileError::permanent("InvalidRepository", error.to_string()))?;
            let open = self.open(track).await?;
            let signers = self.signers(track).await?;
            if let Some(sha256) = repository.spec.upload()
                && open.clone().fetch(track).await.is_err()
            {
                self.import(repository, open.mirror.clone(), sha256).await?;
            }
            let mirror = open.mirror.clone();
            let commit = open.fetch(track).await?;
            let Some(signers) = signers else { return Ok(commit) };
            blocking(move || {
                mirror.verify(&commit.id, &signers, Timestamp::now())?;
                Ok(commit)
            })
            .await
        })
    }

    fn files<'a>(&'a self, track: &'a Track, commit: &'a str) -> BoxFuture<'a, Result<Files, ReconcileError>> {
        Box::pin(async move { self.open(track).await?.files(track, commit).await })
    }

    fn branches<'a>(&'a self, repository: &'a Arc<Repository>) -> BoxFuture<'a, Result<Vec<Proposal>, ReconcileError>> {
        Box::pin(async move { self.open(&Track::Production(repository.clone())).await?.branches(repository).await })
    }

    fn forget(&self, track_uid: &str) {
        self.mirrors.lock().remove(track_uid);
        let directory = self.cache.join(track_uid);
        tokio::spawn(async move {
            if let Err(error) = tokio::fs::remove_dir_all(&directory).await
                && error.kind() != ErrorKind::NotFound
            {
                tracing::warn!(directory = %directory.display(), %error, "cannot remove a Git cache");
            }
        });
    }
}

impl GitSource {
    /// A source that keeps fetched commits in the directory `cache`.
    pub fn new(client: Client, storage: meitner_storage_client::Client, cache: PathBuf) -> Self {
        Self { client, storage, cache, mirrors: Mutex::default() }
    }

    fn mirror(&self, owner: &str, url: &str) -> Result<Mirror, ReconcileError> {
        let mut mirrors = self.mirrors.lock();
        if let Some((known_url, mirror)) = mirrors.get(owner)
            && known_url == url
        {
            return Ok(mirror.clone());
        }
        let mirror = Mirror::open(self.cache.join(owner), url, Policy::cluster()).map_err(git_error)?;
        mirrors.insert(owner.to_owned(), (url.to_owned(), mirror.clone()));
        Ok(mirror)
    }

    async fn open(&self, track: &Track) -> Result<OpenMirror, ReconcileError> {
        let repository = track.repository();
        // Whoever can use a cache can read all that is in it. A preview shares its Repository's, but a fork's does not.
        let owner = match track.preview() {
            Some(preview) if preview.spec.fork => track.uid(),
            _ => repository.metadata.uid.as_deref().unwrap_or_default(),
        };
        let mirror = self.mirror(owner, &repository.spec.url)?;
        let credentials = match &repository.spec.secret_ref {
            Some(secret) => Credentials::from_secret(self.secret(track, secret).await?).map_err(git_error)?,
            None => Credentials::default(),
        };
        Ok(OpenMirror { mirror, credentials })
    }

    /// The keys by which a track's commits must be signed, if they must. A preview's need not be.
    async fn signers(&self, track: &Track) -> Result<Option<Signers>, ReconcileError> {
        let Track::Production(repository) = track else { return Ok(None) };
        let Some(secret) = &repository.spec.signers_ref else { return Ok(None) };
        let lists = Vec::from_iter(self.secret(track, secret).await?.into_values());
        Signers::parse(&String::from_utf8_lossy(&lists.join(&b'\n'))).map(Some).map_err(git_error)
    }

    async fn secret(
        &self,
        track: &Track,
        secret: &SecretReference,
    ) -> Result<BTreeMap<String, Vec<u8>>, ReconcileError> {
        let data = secret_data(&self.client, track.namespace(), &secret.name).await;
        data.map_err(|error| ReconcileError::transient("SecretUnavailable", error.to_string()))
    }

    /// Brings what `meitner apply` has uploaded into the cache.
    async fn import(&self, repository: &Repository, mirror: Mirror, sha256: &str) -> Result<(), ReconcileError> {
        let download = async {
            let id = ArchiveId::new(repository.metadata.namespace.as_deref(), sha256)?;
            let mut file = download_to_file(&self.storage, &id).await?;
            file.rewind()?;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(file)
        };
        let unavailable =
            |cause| ReconcileError::transient("UploadUnavailable", format!("cannot read the upload: {cause}"));
        let file = download.await.map_err(unavailable)?;
        let commit = repository.spec.reference.commit.clone();
        blocking(move || mirror.import(file, &commit).map_err(git_error)).await
    }
}
