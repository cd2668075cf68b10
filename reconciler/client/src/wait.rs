//! Polling an operation until it ends.

use std::time::Duration;

use meitner_wire::cause::with_causes;
use tokio::time::{Instant, sleep};

use crate::{Error, Progress};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Polls until the operation is done or has failed, and returns its last progress, which is still `Waiting` if time ran
/// out.
///
/// `report` is given each new reason for waiting. A cluster that cannot be reached for a moment is one.
pub async fn until_settled(
    timeout: Duration,
    mut poll: impl AsyncFnMut() -> Result<Progress, Error>,
    mut report: impl FnMut(&str),
) -> Result<Progress, Error> {
    let deadline = Instant::now() + timeout;
    let mut reported = String::new();
    loop {
        let reason = match poll().await {
            Ok(Progress::Waiting(reason)) => reason,
            Err(error) if error.is_transient() => with_causes(&error),
            settled => return settled,
        };
        if reason != reported {
            report(&reason);
            reported = reason;
        }
        if Instant::now() > deadline {
            return Ok(Progress::Waiting(reported));
        }
        sleep(POLL_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn api_error(code: u16) -> Result<Progress, Error> {
        let status = serde_json::from_value(serde_json::json!({"code": code, "message": "no"})).unwrap();
        Err(Error::during("list Releases")(kube::Error::Api(status)))
    }

    fn waiting(reason: &str) -> Result<Progress, Error> {
        Ok(Progress::Waiting(reason.into()))
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_waited_out_and_each_reason_is_reported_once() {
        let done = Progress::Done("live".into());
        let mut script = [waiting("building"), waiting("building"), api_error(503), Ok(done.clone())].into_iter();
        let mut reasons = Vec::new();
        let poll = async || script.next().unwrap();
        let end = until_settled(Duration::from_secs(60), poll, |reason| reasons.push(reason.to_owned())).await;
        assert_eq!(end.unwrap(), done);
        assert_eq!(reasons.len(), 2);
        assert!(reasons[1].starts_with("cannot list Releases: "), "{reasons:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_or_the_timeout_ends_the_wait() {
        let timeout = Duration::from_secs(60);
        assert!(until_settled(timeout, async || api_error(403), |_| {}).await.is_err());
        let end = until_settled(timeout, async || waiting("building"), |_| {}).await;
        assert_eq!(end.unwrap(), Progress::Waiting("building".into()));
    }
}
