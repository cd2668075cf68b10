//! Reading, starting and steering workflows' runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use axum::Json;
use axum::extract::{Path, Query};
use meitner_crds::bundle::find;
use meitner_crds::validate::Validate;
use meitner_crds::{Workflow, owner};
use meitner_store_protocol::runs::{
    CancelRun, Definition, GetRun, ListRuns, MoveRun, RetryRun, RunHistory, RunPhase, RunSummary, SignalRun, StartRun,
    WaitForRun,
};
use meitner_store_protocol::{Scope, new_id};
use serde::Deserialize;

use super::store::{Live, ScopedStore, scope_of};
use super::{CHANGE, CURSOR, LIMIT, Paging, check_id_count, declare};
use crate::operation::{JsonResult, Parameter, json};
use crate::routes::Routes;
use crate::types::Page;
use crate::types::runs::{MovedRuns, NewRun, RefusedRun, Run, RunDetails, RunEvent, RunsToMove, Signal};
use crate::{Problem, Source, objects};

const READ: &str = "get workflows.fission.io/runs";
/// How many runs one request looks at to move them. Each takes a commit, and the request must end within a proxy's patience.
const MOVES_PER_REQUEST: u32 = 200;

const WORKFLOW: Parameter = Parameter { name: "workflow", kind: "string", description: "Only this Workflow's." };
const PHASE: Parameter = Parameter {
    name: "phase",
    kind: "string",
    description: "Only those that are `Running`, `Succeeded`, `Failed`, `Cancelled` or `TimedOut`.",
};
const AFTER: Parameter =
    Parameter { name: "after", kind: "integer", description: "The `seq` of the event before the first to return." };
const DATA: Parameter = Parameter { name: "data", kind: "boolean", description: "Include inputs and outputs." };
const WAIT: Parameter =
    Parameter { name: "wait", kind: "boolean", description: "Wait up to 4 seconds for the run to end." };

type NamespaceAndId = Path<(String, String)>;

