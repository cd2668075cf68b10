//! One Repository's dealings with its forge. They have a task of their own, so an outage there delays no deploy.

mod error;
mod feedback;
mod namespace;
mod policies;
mod previews;
mod traffic;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use meitner_cluster::secret_data;
use meitner_crds::Repository;
use meitner_crds::condition::{self, Statement};
use meitner_forge::{Forge, PublishError, Publisher, Secret};
use meitner_git::Policy;
use meitner_plan::ReconcileError;
use meitner_plan::feedback::missing_keys;
use meitner_plan::previews::{follows_pull_requests, summary};
use meitner_plan::status::PREVIEWS;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use self::error::SyncError;
use self::previews::PreviewSync;
use crate::context::Context;
use crate::poller;
use crate::signals::FetchSignal;

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// The least time between two rounds, which lets a burst of changes become one post.
const MIN_PAUSE: Duration = Duration::from_millis(200);

/// Keeps a Repository's Previews as its pull requests or branches are, and tells the forge how commits fare.
pub(crate) struct ForgeSync {
    context: Arc<Context>,
    repository: Arc<Repository>,
    wake: Arc<Notify>,
    signal: Arc<FetchSignal>,
    forge: Option<Forge>,
    publisher: Publisher,
    /// The last warning of each reason, so that none is repeated in each round.
    warnings: HashMap<&'static str, String>,
}

/// How a listing ended.
enum Listing {
    /// The previews are as they should be.
    Complete,
    /// Something is left to do, so the next listing comes early.
    Incomplete,
    /// The forge or the API server failed, so both are left alone for a while.
    Failed,
}

impl ForgeSync {
    pub fn new(context: Arc<Context>, repository: Arc<Repository>, signal: Arc<FetchSignal>) -> Self {
        let namespace = repository.namespace().unwrap_or_default();
        Self {
            wake: context.wakers.add(&namespace),
            publisher: Publisher::new(format!("<!-- meitner {namespace}/{} -->", repository.name_any())),
            forge: None,
            warnings: HashMap::new(),
            context,
            repository,
            signal,
        }
    }

    /// Runs until dropped, which it is when the Repository's spec changes.
    pub async fn run(mut self) {
        let interval = poller::interval(&self.repository);
        let retry_delay = interval.min(RETRY_DELAY);
        let mut listing_due = Instant::now();
        loop {
            let mut has_failed = false;
            if self.context.term.is_current() {
                if listing_due <= Instant::now() {
                    let listing = self.list().await;
                    has_failed = matches!(listing, Listing::Failed);
                    let delay = if matches!(listing, Listing::Complete) { interval } else { retry_delay };
                    listing_due = Instant::now() + delay;
                }
                if let Err(PublishError { item, error }) = self.give_feedback().await {
                    // What was refused waits by itself, and holds up nothing else.
                    has_failed |= !matches!(error, meitner_forge::Error::Refused(..));
                    self.warn("FeedbackFailed", format!("cannot post {item}: {}", self.describe(&error.into())));
                }
            }
            sleep(if has_failed { retry_delay } else { MIN_PAUSE }).await;
            tokio::select! {
                () = self.signal.listing.notified() => listing_due = Instant::now(),
                () = self.wake.notified() => {}
                () = sleep_until(listing_due) => {}
            }
        }
    }

    /// Lists the pull requests or the branches, and brings the Previews and the `Previews` condition up to date.
    async fn list(&mut self) -> Listing {
        let mut failure = self.connect().await.err().map(|error| self.describe(&error));
        let mut is_complete = true;
        if !self.repository.spec.suspend {
            let synced = match &failure {
                // Only pull requests need the forge. Git lists branches, and turning previews off needs neither.
                Some(cause) if follows_pull_requests(&self.repository) => Err(cause.clone()),
                _ => self.preview_sync().run().await.map_err(|error| self.describe(&error)),
            };
            let problem = match synced {
                Ok(synced) => {
                    is_complete = synced.is_complete;
                    summary(&synced.refusals).inspect(|refusal| self.warn(refusal.reason, refusal.message.clone()))
                }
                Err(cause) => {
                    let message = format!("{cause}; previews stay as they are");
                    failure.get_or_insert(cause);
                    Some(ReconcileError::transient("ForgeFailed", message))
                }
            };
            is_complete &= self.report(problem).await;
        }
        if let Some(cause) = failure {
            self.warn("ForgeFailed", format!("{cause}; deploys go on"));
            return Listing::Failed;
        }
        if is_complete { Listing::Complete } else { Listing::Incomplete }
    }

