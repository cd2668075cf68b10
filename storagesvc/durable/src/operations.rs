//! Which function does each operation, and on which thread.

use meitner_store_protocol::limits::MAX_PAGE;
use meitner_store_protocol::{Refusal, Reply, Request};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::sql::{Result, Tx};
use crate::{jobs, runs, state, topics, tracks};

const DEFAULT_PAGE: u32 = 100;

/// Where an operation's answer goes. It is closed once the caller has given up.
pub type Responder = oneshot::Sender<std::result::Result<Reply, Refusal>>;

/// An operation whose caller waits.
pub struct Pending {
    pub request: Box<Request>,
    pub responder: Responder,
    /// Its share of the memory for waiting operations.
    pub _permit: OwnedSemaphorePermit,
}

/// One of the store's threads.
#[derive(Clone, Copy)]
pub enum Thread {
    /// For what writes, or needs the counters.
    Writer,
    /// For quick reads.
    Reader,
    /// For reads that may go through many rows, and so must hold up neither of the others.
    Lister,
}

/// Which thread does an operation.
pub fn thread_for(request: &Request) -> Thread {
    match request {
        Request::GetKey(_)
        | Request::ListKeys(_)
        | Request::ListKeyspaces(_)
        | Request::GetJob(_)
        | Request::WaitForJob(_)
        | Request::GetRun(_)
        | Request::WaitForRun(_) => Thread::Reader,
        Request::ListRuns(_) | Request::RunHistory(_) | Request::PeekTopic(_) => Thread::Lister,
        // Without a scope, it takes the namespaces from the counters.
        Request::ListJobs(list) if list.scope.is_some() => Thread::Lister,
        _ => Thread::Writer,
    }
}

/// Does one operation.
pub fn apply(tx: &mut Tx<'_>, request: &Request) -> Result<Reply> {
    match request {
        Request::Enqueue(operation) => jobs::enqueue(tx, operation).map(Reply::Enqueue),
        Request::GetJob(operation) => jobs::get(tx, operation).map(Reply::GetJob),
        Request::WaitForJob(operation) => {
            jobs::get(tx, &operation.0).map(|job| Reply::WaitForJob(job.summary.finished_at.is_some().then_some(job)))
        }
        Request::ListJobs(operation) => jobs::list(tx, operation).map(Reply::ListJobs),
        Request::RetryJobs(operation) => jobs::retry(tx, operation).map(Reply::RetryJobs),
        Request::CancelJobs(operation) => jobs::cancel(tx, operation).map(Reply::CancelJobs),
        Request::LeaseJobs(operation) => jobs::lease(tx, operation).map(Reply::LeaseJobs),
        Request::RenewLeases(operation) => jobs::renew(tx, operation).map(Reply::RenewLeases),
        Request::Settle(operation) => jobs::settle(tx, operation).map(Reply::Settle),
        Request::Publish(operation) => topics::publish(tx, operation).map(Reply::Publish),
        Request::PublishToKafka(operation) => jobs::publish_to_kafka(tx, operation).map(Reply::PublishToKafka),
        Request::PeekTopic(operation) => topics::peek(tx, operation).map(Reply::PeekTopic),
        Request::GetKey(operation) => state::get(tx, operation).map(Reply::GetKey),
        Request::PutKey(operation) => state::put(tx, operation).map(Reply::PutKey),
        Request::DeleteKey(operation) => state::delete(tx, operation).map(Reply::DeleteKey),
        Request::ListKeys(operation) => state::list(tx, operation).map(Reply::ListKeys),
        Request::ListKeyspaces(operation) => state::list_keyspaces(tx, operation).map(Reply::ListKeyspaces),
        Request::EraseKeyspace(operation) => state::erase_keyspace(tx, operation).map(Reply::EraseKeyspace),
        Request::StartRun(operation) => runs::start(tx, operation).map(Reply::StartRun),
        Request::GetRun(operation) => runs::get(tx, operation).map(Reply::GetRun),
        Request::WaitForRun(operation) => {
            runs::get(tx, &operation.0).map(|run| Reply::WaitForRun(run.summary.finished_at.is_some().then_some(run)))
        }
        Request::ListRuns(operation) => runs::list(tx, operation).map(Reply::ListRuns),
        Request::RunHistory(operation) => runs::history(tx, operation).map(Reply::RunHistory),
        Request::SignalRun(operation) => runs::signal(tx, operation).map(Reply::SignalRun),
        Request::CancelRun(operation) => runs::cancel(tx, operation).map(Reply::CancelRun),
        Request::RetryRun(operation) => runs::retry(tx, operation).map(Reply::RetryRun),
        Request::MoveRun(operation) => runs::move_to(tx, operation).map(Reply::MoveRun),
        Request::ListHolds(_) => Ok(Reply::ListHolds(tracks::holds(tx))),
        Request::Unpin(operation) => tracks::unpin(tx, operation).map(Reply::Unpin),
        Request::ListPreviews(_) => Ok(Reply::ListPreviews(tracks::previews(tx))),
        Request::ErasePreview(operation) => tracks::erase(tx, &operation.scope).map(Reply::ErasePreview),
    }
}

/// How many items a listing with this limit has. It is at least 1.
pub fn page_size(limit: u32) -> usize {
    (if limit == 0 { DEFAULT_PAGE } else { limit.min(MAX_PAGE) }) as usize
}
