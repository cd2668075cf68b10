//! What the executor shows of its instances, for statuses and for the housekeeping.

use std::collections::BTreeMap;
use std::sync::Arc;

use meitner_wire::link::Target;

use crate::group::Group;
use crate::{Instance, StartError};

/// The instances of every function at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InstanceSnapshot {
    /// Each target that is wanted, or that was until lately.
    pub functions: BTreeMap<Target, FunctionSnapshot>,
    /// Counts the changes of functions.
    pub version: u64,
}

/// The instances of one target.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSnapshot {
    /// What a new instance would be made of. Absent while none can be planned.
    pub inputs: Option<String>,
    /// Its instances, those that drain included.
    pub instances: Vec<Instance>,
    /// Absent unless it has provisioned concurrency.
    pub provisioned: Option<ProvisionedSnapshot>,
    /// Why none can be planned, or else why the last start failed.
    pub failure: Option<StartError>,
    /// Whether a live or warming Release, or a Function, names it.
    pub is_wanted: bool,
    /// Whether an instance is being started. One of a Release on standby can be, though it is not wanted.
    pub is_starting: bool,
    /// The [`InstanceSnapshot::version`] in which it last changed.
    pub version: u64,
}

/// The provisioned concurrency of one target.
#[derive(Clone, Debug, PartialEq)]
pub struct ProvisionedSnapshot {
    /// How many instances its spec asks for now.
    pub asked: u32,
    /// That number, within the limits.
    pub target: u32,
    /// The names of the ready instances that count towards it.
    pub ready: Vec<String>,
}

/// The targets that may have changed, each as it is now unless it is gone.
pub(crate) type Changes = Vec<(Target, Option<FunctionSnapshot>)>;

impl FunctionSnapshot {
    pub(crate) fn of(group: &Group) -> Self {
        Self {
            inputs: group.inputs.as_ref().ok().cloned(),
            instances: group.instances().cloned().collect(),
            provisioned: group.provisioned_snapshot(),
            failure: group.last_error().cloned(),
            is_wanted: group.departed.is_none(),
            is_starting: group.is_starting(),
            version: 0,
        }
    }
}

impl InstanceSnapshot {
    /// Takes the changes, and returns whether any made a difference. Only then, and if it has a reader, is it copied.
    pub(crate) fn update(snapshot: &mut Arc<Self>, changes: Changes) -> bool {
        let before = snapshot.version;
        for (target, mut new) in changes {
            let old = snapshot.functions.get(&target);
            if let (Some(old), Some(new)) = (old, &mut new) {
                new.version = old.version;
            }
            if old == new.as_ref() {
                continue;
            }
            let Self { functions, version } = Arc::make_mut(snapshot);
            *version += 1;
            match new {
                Some(new) => functions.insert(target, FunctionSnapshot { version: *version, ..new }),
                None => functions.remove(&target),
            };
        }
        snapshot.version != before
    }
}
