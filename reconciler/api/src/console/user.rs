//! Who the caller is, and what they may do. The console offers only the actions that would be allowed.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::{Extension, Json};
use meitner_crds::validate::is_dns_label;
use serde::Deserialize;

use crate::operation::{JsonResult, Operation, Parameter, json};
use crate::routes::Routes;
use crate::types::console::{Identity, Rights};
use crate::{Access, Problem, Source, User};

const NAMESPACE: Parameter =
    Parameter { name: "namespace", kind: "string", description: "Also say what the caller may do there." };

#[derive(Deserialize)]
struct Options {
    namespace: Option<String>,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    // Every user has this right.
    let right = "create selfsubjectreviews.authentication.k8s.io";
    let operation = Operation::new("getUser", "GET /user", right, "Who the caller is, and what they may do");
    routes.add(get::<S>, operation.query(&[NAMESPACE]).returns(json::<Identity>()))
}

async fn get<S: Source>(
    State(source): State<Arc<S>>,
    Extension(user): Extension<User>,
    Query(options): Query<Options>,
) -> JsonResult<Identity> {
    let rights = match &options.namespace {
        Some(namespace) => Some(rights(&*source, &user, namespace).await?),
        None => None,
    };
    Ok(Json(Identity { username: user.username.unwrap_or_default(), dev: S::IS_DEV, rights }))
}

async fn rights<S: Source>(source: &S, user: &User, namespace: &str) -> Result<Rights, Problem> {
    if !is_dns_label(namespace) {
        return Err(Problem::invalid("a namespace takes lower-case letters, digits and dashes"));
    }
    let may = |verb: &'static str, resource: &'static str| {
        source.permits(user, Access { verb, resource, namespace, name: None })
    };
    let (view, deploy, invoke, read_logs, read_jobs, read_state, read_runs, change_work) = tokio::try_join!(
        may("list", "repositories.meitner.dev"),
        may("patch", "repositories.meitner.dev"),
        may("create", "functions.fission.io/invoke"),
        may("get", "pods/log"),
        may("get", "functions.fission.io/jobs"),
        may("get", "functions.fission.io/state"),
        may("get", "workflows.fission.io/runs"),
        may("update", "functions.fission.io"),
    )?;
    Ok(Rights { view, deploy, invoke, read_logs, read_jobs, read_state, read_runs, change_work })
}
