//! Calling a function by its name, in production or in a preview.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use k8s_openapi::ByteString;
use kube::Api;
use meitner_crds::Function;
use meitner_wire::ID_HEADERS;
use meitner_wire::rollout::release_path;

use super::selection::{PREVIEW, Selector, bundle_of};
use crate::operation::{JsonResult, NamespaceAndName, Operation, json};
use crate::routes::Routes;
use crate::types::{Invocation, Outcome};
use crate::{Problem, Source};

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let operation = Operation::new(
        "invokeFunction",
        "POST /namespaces/{namespace}/functions/{name}/invoke",
        "create functions.fission.io/invoke",
        "Call a Function, which needs no route",
    );
    routes.add(invoke::<S>, operation.query(&[PREVIEW]).accepts(json::<Invocation>()).returns(json::<Outcome>()))
}

async fn invoke<S: Source>(
    State(source): State<Arc<S>>,
    Path((namespace, name)): NamespaceAndName,
    Query(selector): Query<Selector>,
    Json(call): Json<Invocation>,
) -> JsonResult<Outcome> {
    let function = function_path(&*source, &namespace, &name, &selector).await?;
    let method = if call.method.is_empty() { Method::GET } else { call.method.parse().map_err(Problem::invalid)? };
    let headers = headers_of(&call)?;
    let (routers, origin) = source.routers();
    let url = format!("{origin}{function}/{}", call.path.trim_start_matches('/'));
    url.parse::<Uri>().map_err(|_| Problem::invalid(format!("{:?} is not a path", call.path)))?;
    let answer = routers.call(method, &url, headers, call.body.0.into()).await.map_err(Problem::unavailable)?;
    let (head, body) = answer.into_parts();
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(Json(Outcome { status: head.status.as_u16(), headers: headers.collect(), body: ByteString(body.into()) }))
}

/// A caller's headers. The call is signed as the platform's, so an id in them could stand for another namespace's work.
fn headers_of(call: &Invocation) -> Result<HeaderMap, Problem> {
    let headers = HeaderMap::try_from(&call.headers).map_err(Problem::invalid)?;
    match ID_HEADERS.into_iter().find(|name| headers.contains_key(*name)) {
        Some(name) => Err(Problem::invalid(format!("only Meitner's own components may send the header {name}"))),
        None => Ok(headers),
    }
}

/// The path at which the routers' internal port has a function, once that is known to exist.
async fn function_path<S: Source>(
    source: &S,
    namespace: &str,
    name: &str,
    selector: &Selector,
) -> Result<String, Problem> {
    let Some(track) = selector.preview_track(source, namespace).await? else {
        // The router would otherwise try the namespace as the name of a function in `default`.
        Api::<Function>::namespaced(source.client().clone(), namespace).get(name).await?;
        return Ok(format!("/fission-function/{namespace}/{name}"));
    };
    let Some(release) = track.live_release() else {
        return Err(Problem(StatusCode::CONFLICT, format!("{} has no live Release", track.id())));
    };
    if bundle_of(source.client(), namespace, release).await?.function(name).is_none() {
        return Err(Problem::missing("Function", name));
    }
    Ok(release_path(&track.repository().preview_namespace(), release, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_may_ask_for_a_job_but_may_not_choose_its_id_or_a_receipt() {
        let is_taken = |name: &str| {
            let headers = [(name.to_owned(), "1".to_owned())].into();
            headers_of(&Invocation { headers, ..Invocation::default() }).is_ok()
        };
        assert!(is_taken("X-Fission-Invoke-Mode"));
        assert!(!is_taken("X-Meitner-Work-Id") && !is_taken("X-Meitner-Receipt"));
    }
}
