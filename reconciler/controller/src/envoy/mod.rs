//! One Repository's dealings with its forge. They have a task of their own, so an outage there delays no deploy.

mod feedback;
mod previews;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::{Resource, ResourceExt};
use meitner_cluster::secret_data;
use meitner_crds::{Preview, Repository};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::forge::{Error, Forge, State};
use crate::poller::{self, Poke};
use crate::site::Site;

const RETRY_DELAY: Duration = Duration::from_secs(5);
/// Lets a burst of changes become one post.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Envoy {
    site: Arc<Site>,
    repository: Arc<Repository>,
    namespace: String,
    poke: Arc<Poke>,
    forge: Option<Forge>,
    can_post: bool,
    /// By context and commit.
    statuses: HashMap<(String, String), State>,
    /// By number: what the comment was made from, less the counts of requests.
    comments: HashMap<u32, String>,
}

impl Envoy {
    /// Runs until dropped, which it is when the Repository's spec changes.
    pub async fn run(site: Arc<Site>, repository: Arc<Repository>, wake: Arc<Notify>, poke: Arc<Poke>) {
        let (namespace, interval) = (repository.namespace().unwrap_or_default(), poller::interval(&repository));
        let (forge, can_post, statuses, comments) = Default::default();
        let mut this = Self { site, repository, namespace, poke, forge, can_post, statuses, comments };
        let (mut listing_due, mut complaint) = (Instant::now(), String::new());
        loop {
            if this.site.term.is_current() {
                let mut result = Ok(());
                if listing_due <= Instant::now() {
                    let listed = this.list().await;
                    let pause = if matches!(listed, Ok(true)) { interval } else { interval.min(RETRY_DELAY) };
                    (listing_due, result) = (Instant::now() + pause, listed.map(drop));
                }
                if let Err(error) = result.and(this.give_feedback().await) {
                    let message = format!("the forge: {error}; previews stay as they are, and deploys go on");
                    if std::mem::replace(&mut complaint, message.clone()) != message {
                        this.site.events.warning(this.repository.object_ref(&()), "ForgeFailed", &message);
                    }
                    sleep(RETRY_DELAY.min(interval)).await;
                }
            }
            sleep(PAUSE).await;
            tokio::select! {
                () = this.poke.listing.notified() => listing_due = Instant::now(),
                () = wake.notified() => {}
                () = sleep_until(listing_due) => {}
            }
        }
    }

    /// Returns whether the previews are now as they should be.
    async fn list(&mut self) -> Result<bool, Error> {
        if self.forge.is_none() {
            self.forge = Forge::of(&self.repository)?;
        }
        if let (Some(forge), Some(settings)) = (&mut self.forge, &self.repository.spec.forge) {
            let secret = secret_data(&self.site.client, &self.namespace, &settings.secret_ref.name).await;
            self.can_post = forge.use_secret(secret.map_err(Error::Other)?)?;
        }
        if self.repository.spec.suspend { Ok(true) } else { self.sync_previews().await }
    }

    fn previews(&self) -> Vec<Arc<Preview>> {
        self.site.previews_of(&self.repository)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Other(format!("cannot keep its previews: {}", meitner_cluster::describe(&error)))
    }
}
