//! Leader election on a Lease.
//!
//! A leader needs two answers that a plain flag does not give: whether it may still write, which ends when it cannot
//! renew, and whether it has a successor, which it can only learn once the API server is back.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

/// A standby takes over when the Lease has not changed for this long, by its own clock.
const DURATION: Duration = Duration::from_secs(15);
/// A leader stops writing this long after it began its last renewal.
const VALIDITY: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const STANDBY_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Leadership {
    RenewedAt(Instant),
    Ended,
}

/// One process's time as the leader.
#[derive(Clone)]
pub struct Term {
    api: Api<Lease>,
    name: String,
    identity: String,
    leadership: watch::Sender<Leadership>,
}

impl Term {
    /// Waits until `identity` holds the Lease `name`, in the client's namespace.
    pub async fn win(client: Client, name: &str, identity: &str) -> Self {
        let (api, leadership) = (Api::default_namespaced(client), watch::Sender::new(Leadership::Ended));
        let term = Self { api, name: name.to_owned(), identity: identity.to_owned(), leadership };
        let mut seen = (None, Instant::now());
        loop {
            let began = Instant::now();
            let is_abandoned = |lease: &Lease| {
                if seen.0 != lease.metadata.resource_version {
                    seen = (lease.metadata.resource_version.clone(), Instant::now());
                }
                holder(lease).is_none() || seen.1.elapsed() > DURATION
            };
            if term.try_to_hold(Some(identity), is_abandoned).await == Some(true) {
                info!(lease = name, "leading");
                term.leadership.send_replace(Leadership::RenewedAt(began));
                tokio::spawn(term.clone().renew());
                return term;
            }
            sleep(STANDBY_INTERVAL).await;
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// Whether no other process can have taken over yet.
    pub fn is_current(&self) -> bool {
        matches!(*self.leadership.borrow(), Leadership::RenewedAt(at) if at.elapsed() < VALIDITY)
    }

    /// Resolves when another process holds the Lease.
    pub async fn lost(&self) {
        self.leadership.subscribe().wait_for(|leadership| *leadership == Leadership::Ended).await.ok();
    }

    /// Lets a standby take over at once.
    pub async fn resign(&self) {
        self.leadership.send_replace(Leadership::Ended);
        // A renewal may be under way, and win the first try.
        if self.try_to_hold(None, |_| false).await.is_none() {
            self.try_to_hold(None, |_| false).await;
        }
    }

    async fn renew(self) {
        loop {
            sleep(RENEW_INTERVAL).await;
            if *self.leadership.borrow() == Leadership::Ended {
                return;
            }
            let began = Instant::now();
            let Some(held) = self.try_to_hold(Some(&self.identity), |_| false).await else { continue };
            self.leadership.send_modify(|leadership| {
                *leadership = if held && *leadership != Leadership::Ended {
                    Leadership::RenewedAt(began)
                } else {
                    Leadership::Ended
                };
            });
        }
    }

    /// Writes `next` as the holder, if the Lease is ours or `may_take` it. `None` is a failure that decides nothing.
    async fn try_to_hold(&self, next: Option<&str>, may_take: impl FnOnce(&Lease) -> bool) -> Option<bool> {
        let attempt = async {
            let spec = Some(LeaseSpec {
                holder_identity: next.map(str::to_owned),
                lease_duration_seconds: Some(DURATION.as_secs() as i32),
                renew_time: Some(MicroTime(Timestamp::now())),
                ..LeaseSpec::default()
            });
            let options = PostParams::default();
            match self.api.get_opt(&self.name).await? {
                Some(lease) if holder(&lease) == Some(&self.identity) || may_take(&lease) => {
                    self.api.replace(&self.name, &options, &Lease { spec, ..lease }).await.map(|_| true)
                }
                Some(_) => Ok(false),
                None => {
                    let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                    self.api.create(&options, &Lease { metadata, spec }).await.map(|_| true)
                }
            }
        };
        let result = timeout(CALL_TIMEOUT, attempt).await.ok()?;
        result.inspect_err(|error| warn!(lease = self.name, %error, "cannot write the Lease")).ok()
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
