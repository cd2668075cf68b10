//! Reading jobs, retrying dead letters, and cancelling.

use meitner_api::types::jobs::{Job, JobDetails, JobIds};
use meitner_api::types::{Count, Page};

use super::{PAGE, WorkClient, segment};
use crate::Error;

impl WorkClient {
    /// Lists up to `most` jobs, the newest first.
    pub async fn jobs(&self, function: Option<&str>, status: Option<&str>, most: usize) -> Result<Page<Job>, Error> {
        self.list("jobs", &[("function", function), ("status", status)], most).await
    }

    /// Reads a job.
    pub async fn job(&self, id: &str) -> Result<JobDetails, Error> {
        self.get(&format!("jobs/{}", segment("a job's id", bare_id(id))?), &[]).await
    }

    /// Tries dead letters again, on the live Release, and counts them.
    pub async fn retry_jobs(&self, ids: &[String]) -> Result<u64, Error> {
        self.change_jobs("jobs/retry", ids).await
    }

    /// Ends unfinished jobs and deletes dead letters, and counts them.
    pub async fn cancel_jobs(&self, ids: &[String]) -> Result<u64, Error> {
        self.change_jobs("jobs/cancel", ids).await
    }

    async fn change_jobs(&self, path: &str, ids: &[String]) -> Result<u64, Error> {
        let mut changed = 0;
        for some in ids.chunks(PAGE) {
            let ids = some.iter().map(|id| bare_id(id).to_owned()).collect();
            changed += self.post::<Count>(path, &JobIds { ids }).await?.count;
        }
        Ok(changed)
    }
}

/// An id without the prefix that it has in a 202.
fn bare_id(id: &str) -> &str {
    id.strip_prefix("asyncinv/").unwrap_or(id)
}
