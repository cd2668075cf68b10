//! The one interface behind which code runs.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use meitner_catalog::ServedFunction;
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::{self, Fault};
use meitner_wire::link::{GrantId, Refusal, Target};
use tokio::sync::mpsc::UnboundedSender;

pub trait Backend: Send + Sync + 'static {
    /// All that it takes to start an instance.
    type Plan: Clone + Send + Sync + 'static;
    /// What the plans of one pass have in common.
    type Memo: Default;

    /// Looks at caches only. It is called for every function when the catalog changes, and after [`Notice::Inputs`].
    /// With [`StartError::pending`] the last plan stays in force.
    fn plan(&self, function: &ServedFunction, memo: &mut Self::Memo) -> Result<Planned<Self::Plan>, StartError>;

    /// Starts an instance, within the function's time limit. One that scales by itself begins at `size` pods.
    fn start(&self, plan: Self::Plan, size: u32) -> impl Future<Output = Result<Instance, StartError>> + Send;

    /// Whether the instance would answer a request.
    fn check(&self, instance: &Instance) -> impl Future<Output = bool> + Send;

    /// No router holds the instance.
    fn stop(&self, instance: &Instance);

    /// A function that scales by itself is idle, and can go back to its least size.
    fn scale_down(&self, _plan: &Self::Plan) {}
}

pub struct Planned<P> {
    /// A digest of what an instance takes from outside the function's revision. A change replaces the instances.
    pub inputs: String,
    pub sharing: Sharing,
    pub plan: P,
}

/// How a function's instances take requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Each takes `requestsPerPod`, and more are started as requests wait.
    Slots,
    /// The same, and one is always there, as it costs no pod.
    Resident,
    /// One takes them all, and is never reaped.
    One,
    /// They take any number, and something else decides how many there are.
    Scaled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// A pod's or a process's.
    pub name: String,
    pub address: SocketAddr,
    pub target: Target,
    pub inputs: String,
}

impl Instance {
    pub(crate) fn id(&self) -> GrantId {
        let digest = sha256_of_json(&(&self.name, &self.target, &self.inputs));
        GrantId(u64::from_str_radix(&digest[..15], 16).expect("a digest is hex"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StartError {
    pub why: Refusal,
    pub message: String,
    /// What it means for the function's last plan, and for its Release.
    pub effect: Effect,
}

/// What follows from a [`StartError`], besides that no instance starts now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The last plan is void, and a Release that needs the function does not go live.
    Blocks,
    /// Something is not known yet, so the last plan stays in force.
    Pending,
    /// This backend cannot run such a function at all. Its Release goes live without proof of it.
    Unsupported,
}

impl StartError {
    /// Something is being read or built. Unlike a thing that is gone, that does not outdate what was known of it.
    pub fn pending(message: impl Into<String>) -> Self {
        Self { effect: Effect::Pending, ..Self::unavailable(message) }
    }

    /// The function needs what this backend lacks, as a container function does on a laptop.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self { effect: Effect::Unsupported, ..Self::broken(message) }
    }

    pub fn broken(message: impl Into<String>) -> Self {
        Self { why: Refusal::Broken, message: message.into(), effect: Effect::Blocks }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { why: Refusal::Unavailable, message: message.into(), effect: Effect::Blocks }
    }

    pub fn timed_out(message: impl Into<String>) -> Self {
        Self { why: Refusal::TimedOut, message: message.into(), effect: Effect::Blocks }
    }
}

impl From<fetcher::ClaimError> for StartError {
    fn from(failure: fetcher::ClaimError) -> Self {
        match failure.fault {
            Fault::Code | Fault::RuntimeDied => Self::broken(failure.message),
            _ => Self::unavailable(failure.message),
        }
    }
}

/// What a backend sees happen.
#[derive(Debug)]
pub enum Notice {
    /// Something that plans are made from has changed.
    Inputs,
    /// An instance that no `start` returned. It is checked before it is used, and may be told of more than once.
    Found(Instance),
    /// The instances of this name will stop soon.
    Leaving {
        namespace: String,
        name: String,
    },
    Died {
        namespace: String,
        name: String,
        cause: String,
    },
    /// The routers that exist, and those among them that are ready. Any other holds nothing.
    Routers {
        alive: BTreeSet<String>,
        ready: BTreeSet<String>,
    },
}

pub type Notices = UnboundedSender<Notice>;
