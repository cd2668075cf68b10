//! Tells the user of each job that becomes a dead letter, and of each run that fails. No client waits to hear of those.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use meitner_store_protocol::jobs::{JobSummary, ListJobs, Status, reason};
use meitner_store_protocol::runs::{ListRuns, RunPhase, RunSummary};
use meitner_store_protocol::{Refusal, StoreClient};
use tokio::time::sleep;
use tracing::debug;

use crate::message::{Message, Output};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How many of the newest failures of each kind are looked at. A terminal has no use for more at once.
const MAX_LISTED: u32 = 200;

/// When some work failed, and the sentence that says so. Work that is retried can fail again at a later time.
type Failure = (Timestamp, String);

/// Runs until it is dropped. What failed before `since` is no news.
pub(crate) async fn report(store: StoreClient, since: Timestamp, output: Output) {
    let mut told = BTreeSet::new();
    loop {
        sleep(POLL_INTERVAL).await;
        match failures(&store).await {
            Ok(all) => {
                for (_, sentence) in all.difference(&told).filter(|(at, _)| *at >= since) {
                    output(Message::Warning(sentence.clone()));
                }
                told = all;
            }
            Err(error) => debug!(%error, "cannot look for failed work"),
        }
    }
}

async fn failures(store: &StoreClient) -> Result<BTreeSet<Failure>, Refusal> {
    let jobs = store.call(ListJobs { status: Some(Status::Failed), limit: MAX_LISTED, ..ListJobs::default() }).await?;
    let mut all = BTreeSet::from_iter(jobs.items.iter().filter_map(of_job));
    for phase in [RunPhase::Failed, RunPhase::TimedOut] {
        let runs = store.call(ListRuns { phase: Some(phase), limit: MAX_LISTED, ..ListRuns::default() }).await?;
        all.extend(runs.items.iter().filter_map(of_run));
    }
    Ok(all)
}

fn of_job(job: &JobSummary) -> Option<Failure> {
    if job.reason.as_deref() == Some(reason::CANCELLED) {
        return None;
    }
    let cause = one_line([&job.reason, &job.last_error]);
    Some((job.finished_at?, format!("job {} of {} is a dead letter: {cause}", job.id, job.target)))
}

fn of_run(run: &RunSummary) -> Option<Failure> {
    let cause = match run.phase {
        RunPhase::TimedOut => "it took longer than the Workflow's timeout".to_owned(),
        _ => one_line([&run.error_type, &run.cause]),
    };
    Some((run.finished_at?, format!("run {} of Workflow {} has failed: {cause}", run.id, run.workflow)))
}

/// Joins the parts that are there. They may hold a function's own words, whose control characters a terminal would obey.
fn one_line(parts: [&Option<String>; 2]) -> String {
    let present = Vec::from_iter(parts.into_iter().flatten().map(String::as_str));
    present.join(": ").replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use meitner_store_protocol::Scope;
    use meitner_store_protocol::jobs::Origin;

    use super::*;

    #[test]
    fn a_dead_letter_is_one_line_and_a_cancelled_job_is_none() {
        let mut job = JobSummary {
            id: "7".into(),
            scope: Scope::default(),
            release: None,
            origin: Origin::Call,
            target: "mail".into(),
            status: Status::Failed,
            attempts: 3,
            reason: Some(reason::EXHAUSTED.into()),
            last_error: Some("no\nway".into()),
            enqueued_at: Timestamp::UNIX_EPOCH,
            due_at: None,
            finished_at: Some(Timestamp::UNIX_EPOCH),
        };
        assert_eq!(of_job(&job).unwrap().1, "job 7 of mail is a dead letter: retries exhausted: no way");
        job.reason = Some(reason::CANCELLED.into());
        assert_eq!(of_job(&job), None);
    }
}
