//! Posts commit statuses and comments, each when it has changed. One that the forge refuses holds up no other.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use meitner_plan::feedback::CommitState;
use meitner_plan::short;
use tokio::time::Instant;
use tracing::warn;

use crate::{CommitStatus, Error, Forge};

/// The longest wait before a refused item's first retry. Jitter takes off up to half.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The same for any later retry.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);

/// Remembers what the forge has taken and what it has refused.
pub struct Publisher {
    /// Begins each of the Repository's comments, so that it is found again.
    marker: String,
    /// The last status that the forge took, by context and commit.
    statuses: HashMap<(String, String), CommitStatus>,
    /// The gist of the last comment that the forge took, by pull request.
    comments: HashMap<u32, String>,
    retries: HashMap<Item, Retry>,
}

/// What a pull request is to be told.
pub struct Comment {
    /// The pull request's number.
    pub number: u32,
    /// The comment, in Markdown.
    pub text: String,
    /// The text less its counts of requests, which change too often to be worth an edit.
    pub gist: String,
}

/// One thing to post.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub enum Item {
    /// A commit status.
    Status {
        /// The status's name.
        context: String,
        /// The commit's id.
        commit: String,
        /// The state to show.
        state: CommitState,
    },
    /// The comment on a pull request.
    Comment {
        /// The pull request's number.
        number: u32,
    },
}

/// What could not be posted, and why.
#[derive(Debug)]
pub struct PublishError {
    /// The first item that failed.
    pub item: Item,
    /// Why it did.
    pub error: Error,
}

/// When a refused item is tried again.
struct Retry {
    due: Instant,
    delays: ExponentialBackoff,
}

impl Retry {
    fn new(now: Instant) -> Self {
        let delays =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY / 2).with_max_delay(MAX_RETRY_DELAY / 2);
        Self { due: now, delays: delays.with_jitter().without_max_times().build() }
    }
}

impl Publisher {
    /// A publisher that has posted nothing. `marker` begins each of its comments.
    pub fn new(marker: String) -> Self {
        Self { marker, statuses: HashMap::new(), comments: HashMap::new(), retries: HashMap::new() }
    }

    /// Ends the wait of all that was refused, as new credentials may have more rights.
    pub fn retry_now(&mut self) {
        self.retries.clear();
    }

    /// Whether a comment with this gist is news, and is not waiting after a refusal.
    pub fn is_comment_due(&self, number: u32, gist: &str, now: Instant) -> bool {
        self.comments.get(&number).is_none_or(|known| known != gist) && !self.is_waiting(&Item::Comment { number }, now)
    }

    /// Posts those of `statuses` that have changed, and `comments`. It returns the first refusal after trying them all.
    ///
    /// It stops early only when the forge takes no calls at all, or gives no answer.
    pub async fn publish(
        &mut self,
        forge: &mut Forge,
        mut statuses: Vec<CommitStatus>,
        comments: Vec<Comment>,
        now: Instant,
    ) -> Result<(), PublishError> {
        statuses.extend(self.passed_over(&statuses));
        let current: HashSet<_> = statuses.iter().map(Item::of).collect();
        self.retries.retain(|item, _| matches!(item, Item::Comment { .. }) || current.contains(item));
        let mut refusals = Vec::new();
        for status in statuses {
            let item = Item::of(&status);
            if !self.is_waiting(&item, now) {
                let posted = self.post_status(forge, status).await;
                refusals.extend(self.record(item, posted, now)?);
            }
        }
        for Comment { number, text, gist } in comments {
            let posted = forge.set_comment(number, &self.marker, &text).await;
            if posted.is_ok() {
                self.comments.insert(number, gist);
            }
            refusals.extend(self.record(Item::Comment { number }, posted, now)?);
        }
        refusals.into_iter().next().map_or(Ok(()), Err)
    }

    /// Ends a removed preview's pending statuses and its comment, with one try for each.
    pub async fn withdraw(&mut self, forge: &mut Forge, statuses: Vec<CommitStatus>, number: Option<u32>) {
        for status in statuses.into_iter().filter(|status| status.state == CommitState::Pending) {
            // If this fails, `publish` finds the status still pending, and ends it.
            if let Err(error) = self.post_status(forge, cancelled(status, "its preview was removed")).await {
                warn!(%error, "cannot end the status of a removed preview");
            }
        }
        if let Some(number) = number {
            self.comments.remove(&number);
            self.retries.remove(&Item::Comment { number });
            if let Err(error) = forge.set_comment(number, &self.marker, "**Preview** removed.").await {
                warn!(number, %error, "cannot tell a pull request that its preview was removed");
            }
        }
    }

    /// Forgets the statuses that are no longer `current`, and returns an end for those that are still pending.
    ///
    /// A Release can be deleted before its end has been posted.
    fn passed_over(&mut self, current: &[CommitStatus]) -> Vec<CommitStatus> {
        let current: HashSet<_> = current.iter().map(key).collect();
        self.statuses.retain(|key, status| current.contains(key) || status.state == CommitState::Pending);
        let gone = self.statuses.iter().filter(|(key, _)| !current.contains(key));
        gone.map(|(_, status)| cancelled(status.clone(), "it was passed over")).collect()
    }

