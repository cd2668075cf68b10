//! Builds through the installation's package registry: takes a build that is there, and pushes one that is not.

use std::path::Path;
use std::time::Duration;

use meitner_cluster::retry_delay;
use meitner_crds::{Archive, ImageStatus, OciArchive, PullSecret};
use meitner_storage_client::archive_id;
use meitner_wire::fetcher::{BuildOutput, ClaimError};
use meitner_wire::image::{Direction, Fault, Transfer, TransferError};
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;
use tracing::{debug, warn};

use crate::job::Job;
use crate::transfer::{self, storage_error};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// The file into which a build's output is read back from the store.
const BUILT: &str = "built.zip";

/// Where builds are pushed. The fields are those of the chart's `packageRegistry`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PackageRegistry {
    /// A build goes to `<prefix>/<namespace>/<package>`.
    pub repository_prefix: String,
    /// What Packages say in place of that prefix, if others reach the registry by another name.
    pub published_prefix: String,
    /// A Secret in the platform's own namespace. It is never used for an image that a tenant names.
    pub push_secret: String,
    /// The name that Packages are given in `imagePullSecrets`.
    pub pull_secret: String,
    /// Whether a build that cannot be pushed runs from the store. Otherwise it waits for the registry.
    #[serde(default = "yes")]
    pub fallback_to_storage: bool,
}

fn yes() -> bool {
    true
}

impl PackageRegistry {
    /// The reference by which the reconciler reaches an image that has the published prefix.
    pub(crate) fn reachable_name(&self, image: &str) -> Option<String> {
        if self.published_prefix.is_empty() {
            return None;
        }
        Some(join(&self.repository_prefix, image.strip_prefix(&join(&self.published_prefix, ""))?))
    }

    /// The deployment of a Package whose build was pushed as `name`, below the prefix.
    fn deployment(&self, name: &str, digest: &str) -> Archive {
        let prefix = if self.published_prefix.is_empty() { &self.repository_prefix } else { &self.published_prefix };
        let mut image = OciArchive { image: join(prefix, name), digest: digest.into(), ..OciArchive::default() };
        if !self.pull_secret.is_empty() {
            image.image_pull_secrets.push(PullSecret { name: self.pull_secret.clone() });
        }
        Archive::of_image(&image)
    }
}

fn join(prefix: &str, name: &str) -> String {
    format!("{}/{name}", prefix.trim_end_matches('/'))
}

/// What came of pushing a build, for its Packages' status.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Publication {
    /// The registry has it.
    Published { reference: String, image: ImageStatus },
    /// It runs from the store, for this cause.
    Degraded(String),
}

/// One build, and its place in the registry.
pub(crate) struct Publisher<'a> {
    job: &'a Job,
    registry: &'a PackageRegistry,
    /// The image's repository and tag, below the prefix.
    name: String,
}

impl<'a> Publisher<'a> {
    /// `None` if there is no registry, or the build does not go there.
    pub fn of(job: &'a Job) -> Option<Self> {
        let registry = job.context.settings.package_registry.as_ref()?;
        let request = &job.request;
        let name = format!("{}/{}:{}", request.namespace, request.package, request.image_tag.as_ref()?);
        Some(Self { job, registry, name })
    }

    /// Gives the build's deployment.
    pub async fn run(&self) -> Result<Archive, ClaimError> {
        // Only Git fixes a build's inputs so that another cluster's result can stand for it.
        if self.job.request.is_trusted
            && !self.job.request.is_repeat
            && let Some(image) = self.find().await
        {
            let log = format!("nothing was built: the package registry has this build, as {}\n", self.name);
            self.job.report(|progress| progress.log.tail = log);
            return Ok(self.published(image));
        }
        let output = self.job.build().await?;
        let scratch = tempfile::tempdir().map_err(|error| ClaimError::platform(error.to_string()))?;
        match self.push(&output, scratch.path()).await {
            Ok(image) => Ok(self.published(image)),
            Err(error) if self.registry.fallback_to_storage => {
                warn!(%error, "cannot push the build to the package registry");
                self.job.report(|progress| progress.publication = Some(Publication::Degraded(error.message)));
                // The pruner spares an upload only for a while, which the push may have used up. If this fails too,
                // the audit finds the loss.
                let built = scratch.path().join(BUILT);
                self.job.context.settings.storage.upload_file(&self.job.request.namespace, &built).await.ok();
                Ok(self.job.archive_of(output).await)
            }
            Err(error) => Err(ClaimError::code(format!("the build cannot be pushed to the package registry: {error}"))),
        }
    }

