//! Letting a Repository take the commit that waits in the one that it follows.

use kube::{Client, ResourceExt};
use meitner_api::actions::{promote_patch, waiting_commit};
use meitner_crds::Repository;

use crate::{Error, repositories};

/// Approves the commit that waits, and returns its id. With `expected`, the id must begin so.
pub async fn request(client: &Client, repository: &Repository, expected: Option<&str>) -> Result<String, Error> {
    let commit = waiting_commit(repository, expected).map_err(Error::Invalid)?;
    repositories::patch(client, &repository.name_any(), promote_patch(&commit)).await?;
    Ok(commit)
}
