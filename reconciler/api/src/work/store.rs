//! Which part of the durable store a request may reach, and what is live there.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::StatusCode;
use axum::http::request::Parts;
use kube::Client;
use meitner_crds::stored::load_bundle;
use meitner_crds::track::Track;
use meitner_crds::{Bundle, Repository};
use meitner_store_protocol::{Scope, StoreClient};
use serde::Deserialize;

use crate::{Problem, Source, objects};

const NO_STORE: &str = "this installation has no durable store; set the chart's statestore.enabled, and give storagesvc \
                        a volume or statestore.external a PostgreSQL";

#[derive(Deserialize)]
struct Selector {
    repository: Option<String>,
    preview: Option<String>,
}

/// The store, and the scope that a request's namespace and query name.
///
/// The caller's right was checked in that namespace. A scope is only ever made of objects in it, never of a caller's text.
pub(super) struct ScopedStore {
    pub store: StoreClient,
    pub scope: Scope,
    pub client: Client,
    /// The tracks that the scope reaches.
    pub tracks: Vec<Track>,
}

/// What new work in a scope runs on.
pub(super) struct Live {
    /// Plain objects have none.
    pub release: Option<String>,
    pub bundle: Bundle,
}

impl<S: Source> FromRequestParts<Arc<S>> for ScopedStore {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, source: &Arc<S>) -> Result<Self, Problem> {
        let store = source.store().cloned().ok_or_else(|| Problem(StatusCode::NOT_IMPLEMENTED, NO_STORE.into()))?;
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, source).await;
        let Path(variables) = path.map_err(Problem::invalid)?;
        let namespace = variables.get("namespace").ok_or_else(|| Problem::invalid("the path has no namespace"))?;
        let Query(selector) = Query::<Selector>::try_from_uri(&parts.uri).map_err(Problem::invalid)?;
        Self::select(store, source.client().clone(), source.repositories(), namespace, selector).await
    }
}

impl ScopedStore {
    async fn select(
        store: StoreClient,
        client: Client,
        repositories: Vec<Arc<Repository>>,
        namespace: &str,
        selector: Selector,
    ) -> Result<Self, Problem> {
        let repositories = objects::choose_repositories(repositories, namespace, selector.repository.as_deref())?;
        let tracks = match &selector.preview {
            Some(name) => vec![objects::preview_track(&client, &repositories, namespace, name).await?],
            None => repositories.into_iter().map(Track::Production).collect(),
        };
        let is_one_track = selector.repository.is_some() || selector.preview.is_some();
        let scope = match tracks.first() {
            Some(track) if is_one_track => scope_of(track),
            _ => Scope::new(namespace, None),
        };
        Ok(Self { store, scope, client, tracks })
    }

    /// Reads the live Release of a scope that this one reaches, or for plain objects, the namespace's Functions and Workflows.
    pub async fn live(&self, scope: &Scope) -> Result<Live, Problem> {
        if scope.track.is_empty() {
            let mut bundle = Bundle {
                functions: objects::list(&self.client, &scope.namespace).await?,
                workflows: objects::list(&self.client, &scope.namespace).await?,
                ..Bundle::default()
            };
            bundle.sort();
            return Ok(Live { release: None, bundle });
        }
        let track = self.tracks.iter().find(|track| scope_of(track) == *scope);
        let track = track.ok_or_else(|| Problem::missing("Repository", &scope.track))?;
        let Some(name) = track.live_release() else {
            return Err(Problem(StatusCode::CONFLICT, format!("{} has no live Release", scope.track)));
        };
        let release = objects::release(&self.client, track.namespace(), name).await?;
        let bundle = load_bundle(&self.client, &release).await.map_err(Problem::unavailable)?;
        Ok(Live { release: Some(name.to_owned()), bundle })
    }
}

pub(super) fn scope_of(track: &Track) -> Scope {
    let namespace = track.sandbox().map_or_else(|| track.namespace().to_owned(), |sandbox| sandbox.namespace);
    Scope { namespace, track: track.id().to_string() }
}

#[cfg(test)]
mod tests {
    use meitner_crds::{Preview, PreviewSpec};

    use super::*;

    fn repository(namespace: &str, name: &str) -> Arc<Repository> {
        let mut repository = Repository::new(name, Default::default());
        repository.metadata.namespace = Some(namespace.into());
        repository.into()
    }

    #[test]
    fn only_a_repository_of_the_paths_namespace_can_be_chosen() {
        let all = vec![repository("team", "shop"), repository("team", "blog"), repository("other", "bank")];
        let count = |name| {
            objects::choose_repositories(all.clone(), "team", name)
                .map(|found| found.len())
                .map_err(|problem| problem.0)
        };
        assert_eq!([count(None), count(Some("shop"))], [Ok(2), Ok(1)]);
        for name in ["bank", "shop.pr-7", ""] {
            assert_eq!(count(Some(name)), Err(StatusCode::NOT_FOUND), "{name}");
        }
    }

    #[test]
    fn a_previews_scope_is_in_the_namespace_that_it_runs_in() {
        let shop = repository("team", "shop");
        let preview = Preview::new("shop-pr-7", PreviewSpec { repository: "shop".into(), ..Default::default() });
        assert_eq!(scope_of(&Track::Production(shop.clone())), Scope::new("team", Some("shop")));
        assert_eq!(scope_of(&Track::Preview(shop, preview.into())), Scope::new("team-shop-preview", Some("shop.pr-7")));
    }
}
