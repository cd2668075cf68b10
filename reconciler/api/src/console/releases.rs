//! Reading Releases, their builds, and Previews.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use kube::ResourceExt;
use meitner_crds::{Preview, Release};

use crate::operation::{JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;
use crate::types::Build;
use crate::{Source, objects};

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let op = Operation::new;
    routes
        .add(
            list::<S>,
            op(
                "listReleases",
                "GET /namespaces/{namespace}/releases",
                "list releases.meitner.dev",
                "A namespace's Releases, newest first",
            )
            .returns(json::<Vec<Release>>()),
        )
        .add(
            get::<S>,
            op("getRelease", "GET /namespaces/{namespace}/releases/{name}", "get releases.meitner.dev", "A Release")
                .returns(json::<Release>()),
        )
        .add(
            builds::<S>,
            op(
                "listBuilds",
                "GET /namespaces/{namespace}/releases/{name}/builds",
                "get releases.meitner.dev",
                "A Release's new builds",
            )
            .returns(json::<Vec<Build>>()),
        )
        .add(
            previews::<S>,
            op(
                "listPreviews",
                "GET /namespaces/{namespace}/previews",
                "list previews.meitner.dev",
                "A namespace's Previews",
            )
            .returns(json::<Vec<Preview>>()),
        )
}

async fn list<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> JsonResult<Vec<Release>> {
    let mut releases: Vec<Release> = objects::list(source.client(), &namespace).await?;
    releases.sort_by_key(|release| Reverse((release.creation_timestamp(), release.spec.sequence)));
    Ok(Json(releases))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
) -> JsonResult<Release> {
    objects::release(source.client(), &namespace, &name).await.map(Json)
}

async fn builds<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
) -> JsonResult<Vec<Build>> {
    let release = objects::release(source.client(), &namespace, &name).await?;
    objects::builds(source.client(), &release).await.map(Json)
}

async fn previews<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> JsonResult<Vec<Preview>> {
    objects::list(source.client(), &namespace).await.map(Json)
}
