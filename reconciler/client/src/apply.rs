//! Deploying a working directory. It goes the way of a commit, with storagesvc in place of a Git server.

use jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use meitner_crds::{Repository, RepositorySpec, names};
use serde_json::json;

use crate::progress::ready_message;
use crate::{Controller, Error, Progress, repositories};

/// A Repository that takes uploads. It is made with the first.
pub struct UploadTarget {
    /// The Repository as it is, or as it would be made.
    pub repository: Repository,
    exists: bool,
}

/// A working directory as one commit, and how its specs are to be read.
pub struct Upload {
    /// The commit's id.
    pub commit: String,
    /// A Git pack that holds the commit.
    pub pack: Vec<u8>,
    /// The specs directory.
    pub path: String,
    /// The overlay to apply.
    pub overlay: Option<String>,
}

/// An upload that the reconciler has been asked to deploy.
pub struct PendingApply {
    repository: String,
    commit: String,
    /// The value of the `sync` annotation, which the status repeats once the reconciler has seen it.
    sync: String,
}

impl UploadTarget {
    /// Looks the Repository up, and refuses one that follows Git.
    pub async fn find(client: &Client, name: &str) -> Result<Self, Error> {
        match Api::<Repository>::default_namespaced(client.clone()).get_opt(name).await? {
            Some(repository) if repository.spec.upload().is_some() => Ok(Self { repository, exists: true }),
            Some(_) => Err(Error::Invalid(format!(
                "Repository {name} follows Git; push to it, or choose another name with --repository"
            ))),
            None => {
                let mut repository = Repository::new(name, RepositorySpec::default());
                repository.metadata.namespace = Some(client.default_namespace().to_owned());
                Ok(Self { repository, exists: false })
            }
        }
    }

    /// Stores the upload, and points the Repository at it.
    pub async fn deploy(self, controller: &Controller, upload: Upload) -> Result<PendingApply, Error> {
        let Upload { commit, pack, path, overlay } = upload;
        let url = format!("{}{}", RepositorySpec::UPLOAD, controller.upload(pack).await?.sha256);
        // The same files again mean another try, and the end of a rollback.
        let sync = Timestamp::now().to_string();
        let change = json!({
            "metadata": {"annotations": {names::SYNC: sync, names::ROLLBACK: null}},
            "spec": {"url": url, "ref": {"commit": commit}, "path": path, "overlay": overlay},
        });
        let api = Api::<Repository>::default_namespaced(controller.client.clone());
        let name = self.repository.name_any();
        if self.exists {
            api.patch(&name, &PatchParams::default(), &Patch::Merge(change)).await?;
        } else {
            let mut whole = json!(self.repository);
            json_patch::merge(&mut whole, &change);
            api.create(&PostParams::default(), &serde_json::from_value(whole)?).await?;
        }
        Ok(PendingApply { repository: name, commit, sync })
    }
}

impl PendingApply {
    /// Reads how far the deploy has come.
    pub async fn progress(&self, client: &Client) -> Result<Progress, Error> {
        let (production, releases) = repositories::production(client, &self.repository).await?;
        let status = production.status();
        if status.last_handled_sync != self.sync {
            return Ok(Progress::Waiting(format!("{}: {}", self.repository, ready_message(&status.conditions))));
        }
        Ok(Progress::of_commit(&production, &releases, &self.commit))
    }
}
