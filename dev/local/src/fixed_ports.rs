//! Lets servers that insist on the same port take turns. In a cluster each has a pod's network to itself.
//!
//! The one that holds the port is drained and stopped, as a pod would be, so no request is lost. Its next request starts
//! it again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use meitner_catalog::{Catalog, ServedFunction};
use meitner_executor::{Instance, Notice, Notices, StartError};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long a server keeps its port at least, which is enough for its Release to go live.
const MIN_TURN: Duration = Duration::from_secs(2);
/// How long anything is waited for: another server's start, or its last requests.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct FixedPorts {
    notices: Notices,
    catalog: watch::Receiver<Arc<Catalog>>,
    holders: Mutex<Vec<Holder>>,
    /// Shared by ordinary starts. One that takes a port over has it alone, so that no other gets there first.
    starts: RwLock<()>,
}

/// An instance whose server ignores `$PORT`.
#[derive(Clone)]
struct Holder {
    instance: Instance,
    port: u16,
    since: Instant,
    /// Cancelled when the port is free again.
    gone: CancellationToken,
}

impl FixedPorts {
    pub fn new(notices: Notices, catalog: watch::Receiver<Arc<Catalog>>) -> Self {
        Self { notices, catalog, holders: Mutex::default(), starts: RwLock::default() }
    }

    /// Records that an instance's server listens at `address`, until the guard is dropped with its process.
    pub fn hold(&self, instance: &Instance, address: SocketAddr) -> DropGuard {
        let (stopped, gone) = (CancellationToken::new(), CancellationToken::new());
        let holder = Holder { instance: instance.clone(), port: address.port(), since: Instant::now(), gone };
        let (guard, freed) = (stopped.clone().drop_guard(), holder.gone.clone().drop_guard());
        tokio::spawn(async move {
            stopped.cancelled().await;
            timeout(MIN_TURN, closed(address)).await.ok();
            drop(freed);
        });
        self.holders.lock().push(holder);
        guard
    }

    /// Starts a server by `launch`, and frees a port for it if it needs one. One that `can_move` seldom does.
    pub async fn start<F: Future<Output = Result<Instance, StartError>>>(
        &self,
        function: &ServedFunction,
        can_move: bool,
        launch: impl Fn() -> F,
    ) -> Result<Instance, StartError> {
        let shared = timeout(PATIENCE, self.starts.read()).await;
        // Another version of the function most likely has the same port, and not every server says why it has failed.
        let is_namesake = |holder: &Holder| holder.instance.target.name == function.target.name;
        let mut failure = None;
        if can_move || self.holders_where(is_namesake).is_empty() {
            match launch().await {
                Err(error) if is_about_a_taken_port(&error.message) => failure = Some(error),
                launched => return launched,
            }
        }
        drop(shared);

        let _alone = timeout(PATIENCE, self.starts.write()).await;
        let rivals = match failure {
            None => self.holders_where(is_namesake),
            Some(failure) => self.holders_blamed_by(failure)?,
        };
        for rival in rivals {
            self.displace(&rival, function).await?;
        }
        launch().await
    }

    fn holders_where(&self, is_wanted: impl Fn(&Holder) -> bool) -> Vec<Holder> {
        let mut holders = self.holders.lock();
        holders.retain(|holder| !holder.gone.is_cancelled());
        holders.iter().filter(|holder| is_wanted(holder)).cloned().collect()
    }

    /// Those whose port a failure names, or else all, as Python's errors name none. With none, the failure stands.
    fn holders_blamed_by(&self, failure: StartError) -> Result<Vec<Holder>, StartError> {
        let named = self.holders_where(|holder| failure.message.contains(&holder.port.to_string()));
        let blamed = if named.is_empty() { self.holders_where(|_| true) } else { named };
        if blamed.is_empty() { Err(failure) } else { Ok(blamed) }
    }

    /// Has `rival` stopped for the sake of `function`, and waits until its port is free.
    async fn displace(&self, rival: &Holder, function: &ServedFunction) -> Result<(), StartError> {
        let target = &function.target;
        let (namespace, name, port) = (&rival.instance.target.namespace, &rival.instance.name, rival.port);
        if rival.instance.target == *target {
            // It may be on its way out. If it is not, a second instance would gain nothing.
            let only_one = format!("its server has the fixed port {port}, so only one instance runs here");
            return timeout(MIN_TURN, rival.gone.cancelled()).await.map_err(|_| StartError::unavailable(only_one));
        }
        rival.gone.run_until_cancelled(sleep_until(rival.since + MIN_TURN)).await;
        if !self.is_wanted(function) {
            return Err(StartError::unavailable("another version of it serves now"));
        }
        // With no executor left, nobody needs to know.
        self.notices.send(Notice::Leaving { namespace: namespace.clone(), name: name.clone() }).ok();
        if timeout(PATIENCE, rival.gone.cancelled()).await.is_err() {
            let cause = format!("it was stopped, as {target} needs its port {port}");
            self.notices.send(Notice::Died { namespace: namespace.clone(), name: name.clone(), cause }).ok();
            timeout(PATIENCE, rival.gone.cancelled()).await.ok();
        }
        Ok(())
    }

    /// Whether a function serves or is about to. A start may have been asked for just before its Release was replaced.
    fn is_wanted(&self, function: &ServedFunction) -> bool {
        let catalog = self.catalog.borrow();
        let is_warming = function.release.as_ref().is_some_and(|own| catalog.warming.iter().any(|it| it.id == own.id));
        is_warming || catalog.all_functions().any(|served| served.target == function.target)
    }
}

async fn closed(address: SocketAddr) {
    while TcpStream::connect(address).await.is_ok() {
        sleep(Duration::from_millis(5)).await;
    }
}

fn is_about_a_taken_port(output: &str) -> bool {
    output.contains("in use") || output.contains("EADDRINUSE")
}