    /// Posts `status`, unless the forge has its state already. A pending one is posted again with each new description.
    async fn post_status(&mut self, forge: &mut Forge, status: CommitStatus) -> Result<(), Error> {
        let known = self.statuses.get(&key(&status));
        let is_news = known.is_none_or(|known| {
            known.state != status.state
                || (status.state == CommitState::Pending && known.description != status.description)
        });
        if is_news {
            forge.set_status(&status, known.is_none()).await?;
            self.statuses.insert(key(&status), status);
        }
        Ok(())
    }

    /// Notes how a post went. A refusal of this one item is returned as a value, and any other failure as an error.
    fn record(
        &mut self,
        item: Item,
        posted: Result<(), Error>,
        now: Instant,
    ) -> Result<Option<PublishError>, PublishError> {
        match posted {
            Ok(()) => {
                self.retries.remove(&item);
                Ok(None)
            }
            Err(error @ Error::Refused(..)) => {
                let retry = self.retries.entry(item.clone()).or_insert_with(|| Retry::new(now));
                retry.due = now + retry.delays.next().unwrap_or(MAX_RETRY_DELAY);
                Ok(Some(PublishError { item, error }))
            }
            Err(error) => Err(PublishError { item, error }),
        }
    }

    fn is_waiting(&self, item: &Item, now: Instant) -> bool {
        self.retries.get(item).is_some_and(|retry| now < retry.due)
    }
}

/// What a forge keeps one status for.
fn key(status: &CommitStatus) -> (String, String) {
    (status.context.clone(), status.commit.clone())
}

fn cancelled(status: CommitStatus, why: &str) -> CommitStatus {
    CommitStatus { state: CommitState::Cancelled, description: why.into(), ..status }
}

impl Item {
    fn of(status: &CommitStatus) -> Self {
        Self::Status { context: status.context.clone(), commit: status.commit.clone(), state: status.state }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { commit, .. } => write!(f, "the status of commit {}", short(commit)),
            Self::Comment { number } => write!(f, "the comment on pull request {number}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{MockForge, TOKEN, status};

    const STATUS_A: &str = "POST /api/projects/a%2Fb/statuses/a";
    const STATUS_B: &str = "POST /api/projects/a%2Fb/statuses/b";

    fn comment(number: u32) -> Comment {
        Comment { number, text: "text".into(), gist: "gist".into() }
    }

    #[tokio::test]
    async fn a_refused_status_or_comment_holds_up_no_other_and_is_tried_again_later() {
        for code in [403, 500] {
            let mock = MockForge::start().await;
            let notes = |method, number| format!("{method} /api/projects/a%2Fb/merge_requests/{number}/notes");
            mock.answer(STATUS_A, code, json!({}));
            mock.answer(STATUS_B, 201, json!({}));
            mock.answer("GET /api/user", 200, json!({"id": 7}));
            mock.answer(&notes("GET", 1), code, json!({}));
            mock.answer(&notes("GET", 2), 200, json!([]));
            mock.answer(&notes("POST", 2), 201, json!({}));
            let mut forge = mock.forge("gitlab", TOKEN);
            let mut publisher = Publisher::new("marker".into());
            let statuses = || vec![status("a", CommitState::Pending), status("b", CommitState::Pending)];

            let now = Instant::now();
            let refusal =
                publisher.publish(&mut forge, statuses(), vec![comment(1), comment(2)], now).await.unwrap_err();
            assert_eq!(refusal.item.to_string(), "the status of commit a");
            assert_eq!(mock.writes(), [STATUS_A, STATUS_B, &notes("POST", 2)]);

            publisher.publish(&mut forge, statuses(), Vec::new(), now).await.unwrap();
            assert!(mock.writes().is_empty());
            assert_eq!([1, 2].map(|number| publisher.is_comment_due(number, "gist", now)), [false, false]);

            let later = now + FIRST_RETRY_DELAY;
            mock.answer(STATUS_A, 201, json!({}));
            publisher.publish(&mut forge, statuses(), Vec::new(), later).await.unwrap();
            assert_eq!(mock.writes(), [STATUS_A]);
            assert_eq!([1, 2].map(|number| publisher.is_comment_due(number, "gist", later)), [true, false]);
        }
    }

    #[tokio::test]
    async fn a_pending_status_whose_release_is_gone_ends_even_after_an_outage() {
        let mock = MockForge::start().await;
        let mut forge = mock.forge("gitlab", TOKEN);
        let mut publisher = Publisher::new("marker".into());
        let now = Instant::now();
        mock.answer(STATUS_A, 201, json!({}));
        publisher.publish(&mut forge, vec![status("a", CommitState::Pending)], Vec::new(), now).await.unwrap();
        mock.answer(STATUS_A, 502, json!({}));
        publisher.publish(&mut forge, Vec::new(), Vec::new(), now).await.unwrap_err();
        mock.answer(STATUS_A, 201, json!({}));
        for _ in 0..2 {
            publisher.publish(&mut forge, Vec::new(), Vec::new(), now + MAX_RETRY_DELAY).await.unwrap();
        }
        let states: Vec<_> = mock.calls().into_iter().map(|call| call.body["state"].clone()).collect();
        assert_eq!(states, ["pending", "canceled", "canceled"]);
    }
}
