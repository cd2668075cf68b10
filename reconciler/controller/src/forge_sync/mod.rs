//! One Repository's dealings with its forge. They have a task of their own, so an outage there delays no deploy.

mod feedback;
mod previews;
#[path = "../../../forge/src/publisher.rs"]
mod publisher;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::{Resource, ResourceExt};
use meitner_cluster::secret_data;
use meitner_crds::{Preview, Repository};
use meitner_git::Policy;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use self::publisher::{PublishError, Publisher};
use crate::context::Context;
use crate::forge::{Error, Forge, Secret};
use crate::plan::previews::follows_pull_requests;
use crate::poller::{self, FetchSignal};

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Lets a burst of changes become one post.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct ForgeSync {
    context: Arc<Context>,
    repository: Arc<Repository>,
    namespace: String,
    signal: Arc<FetchSignal>,
    forge: Option<Forge>,
    publisher: Publisher,
    /// The last warning of each reason, so that none is repeated at each pass.
    warnings: HashMap<&'static str, String>,
}

impl ForgeSync {
    /// Runs until dropped, which it is when the Repository's spec changes.
    pub async fn run(context: Arc<Context>, repository: Arc<Repository>, wake: Arc<Notify>, signal: Arc<FetchSignal>) {
        let namespace = repository.namespace().unwrap_or_default();
        let interval = poller::interval(&repository);
        let retry_delay = interval.min(RETRY_DELAY);
        let publisher = Publisher::new(format!("<!-- meitner {namespace}/{} -->", repository.name_any()));
        let mut this =
            Self { context, repository, namespace, signal, forge: None, publisher, warnings: HashMap::new() };
        let mut listing_due = Instant::now();
        loop {
            let mut pause = PAUSE;
            if this.context.term.is_current() {
                if listing_due <= Instant::now() {
                    let listed = this.list().await;
                    listing_due = Instant::now() + if matches!(listed, Ok(true)) { interval } else { retry_delay };
                    if let Err(error) = listed {
                        this.warn("ForgeFailed", format!("{}; deploys go on", this.describe(&error)));
                        pause = retry_delay;
                    }
                }
                if let Err(PublishError { item, error }) = this.give_feedback().await {
                    this.warn("FeedbackFailed", format!("cannot post {item}: {}", this.describe(&error)));
                    // What was refused waits by itself, and holds up nothing else.
                    if !matches!(error, Error::Refused(..)) {
                        pause = retry_delay;
                    }
                }
            }
            sleep(pause).await;
            tokio::select! {
                () = this.signal.listing.notified() => listing_due = Instant::now(),
                () = wake.notified() => {}
                () = sleep_until(listing_due) => {}
            }
        }
    }

    /// Returns whether the previews are now as they should be.
    async fn list(&mut self) -> Result<bool, Error> {
        let connected = self.connect().await;
        if self.repository.spec.suspend {
            return connected.map(|()| true);
        }
        // Only pull requests need the forge. Branches are listed by Git, and turning previews off needs neither.
        let synced = match &connected {
            Err(error) if follows_pull_requests(&self.repository) => Err(error.clone()),
            _ => self.sync_previews().await,
        };
        let is_reported = self.report_previews(&synced).await;
        connected?;
        Ok(synced?.is_complete && is_reported)
    }

    /// Makes the forge's client, and gives it what the forge's Secret holds now.
    async fn connect(&mut self) -> Result<(), Error> {
        let repository = self.repository.clone();
        let Some(settings) = &repository.spec.forge else { return Ok(()) };
        if self.forge.is_none() {
            self.forge = Forge::of(&repository, Policy::cluster())?;
        }
        let secret = match settings.secret_ref.name.as_str() {
            "" => Secret::new(),
            name => secret_data(&self.context.client, &self.namespace, name).await.map_err(Error::Other)?,
        };
        if let Some(message) = crate::plan::feedback::missing_keys(&repository, &secret) {
            self.warn("ForgeSecretIncomplete", message);
        }
        if let Some(forge) = &mut self.forge
            && forge.use_secret(secret)?
        {
            self.publisher.retry_now();
        }
        Ok(())
    }

    /// `error` for a person, with what can be done about it.
    fn describe(&self, error: &Error) -> String {
        match self.forge.as_ref().and_then(|forge| forge.advice(error)) {
            Some(advice) => format!("the forge: {error} ({advice})"),
            None => format!("the forge: {error}"),
        }
    }

    /// Gives the Repository a warning Event, unless the last one of this reason said the same.
    fn warn(&mut self, reason: &'static str, message: String) {
        if self.warnings.get(reason) != Some(&message) {
            self.context.events.warning(self.repository.object_ref(&()), reason, &message);
            self.warnings.insert(reason, message);
        }
    }

    fn previews(&self) -> Vec<Arc<Preview>> {
        self.context.previews_of(&self.repository)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Other(format!("cannot keep its previews: {}", meitner_cluster::describe(&error)))
    }
}
