//! Tells one receiver of a Repository's Releases and dead letters.
//!
//! Each receiver has a task of its own, so one that is down delays neither a deploy nor another receiver. What is to be
//! sent is decided by [`meitner_plan::notifications`], and kept in the Repository's status.

mod dead_letters;
mod sender;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use meitner_crds::track::Track;
use meitner_crds::{NotificationReceiver, ReceiverStatus, Repository};
use meitner_plan::notifications::{self, Attempt, Observation, Tally};
use meitner_store_protocol::Scope;
use tokio::sync::Notify;
use tokio::time::sleep;

use self::dead_letters::Lister;
use self::sender::Sender;
use crate::context::{Context, is_owned_by};

/// The least time between two rounds. A deploy wakes this task with each of its writes.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

/// The names of the receivers that need a task. One that is gone from the spec needs it to clear its status.
pub(crate) fn receivers(repository: &Repository) -> BTreeSet<String> {
    let in_status = repository.status.iter().flat_map(|status| &status.notifications).map(|it| it.name.clone());
    repository.spec.notifications.iter().map(|it| it.name.clone()).chain(in_status).collect()
}

/// The task of one receiver. It outlasts changes of the spec, so that none makes it forget a delivery.
pub(crate) struct Notifier {
    context: Arc<Context>,
    /// The Repository as it was when the task began.
    repository: Arc<Repository>,
    name: String,
    wake: Arc<Notify>,
    sender: Sender,
    lister: Lister,
    /// How the last try ended, until the status has it. Nothing is sent meanwhile.
    attempt: Option<Attempt>,
    /// The same for the last listing of dead letters.
    listing: Option<Result<Tally, String>>,
}

impl Notifier {
    pub fn new(context: Arc<Context>, repository: Arc<Repository>, name: String) -> Self {
        let namespace = repository.namespace().unwrap_or_default();
        let scope = Scope::new(&namespace, repository.metadata.name.as_deref());
        Self {
            wake: context.wakers.add(&namespace),
            sender: Sender::new(),
            lister: Lister::new(context.settings.store.clone(), scope),
            attempt: None,
            listing: None,
            context,
            repository,
            name,
        }
    }

    /// Runs until dropped.
    pub async fn run(mut self) {
        loop {
            let pause = self.round().await.unwrap_or(RETRY_DELAY);
            if self.attempt.is_some() && pause.is_zero() {
                continue;
            }
            sleep(MIN_PAUSE).await;
            tokio::select! {
                () = self.wake.notified() => {}
                () = sleep(pause) => {}
                listing = self.lister.ended() => self.listing = Some(listing),
            }
        }
    }

    /// Brings the status up to date, and then makes one try if one is due.
    ///
    /// Returns how long the next round can wait, or `None` if this one could not be made.
    async fn round(&mut self) -> Option<Duration> {
        let namespace = self.repository.namespace().unwrap_or_default();
        let repository = self.context.repositories.get(&namespace, &self.repository.name_any())?;
        if repository.metadata.uid != self.repository.metadata.uid {
            return None;
        }
        let Some(receiver) = repository.spec.notifications.iter().find(|it| it.name == self.name) else {
            return self.write(&repository, None).await.then_some(RESYNC_INTERVAL);
        };
        let status = self.next_status(&repository, receiver);
        if !self.write(&repository, Some(status.clone())).await {
            return None;
        }
        self.attempt = None;
        self.listing = None;
        self.lister.follow(Tally::start(&status));

        let next = status.pending.first();
        let pause = self.sender.time_to_next_try(receiver, next.is_some()).unwrap_or(RESYNC_INTERVAL);
        if pause.is_zero() {
            self.attempt = Some(self.sender.try_once(&self.context, &repository, receiver, next).await?);
        }
        Some(pause)
    }

    fn next_status(&self, repository: &Arc<Repository>, receiver: &NotificationReceiver) -> ReceiverStatus {
        let track = Track::Production(repository.clone());
        let mut releases = self.context.releases_of(track.namespace(), &track.id());
        releases.retain(|release| is_owned_by(&**release, track.uid()));
        notifications::next(&Observation {
            repository,
            receiver,
            releases: &releases,
            listing: self.listing.as_ref(),
            attempt: self.attempt.as_ref(),
            now: (self.context.settings.clock)(),
        })
    }

    /// Gives the receiver this status, or none. Returns whether it has that now.
    async fn write(&self, repository: &Repository, receiver: Option<ReceiverStatus>) -> bool {
        let problem = receiver.as_ref().and_then(notifications::problem);
        let status = notifications::with_receiver(repository, &self.name, receiver, (self.context.settings.clock)());
        if repository.status.as_ref() == Some(&status) {
            return true;
        }
        if !self.context.term.is_current() {
            return false;
        }
        // The worker writes the rest of the status. Both compare and swap, so neither undoes the other's write.
        let changed = Repository { status: Some(status), ..repository.clone() };
        let api = self.context.api::<Repository>(&repository.namespace().unwrap_or_default());
        match api.replace_status(&repository.name_any(), &PostParams::default(), &changed).await {
            Ok(written) => self.context.repositories.put(written),
            Err(error) => {
                tracing::debug!(receiver = self.name, %error, "cannot write a receiver's status");
                return false;
            }
        }
        let had_problem = notifications::status_of(repository, &self.name).and_then(notifications::problem).is_some();
        if let Some(problem) = problem.filter(|_| !had_problem) {
            self.context.events.warning(repository.object_ref(&()), "NotificationFailed", &problem);
        }
        true
    }
}