    /// Pulls the build, if the registry has it.
    async fn find(&self) -> Option<ImageStatus> {
        self.job.report(|progress| progress.message = "looking in the package registry".into());
        let scratch = tempfile::tempdir().ok()?;
        let mut failures = 0;
        loop {
            match self.transfer(Direction::Pull { digest: None, sub_path: String::new() }, scratch.path()).await {
                Ok(image) => return Some(image),
                Err(error) if error.fault == Fault::Unavailable && !self.registry.fallback_to_storage => {
                    self.wait(&error, failures).await;
                }
                // Many registries deny access to a repository that does not exist yet.
                Err(error) => {
                    debug!(%error, "the package registry does not give this build");
                    self.job.report(|progress| progress.message = "starting a pod".into());
                    return None;
                }
            }
            failures += 1;
        }
    }

    /// With no fallback, it waits for all but a fault of the output: even a wrong login is the platform's trouble.
    async fn push(&self, output: &BuildOutput, directory: &Path) -> Result<ImageStatus, TransferError> {
        self.job.report(|progress| progress.message = "pushing to the package registry".into());
        let mut failures = 0;
        loop {
            match self.try_push(output, directory).await {
                Err(error) if error.fault != Fault::Invalid && !self.registry.fallback_to_storage => {
                    self.wait(&error, failures).await;
                }
                result => return result,
            }
            failures += 1;
        }
    }

    async fn try_push(&self, output: &BuildOutput, directory: &Path) -> Result<ImageStatus, TransferError> {
        let zip = directory.join(BUILT);
        if !zip.exists() {
            let id = archive_id(&output.url).filter(|id| id.readable_by(&self.job.request.namespace));
            let id = id.ok_or_else(|| TransferError::invalid("the build's output is not in the store"))?;
            let mut download = self.job.context.settings.storage.download(&id).await.map_err(storage_error)?;
            let partial = zip.with_extension("partial");
            let mut file = tokio::fs::File::create(&partial).await?;
            while let Some(chunk) = download.chunk().await.map_err(storage_error)? {
                file.write_all(&chunk).await?;
            }
            file.flush().await?;
            tokio::fs::rename(&partial, &zip).await?;
        }
        self.transfer(Direction::Push { zip }, directory).await
    }

    async fn transfer(&self, direction: Direction, directory: &Path) -> Result<ImageStatus, TransferError> {
        let context = &self.job.context;
        let secret = &self.registry.push_secret;
        let mut docker_configs = Vec::new();
        if !secret.is_empty() {
            let own = context.client.default_namespace();
            let denied = |message: String| TransferError::new(Fault::Denied, message);
            match transfer::read_logins(context, own, secret).await {
                Ok(Some(logins)) => docker_configs.push(logins),
                Ok(None) => return Err(denied(format!("there is no Secret {secret} in namespace {own}"))),
                Err(error) if error.fault == Fault::Invalid => return Err(denied(error.message)),
                Err(error) => return Err(error),
            }
        }
        let request = Transfer {
            image: join(&self.registry.repository_prefix, &self.name),
            alias: None,
            docker_configs,
            insecure_hosts: context.settings.insecure_registries.clone(),
            directory: directory.to_owned(),
            direction,
        };
        transfer::run(context, &self.job.request.namespace, &request).await
    }

    async fn wait(&self, error: &TransferError, failures: u32) {
        self.job.hold_up(format!("waiting for the package registry: {error}"));
        sleep(retry_delay(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, failures)).await;
    }

    /// Reports that the registry has the build, and gives the deployment that names it there.
    fn published(&self, image: ImageStatus) -> Archive {
        let deployment = self.registry.deployment(&self.name, &image.digest);
        let reference = format!("{}@{}", deployment.image().unwrap_or_default().image, image.digest);
        let image = ImageStatus { key: deployment.image_key(), built: true, ..image };
        self.job.report(|progress| progress.publication = Some(Publication::Published { reference, image }));
        deployment
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_has_the_published_name_and_the_reconciler_uses_its_own() {
        let registry = PackageRegistry {
            repository_prefix: "inside.test/builds/".into(),
            published_prefix: "outside.test/builds".into(),
            pull_secret: "pull".into(),
            ..PackageRegistry::default()
        };
        let image = registry.deployment("shop/web:1", "sha256:1").image().unwrap();
        assert_eq!(image.image, "outside.test/builds/shop/web:1");
        assert_eq!(image.image_pull_secrets[0].name, "pull");
        assert_eq!(registry.reachable_name(&image.image).unwrap(), "inside.test/builds/shop/web:1");
        assert_eq!(registry.reachable_name("outside.test/builds-two/a"), None);
    }
}
