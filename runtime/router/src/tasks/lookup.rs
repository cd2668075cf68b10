//! Answers a GET of the `Location` that a job or a run was accepted with, at once or when that has ended.

use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL};
use http::{HeaderValue, Method, Response, StatusCode};
use meitner_store_protocol::jobs::{self, GetJob, JobDetail, Origin, WaitForJob};
use meitner_store_protocol::runs::{GetRun, RunDetail, WaitForRun};
use meitner_store_protocol::{Code, Refusal, Scope};
use serde_json::{Value, json};

use super::INVOCATION_PREFIX;
use super::directory::scope_of_grant;
use super::request::is_id;
use super::runs::is_json;
use super::waits::Waiter;
use crate::body::Body;
use crate::context::RequestContext;
use crate::error::{Error, json_response};
use crate::handler::Answer;
use crate::router::Router;

/// The job or the run that a request asks about.
pub(crate) enum Lookup {
    Job(String),
    Run(String),
}

/// Who asks.
enum Viewer {
    /// Anyone who has the id.
    Client,
    /// The same from a preview's pod, which must not read production's data.
    PreviewPod,
    Function(Scope),
    Component,
}

/// A job or a run as one viewer is shown it.
struct Shown {
    json: Value,
    namespace: String,
    has_ended: bool,
}

impl Lookup {
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        let (kind, id) = path.strip_prefix("/.meitner/")?.split_once('/')?;
        // The run of a WorkflowRun has that object's UID for its id.
        let is_well_formed = id.len() <= 36 && id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        if !is_well_formed || !matches!(*method, Method::GET | Method::HEAD) {
            return None;
        }
        match kind {
            "jobs" => Some(Self::Job(id.to_owned())),
            "runs" => Some(Self::Run(id.to_owned())),
            _ => None,
        }
    }

    /// Whether its id is one that a 202 could have given out. A UID is no secret, and so gives no right.
    pub fn is_public(&self) -> bool {
        let (Self::Job(id) | Self::Run(id)) = self;
        is_id(id)
    }
}

impl Viewer {
    fn of(request: &RequestContext<'_>) -> Self {
        match &request.grant {
            Some(grant) => Self::Function(scope_of_grant(grant)),
            None if request.caller().is_platform => Self::Component,
            None if request.preview_pod.is_some() => Self::PreviewPod,
            None => Self::Client,
        }
    }

    fn show_job(&self, job: JobDetail) -> Option<Shown> {
        if job.summary.origin != Origin::Call || !self.may_see(&job.summary.scope) {
            return None;
        }
        let json = job_json(&job, self.is_inside());
        Some(Shown { json, has_ended: job.summary.finished_at.is_some(), namespace: job.summary.scope.namespace })
    }

    fn show_run(&self, run: RunDetail) -> Option<Shown> {
        if !self.may_see(&run.summary.scope) {
            return None;
        }
        let json = run_json(&run, self.is_inside());
        Some(Shown { json, has_ended: run.summary.finished_at.is_some(), namespace: run.summary.scope.namespace })
    }

    fn may_see(&self, owner: &Scope) -> bool {
        match self {
            Self::Client | Self::Component => true,
            Self::PreviewPod => owner.is_preview(),
            Self::Function(scope) => scope.shares_with(owner),
        }
    }

    /// Whether it is shown the platform's own words, which can name pods, addresses and private functions.
    fn is_inside(&self) -> bool {
        matches!(self, Self::Function(_) | Self::Component)
    }
}

impl Router {
    /// Answers a lookup on the public port.
    pub(crate) async fn look_up_for_client(&self, request: &RequestContext<'_>, lookup: Lookup) -> Answer {
        let mut response = self.look_up(request, lookup).await?;
        // The id is all that it takes, so a page gains nothing by the browser that it runs in.
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        Ok(response)
    }

    /// Answers a lookup. Only what the viewer has been found to see is waited for, so a delay gives nothing away.
    pub(super) async fn look_up(&self, request: &RequestContext<'_>, lookup: Lookup) -> Answer {
        let viewer = Viewer::of(request);
        let room = if viewer.is_inside() {
            None
        } else {
            Some(self.tasks.public_lookups.try_acquire().map_err(|_| Error::QueueFull)?)
        };
        let mut shown = self.show_now(&lookup, &viewer).await?;
        drop(room);
        if !shown.has_ended
            && let Some(waiter) = self.tasks.waits.admit(&request.head.headers, &shown.namespace, viewer.is_inside())
        {
            shown = match self.show_at_end(&lookup, &viewer, &waiter).await {
                Some(ended) => ended,
                None => self.show_now(&lookup, &viewer).await?,
            };
        }
        Ok(shown.into_response())
    }

