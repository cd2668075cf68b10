//! The one interface behind which code runs.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::time::Duration;

use meitner_catalog::ServedFunction;
use meitner_wire::api_keys::{KeySource, KeysOrCause};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::{self, Fault};
use meitner_wire::link::{GrantId, Refusal, Target};
use tokio::sync::mpsc::UnboundedSender;

/// Starts and stops instances: pods in a cluster, or child processes.
pub trait Backend: Send + Sync + 'static {
    /// All that it takes to start an instance.
    type Plan: Clone + Send + Sync + 'static;
    /// What the plans of one pass have in common.
    type Memo: Default;

    /// Works out how to start a function's instances, from caches only.
    ///
    /// It is called when the catalog changes or a notice says so, for each function whose plan cannot be carried over.
    /// After a [`StartError::pending`] the last plan stays in force.
    fn plan(&self, function: &ServedFunction, memo: &mut Self::Memo) -> Result<Planned<Self::Plan>, StartError>;

    /// The last plan of a function's target, if planning again would give the same.
    ///
    /// Since it was made there has been no [`Notice::Inputs`], and a [`Notice::Package`] only for `changed_packages`.
    fn carry_over(
        &self,
        _plan: &Self::Plan,
        _function: &ServedFunction,
        _changed_packages: &HashSet<String>,
    ) -> Option<Self::Plan> {
        None
    }

    /// Tries whether functions of one Release load, in a way that costs less than an instance of each.
    ///
    /// It returns the targets of those that did. Of the others nothing is known, and each is then started as usual.
    fn prove(&self, _plans: Vec<Self::Plan>) -> impl Future<Output = Vec<Target>> + Send {
        std::future::ready(Vec::new())
    }

    /// Starts an instance, within the function's time limit. One that scales by itself begins at `size` pods.
    fn start(&self, plan: Self::Plan, size: u32) -> impl Future<Output = Result<Instance, StartError>> + Send;

    /// Whether the instance would answer a request.
    fn check(&self, instance: &Instance) -> impl Future<Output = bool> + Send;

    /// Stops an instance that no router holds.
    fn stop(&self, instance: &Instance);

    /// The API keys in a Secret that a trigger names, from caches only. `None` while the Secret is being read.
    ///
    /// It is called whenever functions are planned.
    fn api_keys(&self, source: &KeySource) -> Option<KeysOrCause>;

    /// Takes an idle function that scales by itself back to its least size.
    fn scale_down(&self, _plan: &Self::Plan) {}
}

/// A backend's plan for one function, with what the ledger must know of it.
pub struct Planned<P> {
    /// A digest of what an instance takes from outside the function's revision. A change replaces the instances.
    pub inputs: String,
    /// How its instances take requests.
    pub sharing: Sharing,
    /// What [`Backend::start`] will be given.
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

/// A function that is loaded and listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The name of its pod or process, which other instances may share.
    pub name: String,
    /// Where it takes requests.
    pub address: SocketAddr,
    /// What it runs.
    pub target: Target,
    /// The [`Planned::inputs`] that it was started from.
    pub inputs: String,
}

impl Instance {
    /// Names it to routers. A new executor works out the same id.
    pub(crate) fn id(&self) -> GrantId {
        let digest = sha256_of_json(&(&self.name, &self.target, &self.inputs));
        GrantId(u64::from_str_radix(&digest[..15], 16).expect("a digest is hex"))
    }
}

/// Why a function cannot be planned or started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StartError {
    /// What routers are told, which decides the status of their answer.
    pub why: Refusal,
    /// The cause, for a person.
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
    /// The platform is in trouble. A Release that needs the function waits for as long as that lasts.
    Waits,
    /// The same, where the trouble is a full quota or full nodes.
    NoRoom,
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

    /// The function's code or settings are at fault.
    pub fn broken(message: impl Into<String>) -> Self {
        Self { why: Refusal::Broken, message: message.into(), effect: Effect::Blocks }
    }

    /// The platform cannot start an instance now, through no fault of the function's.
    pub fn waits(message: impl Into<String>) -> Self {
        Self { effect: Effect::Waits, ..Self::unavailable(message) }
    }

    /// There is no room for another pod.
    pub fn no_room(message: impl Into<String>) -> Self {
        Self { effect: Effect::NoRoom, ..Self::unavailable(message) }
    }

    /// Whether it should pass with no change to the function.
    pub(crate) fn is_the_platforms(&self) -> bool {
        matches!(self.effect, Effect::Pending | Effect::Waits | Effect::NoRoom)
    }

    /// Something that the function needs is missing, and may yet come.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self { why: Refusal::Unavailable, message: message.into(), effect: Effect::Blocks }
    }

    /// An instance did not start within the function's time limit.
    pub fn timed_out(message: impl Into<String>) -> Self {
        Self { why: Refusal::TimedOut, message: message.into(), effect: Effect::Blocks }
    }
}

impl From<fetcher::ClaimError> for StartError {
    fn from(failure: fetcher::ClaimError) -> Self {
        match failure.fault {
            Fault::Code | Fault::RuntimeDied => Self::broken(failure.message),
            _ => Self::waits(failure.message),
        }
    }
}

/// What a backend sees happen.
#[derive(Debug)]
pub enum Notice {
    /// Something that plans are made from has changed.
    Inputs,
    /// A Package of this name has changed. Unlike other inputs, that concerns few functions.
    Package(String),
    /// An instance that no `start` returned. It is checked before it is used, and may be told of more than once.
    Found(Instance),
    /// A start that is under way is held up.
    Blocked {
        /// What it is to run.
        target: Target,
        /// What it waits for.
        error: StartError,
    },
    /// A pod has no room in this namespace, and idle instances should give way. It comes again while that lasts.
    RoomWanted(String),
    /// The instances of this name will be stopped, and may serve until others have taken their place.
    Evicted {
        /// The namespace that they run in.
        namespace: String,
        /// The name of their pod.
        name: String,
        /// How much longer they may be given requests.
        within: Duration,
    },
    /// The instances of this name will stop soon, and should be given no more requests.
    Leaving {
        /// The namespace that they run in.
        namespace: String,
        /// The name of their pod or process.
        name: String,
    },
    /// The instances of this name have stopped.
    Died {
        /// The namespace that they ran in.
        namespace: String,
        /// The name of their pod or process.
        name: String,
        /// How it ended, for the requests that broke with it.
        cause: String,
    },
    /// The routers that exist. Any other holds nothing.
    Routers {
        /// Those whose process may still run.
        alive: BTreeSet<String>,
        /// Those among them that take requests.
        ready: BTreeSet<String>,
    },
}

/// Where a backend sends its notices.
pub type Notices = UnboundedSender<Notice>;
