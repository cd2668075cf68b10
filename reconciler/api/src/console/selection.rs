//! What a call's `repository` and `preview` choose: production, or one preview.

use std::sync::Arc;

use kube::{Client, ResourceExt};
use meitner_crds::stored::load_bundle;
use meitner_crds::track::Track;
use meitner_crds::{Bundle, Repository};
use serde::Deserialize;

use crate::operation::Parameter;
use crate::{Problem, Source, objects};

pub(super) const REPOSITORY: Parameter = Parameter {
    name: "repository",
    kind: "string",
    description: "Only what comes from this Repository. Default: the whole namespace.",
};
pub(super) const PREVIEW: Parameter =
    Parameter { name: "preview", kind: "string", description: "The name of a Preview, in place of production." };

#[derive(Deserialize)]
pub(super) struct Selector {
    pub repository: Option<String>,
    pub preview: Option<String>,
}

impl Selector {
    /// Finds the preview that it names, if it names one. A Repository that is not in the namespace is an error.
    pub async fn preview_track(&self, source: &impl Source, namespace: &str) -> Result<Option<Track>, Problem> {
        let repositories = objects::choose_repositories(source.repositories(), namespace, self.repository.as_deref())?;
        match &self.preview {
            Some(name) => objects::preview_track(source.client(), &repositories, namespace, name).await.map(Some),
            None => Ok(None),
        }
    }
}

pub(super) fn repositories_in(source: &impl Source, namespace: &str) -> Vec<Arc<Repository>> {
    let mut repositories = source.repositories();
    repositories.retain(|repository| repository.metadata.namespace.as_deref() == Some(namespace));
    repositories
}

pub(super) fn find_repository(source: &impl Source, namespace: &str, name: &str) -> Result<Arc<Repository>, Problem> {
    let found = repositories_in(source, namespace).into_iter().find(|repository| repository.name_any() == name);
    found.ok_or_else(|| Problem::missing("Repository", name))
}

/// Reads the objects of a Release. A preview's are nowhere else, as they are never applied.
pub(super) async fn bundle_of(client: &Client, namespace: &str, release: &str) -> Result<Bundle, Problem> {
    let release = objects::release(client, namespace, release).await?;
    load_bundle(client, &release).await.map_err(Problem::unavailable)
}

/// Reads what a track serves, which is nothing until a Release has gone live.
pub(super) async fn live_bundle(client: &Client, track: &Track) -> Result<Bundle, Problem> {
    match track.live_release() {
        Some(release) => bundle_of(client, track.namespace(), release).await,
        None => Ok(Bundle::default()),
    }
}