    /// The lookup's answer for a run that a request has started, if the request would wait and the run ends in time.
    pub(super) async fn wait_for_run(
        &self,
        request: &RequestContext<'_>,
        namespace: &str,
        id: &str,
    ) -> Option<Response<Body>> {
        let viewer = Viewer::of(request);
        // A trigger passes on its messages' headers, and must not be held up by one.
        if matches!(viewer, Viewer::Component) {
            return None;
        }
        let waiter = self.tasks.waits.admit(&request.head.headers, namespace, viewer.is_inside())?;
        let lookup = Lookup::Run(id.to_owned());
        self.show_at_end(&lookup, &viewer, &waiter).await.map(Shown::into_response)
    }

    async fn show_now(&self, lookup: &Lookup, viewer: &Viewer) -> Result<Shown, Error> {
        let store = self.tasks.store()?;
        match lookup {
            Lookup::Job(id) => {
                let job = unless_absent(store.call(GetJob { scope: None, id: id.clone() }).await)?;
                job.and_then(|job| viewer.show_job(job)).ok_or_else(|| not_found("job"))
            }
            Lookup::Run(id) => {
                let run = unless_absent(store.call(GetRun { scope: None, id: id.clone() }).await)?;
                run.and_then(|run| viewer.show_run(run)).ok_or_else(|| not_found("run"))
            }
        }
    }

    async fn show_at_end(&self, lookup: &Lookup, viewer: &Viewer, waiter: &Waiter) -> Option<Shown> {
        let store = self.tasks.store.as_deref()?;
        match lookup {
            Lookup::Job(id) => {
                viewer.show_job(waiter.until_end(store, WaitForJob(GetJob { scope: None, id: id.clone() })).await?)
            }
            Lookup::Run(id) => {
                viewer.show_run(waiter.until_end(store, WaitForRun(GetRun { scope: None, id: id.clone() })).await?)
            }
        }
    }
}

impl Shown {
    fn into_response(self) -> Response<Body> {
        let mut response = json_response(StatusCode::OK, &self.json);
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

/// Tells what is not there from what could not be read.
pub(super) fn unless_absent<T>(result: Result<T, Refusal>) -> Result<Option<T>, Error> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(refusal) if refusal.code == Code::NotFound => Ok(None),
        Err(refusal) => Err(Error::Store(refusal)),
    }
}

fn not_found(kind: &str) -> Error {
    Error::Store(Refusal::new(Code::NotFound, format!("there is no such {kind}, or it ended too long ago")))
}

fn job_json(job: &JobDetail, is_inside: bool) -> Value {
    let summary = &job.summary;
    without_nulls(json!({
        "invocationId": format!("{INVOCATION_PREFIX}{}", summary.id),
        "status": summary.status,
        "attempts": summary.attempts,
        "reason": summary.reason,
        "error": summary.last_error.as_ref().filter(|_| is_inside),
        "enqueuedAt": summary.enqueued_at,
        "dueAt": summary.due_at,
        "finishedAt": summary.finished_at,
        "result": job.answer.as_ref().map(result_json),
    }))
}

fn result_json(answer: &jobs::Answer) -> Value {
    let payload = &answer.payload;
    let mut result = json!({"status": answer.status, "contentType": payload.content_type});
    match str::from_utf8(&payload.body.0) {
        Ok(text) if is_json(&payload.content_type) => {
            result["body"] = serde_json::from_str::<Value>(text).unwrap_or_else(|_| json!(text));
        }
        Ok(text) => result["body"] = json!(text),
        Err(_) => result["bodyBase64"] = json!(payload.body),
    }
    if answer.truncated {
        result["truncated"] = json!(true);
    }
    result
}

fn run_json(run: &RunDetail, is_inside: bool) -> Value {
    let summary = &run.summary;
    // The cause of any other type is what a function chose to say.
    let is_platforms = summary.error_type.as_ref().is_none_or(|kind| kind.starts_with("Fission."));
    let mut shown = without_nulls(json!({
        "runId": summary.id,
        "status": summary.phase.status(),
        "attempts": run.attempts,
        "phase": summary.phase,
        "activeStates": run.active_states,
        "errorType": summary.error_type,
        "cause": summary.cause.as_ref().filter(|_| is_inside || !is_platforms),
        "startedAt": summary.started_at,
        "finishedAt": summary.finished_at,
    }));
    if summary.phase.status() == jobs::Status::Succeeded {
        shown["output"] = json!(run.output);
    }
    shown
}

/// An object without those of its own fields that are null.
pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
