//! What a kind of trigger must provide, and what the task of one trigger works with.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::object::HasSpec;
use meitner_catalog::Key;
use meitner_cluster::key_of;
use meitner_crds::validate::Validate;
use meitner_crds::{Bundle, FunctionReference};
use tokio_util::sync::CancellationToken;

use crate::context::TriggerContext;
use crate::record::{Reason, Record, State};

/// A kind of object that calls a function.
pub(crate) trait Trigger:
    Resource<DynamicType = ()> + HasSpec + Validate + Clone + PartialEq + Send + Sync + 'static
{
    /// The triggers of this kind in a Release.
    fn all_in(bundle: &Bundle) -> &[Self];

    /// A trigger with no status.
    fn with_spec(metadata: ObjectMeta, spec: &Self::Spec) -> Self;

    /// The function that it calls, or the Workflow that it starts.
    fn function(&self) -> &FunctionReference;

    /// Whether what it starts or reads is kept in the durable store.
    fn needs_store(&self) -> bool {
        self.function().workflow().is_some()
    }

    /// Whether it is another trigger once its plain object has been deleted and made again.
    fn depends_on_uid(&self) -> bool {
        false
    }
}

/// One trigger while it runs.
#[derive(Clone)]
pub(crate) struct TriggerTask<K> {
    pub trigger: Arc<K>,
    pub context: TriggerContext,
    pub record: Record,
    /// Once this is cancelled, the task begins nothing new, and ends what has begun.
    pub stop: CancellationToken,
}

impl<K: Trigger> TriggerTask<K> {
    pub fn key(&self) -> Key {
        key_of(&*self.trigger)
    }

    /// Says in its status that the trigger runs, and what it does.
    pub fn set_running(&self, message: String) {
        self.record.entries().state = State::Running(message);
    }

    /// Says in its status why the trigger does not run, for a failure that has been reported already.
    pub fn set_not_running(&self, reason: Reason, message: String) {
        self.record.entries().state = State::NotRunning(reason, message);
    }

    /// Logs a failure, and keeps it as the trigger's last error.
    pub fn report_failure(&self, message: &str) {
        (self.context.on_failure)(&K::kind(&()), &self.key(), message);
        self.record.entries().last_error = Some((Timestamp::now(), message.to_owned()));
    }

    /// Reports a failure that keeps the trigger from running.
    pub fn halt(&self, reason: Reason, message: String) {
        self.report_failure(&message);
        self.set_not_running(reason, message);
    }
}