#[derive(Deserialize)]
struct Filter {
    workflow: Option<String>,
    phase: Option<RunPhase>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct HistoryOptions {
    after: u64,
    data: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GetOptions {
    wait: bool,
}

pub(super) fn add<S: Source>(routes: Routes<S>) -> Routes<S> {
    let details = json::<RunDetails>();
    routes
        .add(
            list,
            declare("listRuns", "GET /namespaces/{namespace}/runs", READ, "Workflows' runs, newest first")
                .query(&[WORKFLOW, PHASE, LIMIT, CURSOR])
                .returns(json::<Page<Run>>()),
        )
        .add(
            start,
            declare("startRun", "POST /namespaces/{namespace}/runs", CHANGE, "Start a run on the live Release")
                .accepts(json::<NewRun>())
                .returns(details),
        )
        .add(
            get,
            declare("getRun", "GET /namespaces/{namespace}/runs/{id}", READ, "A run").query(&[WAIT]).returns(details),
        )
        .add(
            history,
            declare(
                "getRunHistory",
                "GET /namespaces/{namespace}/runs/{id}/history",
                READ,
                "A run's events, oldest first. Only an empty list is the end",
            )
            .query(&[AFTER, LIMIT, DATA])
            .returns(json::<Vec<RunEvent>>()),
        )
        .add(
            signal,
            declare(
                "signalRun",
                "POST /namespaces/{namespace}/runs/{id}/events",
                CHANGE,
                "Give a run an outside event",
            )
            .accepts(json::<Signal>())
            .returns(details),
        )
        .add(
            cancel,
            declare("cancelRun", "POST /namespaces/{namespace}/runs/{id}/cancel", CHANGE, "End a run").returns(details),
        )
        .add(
            retry,
            declare(
                "retryRun",
                "POST /namespaces/{namespace}/runs/{id}/retry",
                CHANGE,
                "Continue a failed run from the state that failed, on the live Release",
            )
            .returns(details),
        )
        .add(
            move_all,
            declare(
                "moveRuns",
                "POST /namespaces/{namespace}/runs/move",
                CHANGE,
                "Move unfinished runs to the live Release, where their states still exist",
            )
            .accepts(json::<RunsToMove>())
            .returns(json::<MovedRuns>()),
        )
}

async fn list(
    ScopedStore { store, scope, .. }: ScopedStore,
    Query(Filter { workflow, phase }): Query<Filter>,
    Query(paging): Query<Paging>,
) -> JsonResult<Page<Run>> {
    let limit = paging.limit()?;
    let list = ListRuns { scope: Some(scope), workflow, phase, ids: Vec::new(), limit, cursor: paging.cursor };
    Ok(Json(store.call(list).await?.into()))
}

async fn get(
    scoped: ScopedStore,
    Path((_, id)): NamespaceAndId,
    Query(options): Query<GetOptions>,
) -> JsonResult<RunDetails> {
    if options.wait {
        let wait = WaitForRun(GetRun { scope: Some(scoped.scope.clone()), id: id.clone() });
        // A store that refuses to wait may still read the run, or else says why not.
        if let Ok(Some(ended)) = scoped.store.call(wait).await {
            return Ok(Json(ended.into()));
        }
    }
    details(&scoped, id).await
}

async fn history(
    ScopedStore { store, scope, .. }: ScopedStore,
    Path((_, id)): NamespaceAndId,
    Query(HistoryOptions { after, data }): Query<HistoryOptions>,
    Query(paging): Query<Paging>,
) -> JsonResult<Vec<RunEvent>> {
    let history = RunHistory { scope: Some(scope), id, after, limit: paging.limit()?, with_data: data };
    Ok(Json(store.call(history).await?.into_iter().map(RunEvent::from).collect()))
}

async fn start(scoped: ScopedStore, Json(new): Json<NewRun>) -> JsonResult<RunDetails> {
    let scope = scope_of_workflow(&scoped, &new.workflow).await?;
    let live = scoped.live(&scope).await?;
    let start = StartRun {
        id: new_id(),
        scope,
        definition: definition(&live, &new.workflow)?,
        release: live.release,
        input: new.input,
        dedup_key: new.dedup_key,
        object: None,
        trace: None,
        depth: 0,
    };
    let id = scoped.store.call(start).await?;
    details(&scoped, id).await
}

async fn signal(
    scoped: ScopedStore,
    Path((_, id)): NamespaceAndId,
    Json(Signal { name, data }): Json<Signal>,
) -> JsonResult<RunDetails> {
    scoped.store.call(SignalRun { id: new_id(), scope: scoped.scope.clone(), run: id.clone(), name, data }).await?;
    details(&scoped, id).await
}

async fn cancel(scoped: ScopedStore, Path((_, id)): NamespaceAndId) -> JsonResult<RunDetails> {
    scoped.store.call(CancelRun { scope: Some(scoped.scope.clone()), id: id.clone(), delete: false }).await?;
    details(&scoped, id).await
}

async fn retry(scoped: ScopedStore, Path((_, id)): NamespaceAndId) -> JsonResult<RunDetails> {
    let run = scoped.store.call(GetRun { scope: Some(scoped.scope.clone()), id: id.clone() }).await?.summary;
    let live = scoped.live(&run.scope).await?;
    let definition = definition(&live, &run.workflow)?;
    scoped.store.call(RetryRun { scope: run.scope, id: run.id, release: live.release, definition }).await?;
    details(&scoped, id).await
}

async fn move_all(scoped: ScopedStore, Json(which): Json<RunsToMove>) -> JsonResult<MovedRuns> {
    let RunsToMove { ids, workflow, release, cursor } = which;
    check_id_count(&ids)?;
    let mut result = MovedRuns::default();
    // One page holds all runs that are named, so that those which it lacks can be told.
    let limit = MOVES_PER_REQUEST.max(ids.len() as u32);
    let scope = Some(scoped.scope.clone());
    let list = ListRuns { scope, workflow, phase: Some(RunPhase::Running), ids: ids.clone(), limit, cursor };
    let page = scoped.store.call(list).await?;
    for id in ids {
        if !page.items.iter().any(|run| run.id == id) {
            result.refused.push(RefusedRun { id, reason: "there is no such unfinished run".into() });
        }
    }
    let mut live_by_scope = BTreeMap::new();
    for run in page.items {
        if release.is_some() && run.release != release {
            continue;
        }
        match move_one(&scoped, &mut live_by_scope, &run).await {
            Ok(true) => result.moved.push(run.id),
            Ok(false) => {}
            Err(problem) if problem.0.is_server_error() => return Err(problem),
            Err(Problem(_, reason)) => result.refused.push(RefusedRun { id: run.id, reason }),
        }
    }
    result.cursor = page.cursor;
    Ok(Json(result))
}

/// Returns false for a run that is on the live Release already.
async fn move_one(
    scoped: &ScopedStore,
    live_by_scope: &mut BTreeMap<Scope, Live>,
    run: &RunSummary,
) -> Result<bool, Problem> {
    let live = match live_by_scope.entry(run.scope.clone()) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => unknown.insert(scoped.live(&run.scope).await?),
    };
    if run.release.is_some() && run.release == live.release {
        return Ok(false);
    }
    let (release, definition) = (live.release.clone(), definition(live, &run.workflow)?);
    scoped.store.call(MoveRun { scope: run.scope.clone(), id: run.id.clone(), release, definition }).await?;
    Ok(true)
}

async fn details(scoped: &ScopedStore, id: String) -> JsonResult<RunDetails> {
    Ok(Json(scoped.store.call(GetRun { scope: Some(scoped.scope.clone()), id }).await?.into()))
}

/// Whose a new run is. With no track chosen, a Workflow from Git runs on its Repository's live Release.
async fn scope_of_workflow(scoped: &ScopedStore, name: &str) -> Result<Scope, Problem> {
    if !scoped.scope.track.is_empty() {
        return Ok(scoped.scope.clone());
    }
    let workflows: Vec<Workflow> = objects::list(&scoped.client, &scoped.scope.namespace).await?;
    let workflow = workflows.iter().find(|workflow| workflow.metadata.name.as_deref() == Some(name));
    let metadata = &workflow.ok_or_else(|| Problem::missing("Workflow", name))?.metadata;
    match scoped.tracks.iter().find(|track| owner::repository_uid(metadata) == Some(track.uid())) {
        Some(track) if !owner::is_detached(metadata) => Ok(scope_of(track)),
        _ => Ok(scoped.scope.clone()),
    }
}

/// A Workflow as the live Release has it.
fn definition(live: &Live, name: &str) -> Result<Definition, Problem> {
    let workflow = find(&live.bundle.workflows, name).ok_or_else(|| match &live.release {
        Some(release) => Problem::missing("Workflow", &format!("{name} in the live Release, {release}")),
        None => Problem::missing("Workflow", name),
    })?;
    // `kubectl` can make one with a broken graph.
    workflow.validate().map_err(|why| Problem::invalid(format!("Workflow {name} is not valid: {why}")))?;
    let max_running = |function: &str| live.bundle.function(function).map(|it| it.spec.max_running_jobs());
    Ok(meitner_workflows::definition(workflow, max_running))
}
