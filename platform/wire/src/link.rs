//! The protocol between a router and the executor.
//!
//! The executor owns instances and leases their request slots to routers. A router counts requests against its
//! leases, so it needs the executor only to get more. Leases outlive the connection: a router that reconnects says
//! what it holds, and an instance stops only when every holder has let go or died. One lease is a [`SlotGrant`], and has
//! nothing to do with Kubernetes' Lease.
//!
//! In a cluster a router sends a signed `GET` to [`PATH`] with `Upgrade: `[`PROTOCOL`]; after the 101, each message is
//! one line of JSON. `meitner dev` passes the same messages through channels. Messages state levels rather than
//! changes wherever they can, so that two that cross on the wire do no harm.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, LinesCodec};

use crate::api_keys::{KeySource, KeysOrCause};
use crate::rollout::RolloutUsage;

/// The path at which a router asks the executor for a link.
pub const PATH: &str = "/v1/link";
/// The value of that request's `Upgrade` header.
pub const PROTOCOL: &str = "meitner-link/1";
/// A header of the 101: the name under which the executor holds its Lease. It is absent while that may have run out.
///
/// A leader that is cut off from the API server cannot learn that it has been replaced. Its routers learn it by this.
pub const TERM_HEADER: &str = "x-meitner-term";
const MAX_LINE_BYTES: usize = 16 << 20;
/// Each side sends an empty line when it has been silent for this long.
const PING_INTERVAL: Duration = Duration::from_secs(3);
/// A connection that is silent for this long is closed. That alone ends no lease.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// One revision of a function: what a route leads to.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Target {
    /// The namespace that its instances run in.
    pub namespace: String,
    /// The Function's name.
    pub name: String,
    /// A digest of the function's content. Functions of equal content have the same one, whatever their names.
    pub revision: String,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}@{}", self.namespace, self.name, self.revision)
    }
}

/// Names a Release.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct ReleaseId {
    /// The namespace of its Repository.
    pub namespace: String,
    /// The name of the Release object.
    pub name: String,
}

/// Names an instance, also across restarts of the executor. A router has at most one lease on each.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct GrantId(pub u64);

/// A router's right to send requests to one instance.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct SlotGrant {
    /// Names the instance.
    pub id: GrantId,
    /// What the instance runs.
    pub target: Target,
    /// The pod's or process's name.
    pub instance: String,
    /// Where the instance takes requests.
    pub address: SocketAddr,
    /// How many requests may be in flight at once. [`SlotGrant::UNLIMITED`] where a Deployment does the scaling.
    pub slots: u32,
    /// Good for one request in all, after which the router returns it as [`Returned::Spent`].
    pub once: bool,
}

impl SlotGrant {
    /// The number of slots on an instance that takes any number of requests.
    pub const UNLIMITED: u32 = u32::MAX;
}

/// What a router says to the executor.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum ToExecutor {
    /// The first message of a connection. `Serving` and any `Demand` follow it.
    Hello {
        /// The name of the router's pod.
        router: String,
        /// What it holds from an earlier connection.
        leases: Vec<SlotGrant>,
    },
    /// While requests wait: how many slots the router could use in all, in flight plus waiting. Zero once none waits.
    Demand {
        /// What the requests are for.
        target: Target,
        /// The requests in flight, plus those that wait.
        slots: u32,
    },
    /// The router now holds only `keep` slots of the lease, with no more than that in flight. Zero ends the lease.
    Return {
        /// The lease that shrinks.
        lease: GrantId,
        /// How many slots the router still holds.
        keep: u32,
        /// Why it gives up the others.
        why: Returned,
    },
    /// Every live Release in the router's table. Sent after each swap, and after `Hello`.
    Serving {
        /// Those of production and of previews.
        releases: Vec<ReleaseId>,
    },
    /// What happened since the last report. Sent each second in which a request began, ran or ended.
    Usage {
        /// The leases that were used.
        leases: Vec<GrantUsage>,
        /// The Releases that had requests.
        releases: Vec<ReleaseUsage>,
    },
    /// How a rollout goes. Sent for each one after each swap, and each second.
    Rollout(RolloutUsage),
}

/// Why a router gives slots back.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Returned {
    /// The executor asked.
    Recalled,
    /// The target left the route table and its last request has ended, or the router is stopping.
    Unneeded,
    /// The instance has had its one request, or has stopped answering, and is to be replaced.
    Spent,
    /// Connecting failed: the executor should look at the instance before it leases it again.
    Unreachable,
}

