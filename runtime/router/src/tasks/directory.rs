//! What background work needs of a catalog: its Workflows, who reads each topic, and the limits of each keyspace.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use meitner_catalog::{Catalog, Key, LoadedRelease, ServedWorkflow};
use meitner_crds::{MessageQueueTrigger, StateSettings, owner};
use meitner_store_protocol::Scope;
use meitner_store_protocol::jobs::Destination;
use meitner_store_protocol::state::Keyspace;
use meitner_store_protocol::topics::Subscriber;
use meitner_wire::calls::Grant;

use crate::rollout::Side;
use crate::snapshot::Snapshot;

/// The part of a [`Snapshot`] that is for background work.
#[derive(Default)]
pub(crate) struct Directory {
    /// The main Release of each track.
    live: HashMap<Scope, Arc<LoadedRelease>>,
    /// The Workflow that each name stands for. It is never a preview's.
    workflows: BTreeMap<Key, Arc<ServedWorkflow>>,
    /// By namespace and topic.
    subscribers: HashMap<Key, Vec<Subscriber>>,
    /// What each function with `state` says of its keyspace, by namespace and keyspace.
    keyspaces: HashMap<Key, Vec<(Scope, StateLimits)>>,
}

/// What a write to a keyspace is held to.
#[derive(Clone, Copy)]
pub(super) struct StateLimits {
    pub max_value_bytes: usize,
    pub max_keys: u64,
    pub default_ttl: Option<Duration>,
}

/// The scope of an object in a namespace, which came from a Release or is plain.
pub(super) fn scope_of(namespace: &str, release: Option<&LoadedRelease>) -> Scope {
    Scope::new(namespace, release.map(|loaded| loaded.release.spec.repository.as_str()))
}

/// The scope of the function that holds a grant.
pub(super) fn scope_of_grant(grant: &Grant) -> Scope {
    Scope::new(&grant.namespace, grant.track.as_deref())
}

/// The scope of a Workflow's runs.
pub(super) fn scope_of_workflow(served: &ServedWorkflow) -> Scope {
    match &served.release {
        Some(release) => scope_of(release.run_namespace(), Some(release)),
        None => scope_of(&served.workflow.namespace().unwrap_or_default(), None),
    }
}

impl Directory {
    pub fn new(catalog: &Catalog) -> Self {
        let mut this = Self { workflows: catalog.workflows.clone(), ..Self::default() };
        for catalog in std::iter::once(catalog).chain(catalog.previews.values()) {
            for track in &catalog.tracks {
                let main = &track.main.release;
                this.live.insert(scope_of(main.run_namespace(), Some(main)), main.clone());
            }
            for ((namespace, _), served) in &catalog.topic_triggers {
                let subscriber = subscriber(scope_of(namespace, served.release.as_deref()), &served.trigger);
                let topic = served.trigger.spec.topic.clone();
                this.subscribers.entry((namespace.clone(), topic)).or_default().push(subscriber);
            }
        }
        for served in catalog.all_functions() {
            let (spec, target) = (&served.function.spec, &served.target);
            let Some(settings) = spec.state_settings() else { continue };
            let claim = (scope_of(&target.namespace, served.release.as_deref()), StateLimits::of(&settings));
            this.keyspaces.entry((target.namespace.clone(), spec.keyspace(&target.name))).or_default().push(claim);
        }
        this
    }

    /// The triggers that get what a scope publishes to a topic.
    pub(super) fn subscribers(&self, scope: &Scope, topic: &str) -> Vec<Subscriber> {
        let all = self.subscribers.get(&(scope.namespace.clone(), topic.to_owned())).into_iter().flatten();
        all.filter(|subscriber| scope.shares_with(&subscriber.scope)).cloned().collect()
    }

    /// The smallest of a function's own limits and those of all others that name its keyspace.
    pub(super) fn state_limits(&self, keyspace: &Keyspace, own: &StateSettings) -> StateLimits {
        let all = self.keyspaces.get(&(keyspace.scope.namespace.clone(), keyspace.name.clone())).into_iter().flatten();
        let shared = all.filter(|(scope, _)| keyspace.scope.shares_with(scope));
        shared.fold(StateLimits::of(own), |smallest, (_, limits)| smallest.min(*limits))
    }
}

