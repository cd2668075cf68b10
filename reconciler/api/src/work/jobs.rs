//! Reading jobs, retrying dead letters, and cancelling.

use axum::Json;
use axum::extract::{Path, Query};
use meitner_store_protocol::jobs::{CancelJobs, GetJob, ListJobs, RetryJobs, Status};
use serde::Deserialize;

use super::store::ScopedStore;
use super::{CHANGE, CURSOR, LIMIT, Paging, check_id_count, declare};
use crate::Source;
use crate::operation::{JsonResult, Parameter, json};
use crate::routes::Routes;
use crate::types::jobs::{Job, JobDetails, JobIds};
use crate::types::{Count, Page};

const READ: &str = "get functions.fission.io/jobs";
const FUNCTION: Parameter = Parameter { name: "function", kind: "string", description: "Only this function's." };
const STATUS: Parameter = Parameter {
    name: "status",
    kind: "string",
    description: "Only those that are `pending`, `running`, `succeeded` or `failed`.",
};

#[derive(Deserialize)]
struct Filter {
    function: Option<String>,
    status: Option<Status>,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    routes
        .add(
            list,
            declare("listJobs", "GET /namespaces/{namespace}/jobs", READ, "Jobs and dead letters, newest first")
                .query(&[FUNCTION, STATUS, LIMIT, CURSOR])
                .returns(json::<Page<Job>>()),
        )
        .add(
            get,
            declare("getJob", "GET /namespaces/{namespace}/jobs/{id}", READ, "A job, its request and its result")
                .returns(json::<JobDetails>()),
        )
        .add(
            retry,
            declare(
                "retryJobs",
                "POST /namespaces/{namespace}/jobs/retry",
                CHANGE,
                "Try dead letters again, on the live Release",
            )
            .accepts(json::<JobIds>())
            .returns(json::<Count>()),
        )
        .add(
            cancel,
            declare(
                "cancelJobs",
                "POST /namespaces/{namespace}/jobs/cancel",
                CHANGE,
                "End unfinished jobs, and delete dead letters",
            )
            .accepts(json::<JobIds>())
            .returns(json::<Count>()),
        )
}

async fn list(
    ScopedStore { store, scope, .. }: ScopedStore,
    Query(Filter { function, status }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> JsonResult<Page<Job>> {
    let list = ListJobs { scope: Some(scope), target: function, status, limit: paging.limit()?, cursor: paging.cursor };
    Ok(Json(store.call(list).await?.into()))
}

async fn get(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, id)): Path<(String, String)>,
) -> JsonResult<JobDetails> {
    Ok(Json(store.call(GetJob { scope: Some(scope), id }).await?.into()))
}

async fn retry(ScopedStore { store, scope, .. }: ScopedStore, Json(JobIds { ids }): Json<JobIds>) -> JsonResult<Count> {
    check_id_count(&ids)?;
    Ok(Json(Count { count: store.call(RetryJobs { scope: Some(scope), ids }).await? }))
}

async fn cancel(
    ScopedStore { store, scope, .. }: ScopedStore,
    Json(JobIds { ids }): Json<JobIds>,
) -> JsonResult<Count> {
    check_id_count(&ids)?;
    Ok(Json(Count { count: store.call(CancelJobs { scope: Some(scope), ids }).await? }))
}
