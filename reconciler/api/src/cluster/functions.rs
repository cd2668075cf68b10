//! Reading and writing Functions.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use kube::ResourceExt;
use kube::api::{ObjectMeta, PostParams};
use meitner_crds::validate::Validate;
use meitner_crds::{Function, owner};

use super::state::Cluster;
use crate::Problem;
use crate::operation::{JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;

/// How often an update that names no `resourceVersion` is tried, as a write to the status can make it conflict.
const UPDATE_TRIES: usize = 5;

pub(super) fn add(routes: Routes<Cluster>) -> Routes<Cluster> {
    let op = Operation::new;
    let function = json::<Function>();
    routes
        .add(
            list,
            op(
                "listFunctions",
                "GET /namespaces/{namespace}/functions",
                "list functions.fission.io",
                "A namespace's Functions",
            )
            .returns(json::<Vec<Function>>()),
        )
        .add(
            create,
            op(
                "createFunction",
                "POST /namespaces/{namespace}/functions",
                "create functions.fission.io",
                "Create a Function",
            )
            .accepts(function)
            .returns(function),
        )
        .add(
            get,
            op("getFunction", "GET /namespaces/{namespace}/functions/{name}", "get functions.fission.io", "A Function")
                .returns(function),
        )
        .add(
            update,
            op(
                "updateFunction",
                "PUT /namespaces/{namespace}/functions/{name}",
                "update functions.fission.io",
                "Replace a Function's spec",
            )
            .accepts(function)
            .returns(function),
        )
        .add(
            delete,
            op(
                "deleteFunction",
                "DELETE /namespaces/{namespace}/functions/{name}",
                "delete functions.fission.io",
                "Delete a Function",
            ),
        )
}

async fn list(State(cluster): State<Arc<Cluster>>, Path(namespace): Path<String>) -> JsonResult<Vec<Function>> {
    crate::objects::list(&cluster.client, &namespace).await.map(Json)
}

async fn get(State(cluster): State<Arc<Cluster>>, Path((namespace, name)): NamespaceAndName) -> JsonResult<Function> {
    Ok(Json(cluster.api(&namespace).get(&name).await?))
}

async fn create(
    State(cluster): State<Arc<Cluster>>,
    Path(namespace): Path<String>,
    Json(given): Json<Function>,
) -> JsonResult<Function> {
    let ObjectMeta { name, labels, annotations, .. } = given.metadata;
    let metadata =
        ObjectMeta { name, namespace: Some(namespace.clone()), labels, annotations, ..ObjectMeta::default() };
    let function = Function { metadata, spec: given.spec, status: None };
    function.validate().map_err(Problem::invalid)?;
    Ok(Json(cluster.api(&namespace).create(&PostParams::default(), &function).await?))
}

/// Replaces the spec. A body with a `resourceVersion` does so only if that is still the Function's.
async fn update(
    State(cluster): State<Arc<Cluster>>,
    Path((namespace, name)): NamespaceAndName,
    Json(given): Json<Function>,
) -> JsonResult<Function> {
    if given.metadata.name.as_ref().is_some_and(|other| *other != name) {
        return Err(Problem::invalid(format!("the path names {name}, and the body {}", given.name_any())));
    }
    let mut tries = if given.metadata.resource_version.is_some() { 1 } else { UPDATE_TRIES };
    loop {
        let mut function = Function { spec: given.spec.clone(), ..editable(&cluster, &namespace, &name).await? };
        function.metadata.resource_version = given.resource_version().or(function.metadata.resource_version);
        function.validate().map_err(Problem::invalid)?;
        tries -= 1;
        match cluster.api(&namespace).replace(&name, &PostParams::default(), &function).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && tries > 0 => {}
            written => return Ok(Json(written?)),
        }
    }
}

async fn delete(State(cluster): State<Arc<Cluster>>, Path((namespace, name)): NamespaceAndName) -> Result<(), Problem> {
    let uid = editable(&cluster, &namespace, &name).await?.uid();
    Ok(meitner_cluster::delete(&cluster.api::<Function>(&namespace), &name, uid.as_deref(), None).await?)
}

/// Reads a Function for an edit. One that Git owns is refused, as the edit would only be undone.
async fn editable(cluster: &Cluster, namespace: &str, name: &str) -> Result<Function, Problem> {
    let function = cluster.api::<Function>(namespace).get(name).await?;
    if !owner::is_detached(&function.metadata)
        && let Some(uid) = owner::repository_uid(&function.metadata)
        && let Some(owner) =
            cluster.repositories.in_namespace(namespace).iter().find(|it| it.metadata.uid.as_deref() == Some(uid))
    {
        let message = format!("Function {name} comes from Repository {}; push a commit to change it", owner.name_any());
        return Err(Problem(StatusCode::CONFLICT, message));
    }
    Ok(function)
}
