//! A Workflow's definition, from which the console draws a run.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use kube::ResourceExt;
use meitner_crds::Workflow;
use serde::Deserialize;

use super::selection::{PREVIEW, Selector, bundle_of, live_bundle};
use crate::operation::{JsonResult, NamespaceAndName, Operation, Parameter, json};
use crate::routes::Routes;
use crate::{Problem, Source, objects};

const RELEASE: Parameter = Parameter {
    name: "release",
    kind: "string",
    description: "As this Release has it, such as that of a run. Default: as it is now.",
};

#[derive(Deserialize)]
struct Options {
    release: Option<String>,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let call = "GET /namespaces/{namespace}/workflows/{name}";
    let operation = Operation::new("getWorkflow", call, "get workflows.fission.io", "A Workflow");
    routes.add(get::<S>, operation.query(&[RELEASE, PREVIEW]).returns(json::<Workflow>()))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
    Query(selector): Query<Selector>,
    Query(options): Query<Options>,
) -> JsonResult<Workflow> {
    let client = source.client();
    let workflows: Vec<Workflow> = if let Some(release) = &options.release {
        bundle_of(client, &namespace, release).await?.workflows
    } else if let Some(track) = selector.preview_track(&*source, &namespace).await? {
        live_bundle(client, &track).await?.workflows
    } else {
        objects::list(client, &namespace).await?
    };
    let found = workflows.into_iter().find(|workflow| workflow.name_any() == name);
    found.map(Json).ok_or_else(|| Problem::missing("Workflow", &name))
}