    fn preview_sync(&mut self) -> PreviewSync<'_> {
        PreviewSync {
            context: &self.context,
            repository: &self.repository,
            signal: &self.signal,
            forge: self.forge.as_mut(),
            publisher: &mut self.publisher,
        }
    }

    /// Makes the forge's client, and gives it what the forge's Secret holds now.
    async fn connect(&mut self) -> Result<(), SyncError> {
        let repository = self.repository.clone();
        let Some(settings) = &repository.spec.forge else { return Ok(()) };
        if self.forge.is_none() {
            self.forge = Forge::of(&repository, Policy::cluster())?;
        }
        let namespace = repository.namespace().unwrap_or_default();
        let secret = match settings.secret_ref.name.as_str() {
            "" => Secret::new(),
            name => secret_data(&self.context.client, &namespace, name).await.map_err(SyncError::secret)?,
        };
        if let Some(message) = missing_keys(&repository, &secret) {
            self.warn("ForgeSecretIncomplete", message);
        }
        if let Some(forge) = &mut self.forge
            && forge.use_secret(secret)?
        {
            self.publisher.retry_now();
        }
        Ok(())
    }

    /// Brings the forge's statuses and comments up to date, if there are credentials for that.
    async fn give_feedback(&mut self) -> Result<(), PublishError> {
        match &mut self.forge {
            Some(forge) if forge.has_credentials() => {
                let (statuses, comments) = feedback::gather(&self.context, &self.repository, &self.publisher).await;
                self.publisher.publish(forge, statuses, comments, Instant::now()).await
            }
            _ => Ok(()),
        }
    }

    /// Says in the Repository's status why previews are missing or stale. Returns whether the status is up to date.
    async fn report(&self, problem: Option<ReconcileError>) -> bool {
        let namespace = self.repository.namespace().unwrap_or_default();
        let name = self.repository.name_any();
        let Some(known) = self.context.repositories.get(&namespace, &name) else { return false };
        let mut repository = (*known).clone();
        let Some(status) = &mut repository.status else { return problem.is_none() };
        match &problem {
            Some(ReconcileError { reason, message, .. }) => {
                let statement = Statement { kind: PREVIEWS, holds: Some(false), reason, message };
                condition::set(
                    &mut status.conditions,
                    statement,
                    self.repository.metadata.generation,
                    Timestamp::now(),
                );
            }
            None => condition::remove(&mut status.conditions, PREVIEWS),
        }
        if repository.status == known.status {
            return true;
        }
        // The worker writes the rest of the status. Both compare and swap, so neither undoes the other's write.
        let api = self.context.api::<Repository>(&namespace);
        let written = api.replace_status(&name, &PostParams::default(), &repository).await;
        written
            .inspect_err(|error| tracing::debug!(namespace, name, %error, "cannot write the Previews condition"))
            .is_ok()
    }

    /// An error for a person, with what can be done about it.
    fn describe(&self, error: &SyncError) -> String {
        if let (SyncError::Forge(error), Some(forge)) = (error, &self.forge)
            && let Some(advice) = forge.advice(error)
        {
            return format!("the forge: {error} ({advice})");
        }
        format!("the forge: {error}")
    }

    /// Gives the Repository a warning Event, unless the last one of this reason said the same.
    fn warn(&mut self, reason: &'static str, message: String) {
        if self.warnings.get(reason) != Some(&message) {
            self.context.events.warning(self.repository.object_ref(&()), reason, &message);
            self.warnings.insert(reason, message);
        }
    }
}
