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
        let term = Self {
            api: Api::default_namespaced(client),
            name: name.to_owned(),
            identity: identity.to_owned(),
            leadership: watch::Sender::new(Leadership::Ended),
        };
        let mut seen_version = None;
        let mut seen_at = Instant::now();
        loop {
            let began = Instant::now();
            let is_abandoned = |lease: &Lease| {
                if seen_version != lease.metadata.resource_version {
                    seen_version.clone_from(&lease.metadata.resource_version);
                    seen_at = Instant::now();
                }
                holder(lease).is_none() || seen_at.elapsed() > DURATION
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

    /// The name under which this process holds the Lease.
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
        let Ok(result) = timeout(CALL_TIMEOUT, attempt).await else {
            warn!(lease = self.name, "cannot write the Lease: the API server did not answer in time");
            return None;
        };
        result.inspect_err(|error| warn!(lease = self.name, %error, "cannot write the Lease")).ok()
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use http::{Method, Request, Response};
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// An API server that holds one Lease, and refuses a write that is based on an old version of it.
    #[derive(Clone, Default)]
    struct Server(Arc<Mutex<Option<Lease>>>);

    impl Server {
        /// A client, and the switch that cuts it off.
        fn connect(&self) -> (Client, Arc<AtomicBool>) {
            let is_cut = Arc::new(AtomicBool::new(false));
            let (server, switch) = (self.clone(), is_cut.clone());
            let service = tower::service_fn(move |request: Request<Body>| {
                let (server, is_cut) = (server.clone(), is_cut.load(Ordering::Relaxed));
                async move {
                    if is_cut {
                        return Err(std::io::Error::other("no route to the API server"));
                    }
                    let (head, body) = request.into_parts();
                    let (code, answer) = server.answer(&head.method, &body.collect_bytes().await.unwrap());
                    Ok(Response::builder().status(code).body(Body::from(answer.to_string().into_bytes())).unwrap())
                }
            });
            (Client::new(service, "platform"), switch)
        }

        fn answer(&self, method: &Method, body: &[u8]) -> (u16, Value) {
            let refusal = |code: u16, reason| (code, json!({"status": "Failure", "code": code, "reason": reason}));
            let mut stored = self.0.lock();
            if method == Method::GET {
                return stored.as_ref().map_or(refusal(404, "NotFound"), |lease| (200, json!(lease)));
            }
            let mut lease: Lease = serde_json::from_slice(body).unwrap();
            let version = stored.as_ref().and_then(|lease| lease.metadata.resource_version.clone());
            if lease.metadata.resource_version != version {
                return refusal(409, "Conflict");
            }
            let next = version.map_or(1, |version| version.parse::<u32>().unwrap() + 1);
            lease.metadata.resource_version = Some(next.to_string());
            (200, json!(stored.insert(lease)))
        }

        async fn win_within(&self, time: Duration, identity: &str) -> Option<Term> {
            timeout(time, Term::win(self.connect().0, "lease", identity)).await.ok()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_renews_is_never_replaced() {
        let server = Server::default();
        let leader = server.win_within(SECOND, "a").await.unwrap();
        assert!(server.win_within(10 * DURATION, "b").await.is_none());
        assert!(leader.is_current());
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_takes_over_at_once_from_a_leader_that_resigns() {
        let server = Server::default();
        let leader = server.win_within(SECOND, "a").await.unwrap();
        leader.resign().await;
        assert!(!leader.is_current());
        sleep(2 * RENEW_INTERVAL).await;
        assert!(server.win_within(SECOND, "b").await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_is_cut_off_stops_writing_before_it_is_replaced_and_learns_of_it_later() {
        let server = Server::default();
        let (client, is_cut) = server.connect();
        let leader = Term::win(client, "lease", "a").await;
        is_cut.store(true, Ordering::Relaxed);
        let successor = tokio::spawn(Term::win(server.connect().0, "lease", "b"));

        sleep(VALIDITY + SECOND).await;
        assert!(!leader.is_current() && !successor.is_finished());
        let successor = timeout(DURATION, successor).await.unwrap().unwrap();
        assert!(timeout(DURATION, leader.lost()).await.is_err());

        is_cut.store(false, Ordering::Relaxed);
        timeout(2 * RENEW_INTERVAL, leader.lost()).await.unwrap();
        assert!(successor.is_current() && !leader.is_current());
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_goes_on_after_an_outage_in_which_nobody_took_over() {
        let (client, is_cut) = Server::default().connect();
        let leader = Term::win(client, "lease", "a").await;
        is_cut.store(true, Ordering::Relaxed);
        sleep(10 * DURATION).await;
        assert!(!leader.is_current());
        is_cut.store(false, Ordering::Relaxed);
        sleep(2 * RENEW_INTERVAL).await;
        assert!(leader.is_current());
    }

    #[tokio::test(start_paused = true)]
    async fn a_restarted_leader_does_not_wait_for_its_own_lease_to_run_out() {
        let server = Server::default();
        let (client, is_cut) = server.connect();
        Term::win(client, "lease", "a").await;
        is_cut.store(true, Ordering::Relaxed);
        assert!(server.win_within(SECOND, "a").await.is_some());
    }
}
