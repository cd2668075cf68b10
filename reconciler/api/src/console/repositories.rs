//! Reading Repositories, rolling them back, and steering their rollouts.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::track::Track;
use meitner_crds::{Release, Repository, RollbackRequest, RolloutRequest};

use crate::operation::{JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;
use crate::types::{Rollback, Steering};
use crate::{Access, Problem, Source, User, objects};

const LIST_REPOSITORIES: &str = "list repositories.meitner.dev";

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let op = Operation::new;
    routes
        .add(
            list_all::<S>,
            op(
                "listAllRepositories",
                "GET /repositories",
                LIST_REPOSITORIES,
                "The Repositories that the caller may list",
            )
            .returns(json::<Vec<Repository>>()),
        )
        .add(
            list::<S>,
            op(
                "listRepositories",
                "GET /namespaces/{namespace}/repositories",
                LIST_REPOSITORIES,
                "A namespace's Repositories",
            )
            .returns(json::<Vec<Repository>>()),
        )
        .add(
            get::<S>,
            op(
                "getRepository",
                "GET /namespaces/{namespace}/repositories/{name}",
                "get repositories.meitner.dev",
                "A Repository",
            )
            .returns(json::<Repository>()),
        )
        .add(
            roll_back::<S>,
            op(
                "rollBack",
                "POST /namespaces/{namespace}/repositories/{name}/rollback",
                "patch repositories.meitner.dev",
                "Go back to an earlier Release",
            )
            .accepts(json::<Rollback>())
            .returns(json::<RollbackRequest>()),
        )
        .add(
            steer::<S>,
            op(
                "steerRollout",
                "POST /namespaces/{namespace}/repositories/{name}/rollout",
                "patch repositories.meitner.dev",
                "Pause, advance or abort the rollout that is under way",
            )
            .accepts(json::<Steering>())
            .returns(json::<RolloutRequest>()),
        )
}

async fn list_all<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
) -> JsonResult<Vec<Arc<Repository>>> {
    let everywhere = Access { verb: "list", resource: "repositories.meitner.dev", namespace: "", name: None };
    let mut all = source.repositories();
    if source.permits(&user, everywhere).await? {
        return Ok(Json(all));
    }
    for namespace in BTreeSet::from_iter(all.iter().filter_map(|repository| repository.namespace())) {
        if !source.permits(&user, Access { namespace: &namespace, ..everywhere }).await? {
            all.retain(|repository| repository.metadata.namespace.as_ref() != Some(&namespace));
        }
    }
    Ok(Json(all))
}

async fn list<S: Source>(State(source): State<Arc<S>>, Path(namespace): Path<String>) -> Json<Vec<Arc<Repository>>> {
    Json(in_namespace(&*source, &namespace))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
) -> JsonResult<Arc<Repository>> {
    find(&*source, &namespace, &name).map(Json)
}

async fn roll_back<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Path((namespace, name)): NamespaceAndName,
    Json(Rollback { release, pin, reason }): Json<Rollback>,
) -> JsonResult<RollbackRequest> {
    let repository = find(&*source, &namespace, &name)?;
    let production = Track::Production(repository.clone()).id();
    let mut releases: Vec<Release> = objects::list(source.client(), &namespace).await?;
    releases.retain(|release| release.track() == production);
    let request = RollbackRequest {
        release: repository.rollback_target(&releases, release.as_deref()).map_err(Problem::invalid)?,
        pin,
        by: user.username.unwrap_or_default(),
        reason,
        at: Some(time(Timestamp::now())),
    };
    objects::patch(source.client(), &repository, request.as_patch()).await?;
    Ok(Json(request))
}

async fn steer<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Path((namespace, name)): NamespaceAndName,
    Json(Steering { action, reason }): Json<Steering>,
) -> JsonResult<RolloutRequest> {
    let repository = find(&*source, &namespace, &name)?;
    let request = repository.steer(action, user.username.unwrap_or_default(), reason).map_err(Problem::invalid)?;
    objects::patch(source.client(), &repository, request.as_patch()).await?;
    Ok(Json(request))
}

fn in_namespace(source: &impl Source, namespace: &str) -> Vec<Arc<Repository>> {
    let mut repositories = source.repositories();
    repositories.retain(|repository| repository.metadata.namespace.as_deref() == Some(namespace));
    repositories
}

fn find(source: &impl Source, namespace: &str, name: &str) -> Result<Arc<Repository>, Problem> {
    let found = in_namespace(source, namespace).into_iter().find(|repository| repository.name_any() == name);
    found.ok_or_else(|| Problem::missing("Repository", name))
}