/// How much one lease was used since the last report.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct GrantUsage {
    /// The lease.
    pub lease: GrantId,
    /// The most requests that were in flight at once.
    pub peak: u32,
}

/// The requests that one Release has had since the last report.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct ReleaseUsage {
    /// The Release.
    pub release: ReleaseId,
    /// How many ended, less those that the platform or a client made fail.
    pub requests: u64,
    /// Those among them with a status of 500 or above.
    pub errors: u64,
}

/// What the executor says to a router.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum ToRouter {
    /// A new lease, or more slots on one that the router holds. Waiting requests take them before the router reads
    /// the next message, so a `Recall` that follows at once still lets each slot serve one request.
    Grant(SlotGrant),
    /// An instance to fall back on, if the executor goes away while the router has no lease for the target.
    Spare {
        /// What the instance runs.
        target: Target,
        /// The instance, or `None` to withdraw the last offer.
        lease: Option<SlotGrant>,
    },
    /// Start no request past `keep` slots, and `Return` the others as they fall idle.
    Recall {
        /// What the instance runs.
        target: Target,
        /// The lease to shrink.
        lease: GrantId,
        /// How many slots the router may keep.
        keep: u32,
    },
    /// The instance is dead. Forget the lease; `cause` explains the requests that broke with it.
    Revoke {
        /// What the instance ran.
        target: Target,
        /// The lease that ends.
        lease: GrantId,
        /// How the instance died.
        cause: String,
    },
    /// No instance is coming. Requests that wait for the target with no lease to wait on fail with this.
    Refuse {
        /// What the requests are for.
        target: Target,
        /// What kind of error it is.
        why: Refusal,
        /// The cause, for a person.
        message: String,
    },
    /// The router has come back without a Release that went live while it was away, and should read the cluster anew.
    Behind,
    /// The keys of a Secret that routes name. Sent after `Hello`, and whenever they change.
    ApiKeys {
        /// The Secret.
        source: KeySource,
        /// Its keys, which take the place of any earlier ones.
        keys: KeysOrCause,
    },
    /// Every Secret whose keys the executor keeps current. A router may forget the others.
    KeySources {
        /// They are sorted.
        in_use: Vec<KeySource>,
    },
}

/// Why a function gets no instance.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Refusal {
    /// The function's code or settings are at fault: it does not load, or something that it names is missing.
    Broken,
    /// The platform cannot start an instance now.
    Unavailable,
    /// An instance was begun, and did not start within the function's time limit.
    TimedOut,
}

/// One end of a link.
pub struct Channel<Out, In> {
    /// Takes messages for the other end.
    pub sender: UnboundedSender<Out>,
    /// Gives the other end's messages, until the link is closed.
    pub receiver: UnboundedReceiver<In>,
}

impl<Out, In> Channel<Out, In> {
    /// Makes both ends of a link within one process.
    pub fn pair() -> (Self, Channel<In, Out>) {
        let (sender, far_receiver) = unbounded_channel();
        let (far_sender, receiver) = unbounded_channel();
        (Self { sender, receiver }, Channel { sender: far_sender, receiver: far_receiver })
    }
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Channel<Out, In> {
    /// Makes the near end of a link across `stream`. A peer that stalls is dropped, which bounds what can queue for it.
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (near, Channel { sender, mut receiver }) = Self::pair();
        let (reader, mut writer) = tokio::io::split(stream);
        let read = async move {
            let mut lines = FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES));
            while let Ok(Some(Ok(line))) = timeout(IDLE_TIMEOUT, lines.next()).await {
                // Pings, and messages of a later version, are passed over.
                if serde_json::from_str(&line).is_ok_and(|message| sender.send(message).is_err()) {
                    return;
                }
            }
        };
        let write = async move {
            let mut batch = Vec::new();
            while timeout(PING_INTERVAL, receiver.recv_many(&mut batch, 256)).await != Ok(0) {
                let lines: Vec<_> =
                    batch.drain(..).filter_map(|message| serde_json::to_string(&message).ok()).collect();
                let text = lines.join("\n") + "\n";
                if !matches!(timeout(IDLE_TIMEOUT, writer.write_all(text.as_bytes())).await, Ok(Ok(()))) {
                    return;
                }
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                () = read => {}
                () = write => {}
            }
        });
        near
    }
}