impl StateLimits {
    fn of(settings: &StateSettings) -> Self {
        Self {
            max_value_bytes: usize::try_from(settings.max_value_bytes()).unwrap_or(usize::MAX),
            max_keys: settings.max_keys(),
            default_ttl: settings.default_ttl(),
        }
    }

    fn min(self, other: Self) -> Self {
        Self {
            max_value_bytes: self.max_value_bytes.min(other.max_value_bytes),
            max_keys: self.max_keys.min(other.max_keys),
            default_ttl: self.default_ttl.into_iter().chain(other.default_ttl).min(),
        }
    }
}

fn subscriber(scope: Scope, trigger: &MessageQueueTrigger) -> Subscriber {
    let spec = &trigger.spec;
    let unless_empty = |topic: &str| if topic.is_empty() { None } else { Some(topic.to_owned()) };
    Subscriber {
        scope,
        trigger: trigger.name_any(),
        to: match spec.functionref.workflow() {
            Some(workflow) => Destination::Workflow(workflow.to_owned()),
            None => Destination::Function(spec.functionref.name.clone()),
        },
        content_type: spec.content_type.clone(),
        max_retries: u32::try_from(spec.max_retries).unwrap_or(0),
        response_topic: unless_empty(&spec.resp_topic),
        error_topic: unless_empty(&spec.error_topic),
    }
}

impl Snapshot {
    /// The Workflow that a name stands for in a namespace. It is never a preview's.
    pub(super) fn workflow(&self, namespace: &str, name: &str) -> Option<ServedWorkflow> {
        self.directory
            .workflows
            .get(&(namespace.to_owned(), name.to_owned()))
            .map(|served| ServedWorkflow::clone(served))
    }

    /// A scope's own Workflow: that of the given Release, or else of its live one. Plain objects own their namespace.
    pub(super) fn own_workflow(
        &self,
        scope: &Scope,
        release: Option<&Arc<LoadedRelease>>,
        name: &str,
    ) -> Option<ServedWorkflow> {
        let named = if scope.is_preview() { None } else { self.workflow(&scope.namespace, name) };
        if scope.track.is_empty() {
            return named;
        }
        let own = match release {
            Some(release) => release.workflow(name),
            // Only the new Release's code would start a Workflow that the live one lacks.
            None => {
                let live = self.directory.live.get(scope).and_then(|live| live.workflow(name));
                live.or_else(|| self.rollout_on(&scope.namespace, &scope.track)?.new.workflow(name))
            }
        }?;
        Some(named.filter(|named| owner::is_detached(&named.workflow.metadata)).unwrap_or(own))
    }

    /// The Workflow that a destination or a topic's trigger names: its scope's own, or else another owner's in its namespace.
    pub(super) fn declared_workflow(
        &self,
        scope: &Scope,
        release: Option<&Arc<LoadedRelease>>,
        name: &str,
    ) -> Option<ServedWorkflow> {
        self.own_workflow(scope, release, name).or_else(|| {
            let other = self.workflow(&scope.namespace, name)?;
            if may_stand_in(scope, &scope_of_workflow(&other)) { Some(other) } else { None }
        })
    }

    /// Draws between a live Workflow and its namesake in the Release that is being rolled out, if there is one.
    pub(super) fn draw_workflow(&self, live: ServedWorkflow) -> ServedWorkflow {
        let placement = live.release.as_ref().and_then(|release| self.placement_of(&release.id));
        let drawn = placement.filter(|placement| placement.rollout.draw() == Side::New);
        drawn.and_then(|placement| placement.rollout.new.workflow(&live.workflow.name_any())).unwrap_or(live)
    }
}

/// Whether work of a scope may go to an object of another, when its own Release has none of that name.
///
/// A preview touches nothing outside itself, and no work sees two commits of one track.
pub(super) fn may_stand_in(scope: &Scope, other: &Scope) -> bool {
    !scope.is_preview() && (scope.track.is_empty() || scope.track != other.track)
}
