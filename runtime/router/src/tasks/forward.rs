//! Hands a result or an event on to a function, a Workflow or a topic.
//!
//! What that makes has an id which follows from the job's, so a try that is repeated makes nothing twice.

use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use meitner_store_protocol::jobs::{Call, Destination, Enqueue};
use meitner_store_protocol::runs::StartRun;
use meitner_store_protocol::topics::Publish;
use meitner_store_protocol::workers::{LeasedJob, Outcome};
use meitner_store_protocol::{Code, Payload};

use super::accept::new_job;
use super::deliver::{missing, release_of};
use super::request::TRACE_PARENT;
use super::runs::document_of;
use super::store::Store;
use crate::router::Router;

impl Router {
    pub(super) async fn forward(&self, store: &Store, job: &LeasedJob, to: &Destination, payload: &Payload) -> Outcome {
        let id = self.tasks.id_after(&job.lease.job);
        let result = match to {
            Destination::Function(name) => match self.job_after(job, id, name, payload) {
                Ok(next) => store.call(next).await.map(drop),
                Err(outcome) => return outcome,
            },
            Destination::Workflow(name) => match self.run_after(job, id, name, payload) {
                Ok(run) => store.call(run).await.map(drop),
                Err(outcome) => return outcome,
            },
            Destination::Topic(topic) => {
                let event = self.new_event(id, job.scope.clone(), topic, payload.clone());
                store.call(Publish { depth: job.depth, trace: job.trace.clone(), ..event }).await
            }
            Destination::Kafka(_) => return Outcome::NotRun("a router cannot reach Kafka".to_owned()),
        };
        match result {
            Ok(()) => Outcome::Forwarded,
            Err(refusal) if matches!(refusal.code, Code::Unavailable | Code::DiskFull | Code::Quota) => {
                Outcome::NotRun(refusal.message)
            }
            Err(refusal) => Outcome::Undeliverable(refusal.message),
        }
    }

    fn job_after(&self, job: &LeasedJob, id: String, function: &str, payload: &Payload) -> Result<Enqueue, Outcome> {
        let (destination, _) = self.function_for(job, function)?;
        let mut headers = Vec::new();
        if !payload.content_type.is_empty() {
            headers.push((CONTENT_TYPE.to_string(), payload.content_type.clone()));
        }
        if let Some(trace) = &job.trace {
            headers.push((TRACE_PARENT.to_string(), trace.clone()));
        }
        let (method, uri) = ("POST".to_owned(), "/".to_owned());
        let call = Call { function: function.to_owned(), method, uri, headers, body: payload.body.clone() };
        Ok(Enqueue { depth: job.depth, ..new_job(id, &destination.backend, call) })
    }

    fn run_after(&self, job: &LeasedJob, id: String, workflow: &str, payload: &Payload) -> Result<StartRun, Outcome> {
        let snapshot = self.snapshot.load();
        let release = release_of(&snapshot, job)?;
        let Some(mut served) = snapshot.declared_workflow(&job.scope, release, workflow) else {
            return Err(missing(job, format!("there is no Workflow {workflow}"), Timestamp::now()));
        };
        if release.is_none() {
            served = snapshot.draw_workflow(served);
        }
        let input = document_of(payload).map_err(|error| Outcome::Undeliverable(error.to_string()))?;
        Ok(StartRun { depth: job.depth, trace: job.trace.clone(), ..self.new_run(id, &served, input) })
    }
}
