//! Keeps one task running for each trigger of a kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use kube::api::ObjectMeta;
use meitner_catalog::{Catalog, Key};
use meitner_cluster::key_of;
use meitner_crds::owner;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::error;

use crate::context::{NO_STORE, TriggerContext};
use crate::record::{Reason, Record};
use crate::task::{Trigger, TriggerTask};

/// The running triggers of one kind.
pub(crate) struct TriggerSet<K> {
    pub members: BTreeMap<Key, Member<K>>,
    context: TriggerContext,
    run: Box<dyn Fn(TriggerTask<K>) -> BoxFuture<'static, ()> + Send + Sync>,
}

/// A trigger that has been started. Dropping it tells its task to stop.
pub(crate) struct Member<K> {
    pub trigger: Arc<K>,
    pub record: Record,
    stop: Option<DropGuard>,
    handle: JoinHandle<()>,
}

impl<K: Trigger> TriggerSet<K> {
    /// An empty set. `run` is the whole life of one trigger.
    pub fn new(
        context: TriggerContext,
        run: impl Fn(TriggerTask<K>) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self { members: BTreeMap::new(), context, run: Box::new(run) }
    }

    /// Starts and stops tasks to match the catalog and the plain triggers.
    ///
    /// A trigger that has not changed runs on. One that has starts once its predecessor has ended.
    pub fn follow(&mut self, catalog: &Catalog, plain: &[Arc<K>]) {
        let mut before = std::mem::take(&mut self.members);
        for (key, trigger) in wanted(catalog, plain) {
            let member = match before.remove(&key) {
                Some(member) if *member.trigger == trigger => member,
                predecessor => self.start(trigger.into(), predecessor.map(|member| member.handle)),
            };
            self.members.insert(key, member);
        }
    }

    /// Stops every task, and waits for it. The records stay, for a last status.
    pub async fn stop(&mut self) {
        for member in self.members.values_mut() {
            member.stop = None;
        }
        for member in self.members.values_mut() {
            join(&mut member.handle).await;
        }
    }

    fn start(&self, trigger: Arc<K>, predecessor: Option<JoinHandle<()>>) -> Member<K> {
        let record = Record::default();
        let stop = CancellationToken::new();
        let context = self.context.clone();
        let task = TriggerTask { trigger: trigger.clone(), context, record: record.clone(), stop: stop.clone() };
        let work = match trigger.validate() {
            Ok(()) if trigger.needs_store() && self.context.store.is_none() => {
                task.halt(Reason::NoStore, NO_STORE.to_owned());
                None
            }
            Ok(()) => Some((self.run)(task)),
            Err(error) => {
                task.halt(Reason::Invalid, error.to_string());
                None
            }
        };
        let handle = tokio::spawn(async move {
            if let Some(mut predecessor) = predecessor {
                join(&mut predecessor).await;
            }
            if let Some(work) = work {
                work.await;
            }
        });
        Member { trigger, record, stop: Some(stop.drop_guard()), handle }
    }
}

async fn join(handle: &mut JoinHandle<()>) {
    if let Err(error) = handle.await {
        error!(%error, "a trigger's task did not end by itself");
    }
}

/// The triggers that are to run, each with only what decides how it runs.
///
/// They are the plain ones and those of each track's main Release, so that a track with two Releases fires once.
fn wanted<K: Trigger>(catalog: &Catalog, plain: &[Arc<K>]) -> BTreeMap<Key, K> {
    let plain: BTreeMap<_, _> = plain.iter().map(|object| (key_of(&**object), &**object)).collect();
    let released = catalog.tracks.iter().flat_map(|track| K::all_in(&track.main.release.other_resources));
    let mut all: BTreeMap<_, _> = released.map(|trigger| (key_of(trigger), trigger)).collect();
    for (key, object) in &plain {
        if catalog.is_plain(object.meta()) && (owner::is_detached(object.meta()) || !all.contains_key(key)) {
            all.insert(key.clone(), object);
        }
    }
    let mut wanted = BTreeMap::new();
    for (key, trigger) in all {
        let (namespace, name) = key.clone();
        let mut metadata = ObjectMeta { namespace: Some(namespace), name: Some(name), ..ObjectMeta::default() };
        if trigger.depends_on_uid() {
            // Only the plain copy has a UID, and it is applied after the switch.
            let Some(copy) = plain.get(&key) else { continue };
            metadata.uid.clone_from(&copy.meta().uid);
        }
        wanted.insert(key, K::with_spec(metadata, trigger.spec()));
    }
    wanted
}

#[cfg(test)]
mod tests {
    use meitner_catalog::{LoadedRelease, ServedTrack, WeightedRelease};
    use meitner_crds::{Bundle, Release, TimeTrigger};
    use meitner_wire::auth::Keyring;
    use prometheus_client::registry::Registry;
    use serde_json::{from_value, json};

    use super::*;
    use crate::record::State;

    fn release(cron: &str, weight: u32) -> WeightedRelease {
        let timer = from_value(json!({"metadata": {"name": "report"}, "spec": {"cron": cron}})).unwrap();
        let bundle = Bundle { time_triggers: vec![timer], ..Bundle::default() };
        WeightedRelease { release: Arc::new(LoadedRelease::new(Release::default(), bundle)), weight }
    }

    #[tokio::test]
    async fn a_trigger_that_needs_the_store_does_not_run_without_one() {
        let keyring = Keyring::new(b"key", None);
        let context = TriggerContext::new(keyring, String::new(), &mut Registry::default(), |_, _, _| {});
        let mut timers = TriggerSet::<TimeTrigger>::new(context, |_| Box::pin(async {}));
        let plain = [
            ("async", json!({"cron": "@daily", "functionref": {"name": "f"}, "invocationMode": "async"})),
            ("call", json!({"cron": "@daily", "functionref": {"name": "f"}})),
            ("run", json!({"cron": "@daily", "functionref": {"workflow": "w"}})),
        ];
        let plain = plain.map(|(name, spec)| Arc::new(TimeTrigger::new(name, from_value(spec).unwrap())));
        timers.follow(&Catalog::default(), &plain);
        let lacks_store = |member: &Member<TimeTrigger>| {
            matches!(member.record.entries().state, State::NotRunning(Reason::NoStore, _))
        };
        assert_eq!(Vec::from_iter(timers.members.values().map(lacks_store)), [true, false, true]);
    }

    #[test]
    fn a_track_with_two_releases_runs_the_timers_of_its_main_one() {
        let track = ServedTrack { main: release("@daily", 10), others: vec![release("@hourly", 90)] };
        let timers = wanted::<TimeTrigger>(&Catalog::of_tracks(vec![track], Vec::new()), &[]);
        assert_eq!(Vec::from_iter(timers.values().map(|timer| &timer.spec.cron)), ["@daily"]);
    }
}
