//! Workflows and topic triggers as they are served, each with the Release that it came from.

use std::sync::Arc;

use meitner_crds::{MessageQueueTrigger, Workflow};

use crate::release::LoadedRelease;

/// A Workflow that runs can be started of.
#[derive(Clone, Debug)]
pub struct ServedWorkflow {
    /// The object, with no status. A plain one has not been validated.
    pub workflow: Arc<Workflow>,
    /// The Release that it came from. A plain or detached Workflow has none.
    pub release: Option<Arc<LoadedRelease>>,
}

/// A valid MessageQueueTrigger that reads a topic of the store.
#[derive(Clone, Debug)]
pub struct ServedTopicTrigger {
    /// The object, with no status.
    pub trigger: Arc<MessageQueueTrigger>,
    /// The Release that it came from. A plain or detached trigger has none.
    pub release: Option<Arc<LoadedRelease>>,
}

impl LoadedRelease {
    /// All of its Workflows, by order of name.
    pub fn workflows(self: &Arc<Self>) -> impl Iterator<Item = ServedWorkflow> {
        self.workflows.iter().cloned().map(|workflow| ServedWorkflow { workflow, release: Some(self.clone()) })
    }

    /// Its Workflow of this name.
    pub fn workflow(self: &Arc<Self>, name: &str) -> Option<ServedWorkflow> {
        let index = self.workflows.binary_search_by(|it| it.metadata.name.as_deref().cmp(&Some(name))).ok()?;
        Some(ServedWorkflow { workflow: self.workflows[index].clone(), release: Some(self.clone()) })
    }

    /// All of its triggers that read a topic of the store.
    pub fn topic_triggers(self: &Arc<Self>) -> impl Iterator<Item = ServedTopicTrigger> {
        self.topic_triggers.iter().cloned().map(|trigger| ServedTopicTrigger { trigger, release: Some(self.clone()) })
    }
}
