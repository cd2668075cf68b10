//! Reading Repositories, and what a person does to one: roll back, resume, promote, and steer a rollout.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::time;
use meitner_crds::track::Track;
use meitner_crds::{Release, Repository, RollbackRequest, RolloutRequest};

use super::selection::{find_repository, repositories_in};
use crate::actions::{promote_patch, resume_patch, waiting_commit};
use crate::operation::{JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;
use crate::types::console::{Promotion, Resumed};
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
        .add(
            resume::<S>,
            op(
                "resume",
                "POST /namespaces/{namespace}/repositories/{name}/resume",
                "patch repositories.meitner.dev",
                "End a rollback or a suspension, and follow Git again. The body is an empty object",
            )
            .accepts(json::<serde_json::Value>())
            .returns(json::<Resumed>()),
        )
        .add(
            promote::<S>,
            op(
                "promote",
                "POST /namespaces/{namespace}/repositories/{name}/promote",
                "patch repositories.meitner.dev",
                "Take the commit that waits in the Repository that this one follows",
            )
            .accepts(json::<Promotion>())
            .returns(json::<Promotion>()),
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
    Json(repositories_in(&*source, &namespace))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
) -> JsonResult<Arc<Repository>> {
    find_repository(&*source, &namespace, &name).map(Json)
}

async fn roll_back<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Path((namespace, name)): NamespaceAndName,
    Json(Rollback { release, pin, reason }): Json<Rollback>,
) -> JsonResult<RollbackRequest> {
    let repository = find_repository(&*source, &namespace, &name)?;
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
    let repository = find_repository(&*source, &namespace, &name)?;
    let request = repository.steer(action, user.username.unwrap_or_default(), reason).map_err(Problem::invalid)?;
    objects::patch(source.client(), &repository, request.as_patch()).await?;
    Ok(Json(request))
}

/// The body is not used. A page of another site cannot send one as JSON, which matters under `meitner dev`.
async fn resume<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
    Json(_): Json<serde_json::Value>,
) -> JsonResult<Resumed> {
    let repository = find_repository(&*source, &namespace, &name)?;
    let Some(patch) = resume_patch(&repository) else { return Ok(Json(Resumed { resumed: false })) };
    objects::patch(source.client(), &repository, patch).await?;
    Ok(Json(Resumed { resumed: true }))
}

async fn promote<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
    Json(expected): Json<Promotion>,
) -> JsonResult<Promotion> {
    let repository = find_repository(&*source, &namespace, &name)?;
    let commit = waiting_commit(&repository, expected.commit.as_deref()).map_err(Problem::invalid)?;
    objects::patch(source.client(), &repository, promote_patch(&commit)).await?;
    Ok(Json(Promotion { commit: Some(commit) }))
}
