//! Why an attempt at a build has ended with no output, and what follows from that. No I/O.

use std::time::Duration;

use meitner_cluster::admission::Rejection;
use meitner_cluster::{describe, retry_delay};
use meitner_wire::fetcher::ClaimError;

/// How many times a build is tried again after a failure that might be its own.
const MAX_RETRIES: u32 = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// The end of one attempt.
#[derive(Debug, PartialEq)]
pub(crate) enum Setback {
    /// The build has failed. It is tried a few times more if another pod might do better.
    Failed(ClaimError),
    /// The cluster has taken its pod away, or is out of reach. That says nothing about the build.
    Interrupted(String),
}

impl From<ClaimError> for Setback {
    fn from(error: ClaimError) -> Self {
        Self::Failed(error)
    }
}

impl From<kube::Error> for Setback {
    fn from(error: kube::Error) -> Self {
        match Rejection::of(&error) {
            Rejection::Invalid => Self::Failed(ClaimError::code(describe(&error))),
            Rejection::NoRoom | Rejection::Other => Self::Interrupted(describe(&error)),
        }
    }
}

/// The attempts at one build so far.
#[derive(Default)]
pub(crate) struct Attempts {
    /// How many have been followed by another.
    pub retries: u32,
    failures: u32,
}

impl Attempts {
    /// The pause before the next attempt, and the reason for it; or the build's error, if there is to be none.
    pub fn after(&mut self, setback: Setback) -> Result<(Duration, String), ClaimError> {
        let cause = match setback {
            Setback::Interrupted(cause) => cause,
            Setback::Failed(error) if error.is_retryable() && self.failures < MAX_RETRIES => {
                self.failures += 1;
                error.message
            }
            Setback::Failed(error) => return Err(error),
        };
        let delay = retry_delay(FIRST_RETRY_DELAY, MAX_RETRY_DELAY, self.retries);
        self.retries += 1;
        Ok((delay, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interruptions_never_fail_a_build_and_use_up_none_of_its_retries() {
        let mut attempts = Attempts::default();
        assert!((0..100).all(|_| attempts.after(Setback::Interrupted("evicted".into())).is_ok()));
        let crashes = [(); 4].map(|()| attempts.after(ClaimError::platform("crashed").into()).is_ok());
        assert_eq!(crashes, [true, true, true, false]);
    }

    #[test]
    fn the_codes_own_failure_is_final() {
        assert!(Attempts::default().after(ClaimError::code("syntax").into()).is_err());
    }
}
