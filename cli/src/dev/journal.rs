//! What `meitner dev` has deployed, in the forms that the web page knows from a cluster.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_api::types::Build;
use meitner_catalog::LoadedRelease;
use meitner_crds::condition::{Health, time};
use meitner_crds::{Phase, Release, ReleaseStatus, RollbackRequest};

const KEPT: usize = 20;
const MAX_LOG_BYTES: usize = 16 << 10;

/// Oldest first.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<VecDeque<Entry>>>);

#[derive(Clone)]
pub struct Entry {
    pub release: Release,
    pub builds: Vec<Build>,
    /// Once it has been live.
    pub loaded: Option<Arc<LoadedRelease>>,
}

impl Entry {
    pub fn status(&mut self) -> &mut ReleaseStatus {
        self.release.status.get_or_insert_default()
    }

    pub fn enter(&mut self, phase: Phase, message: &str) {
        let health = match phase {
            Phase::Live => Health::Ready,
            Phase::Building | Phase::Warming => Health::Reconciling,
            Phase::Failed => Health::Stalled,
            Phase::Superseded | Phase::Cancelled => Health::Retired,
        };
        self.status().phase = phase;
        health.state(&mut self.status().conditions, &phase.to_string(), message, None, Timestamp::now());
        let running = self.builds.iter_mut().filter(|build| build.state == "running");
        running.for_each(|build| build.state = if phase == Phase::Warming { "succeeded" } else { "failed" }.into());
    }
}

impl Journal {
    pub fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Cancels the one that was under way.
    pub fn begin(&self, mut release: Release) {
        release.metadata.creation_timestamp = Some(time(Timestamp::now()));
        let mut entries = self.entries();
        let unfinished = entries.iter_mut().filter(|it| matches!(it.release.phase(), Phase::Building | Phase::Warming));
        unfinished.for_each(|entry| entry.enter(Phase::Cancelled, "newer files took its place"));
        if let Some(oldest) =
            entries.iter().position(|it| it.release.phase() != Phase::Live).filter(|_| entries.len() >= KEPT)
        {
            entries.remove(oldest);
        }
        let mut entry = Entry { release, builds: Vec::new(), loaded: None };
        entry.enter(Phase::Building, "reading and building");
        entries.push_back(entry);
    }

    /// Changes the one that is under way.
    pub fn note(&self, change: impl FnOnce(&mut Entry)) {
        self.entries().back_mut().map(change);
    }

    pub fn build_begins(&self, function: &str) {
        self.note(|entry| {
            entry.builds.iter_mut().for_each(|build| build.state = "succeeded".into());
            entry.builds.push(Build { function: function.to_owned(), state: "running".into(), ..Build::default() });
        });
    }

    pub fn build_prints(&self, line: &str) {
        self.note(|entry| {
            let Some(Build { log, .. }) = entry.builds.last_mut() else { return };
            log.extend([line, "\n"]);
            log.drain(..log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES)));
        });
    }

    pub fn switch(&self, live: &Arc<LoadedRelease>, rollback: Option<RollbackRequest>) {
        let mut entries = self.entries();
        for entry in entries.iter_mut().filter(|it| it.release.spec.repository == live.release.spec.repository) {
            if entry.release.name_any() == live.id.name {
                entry.enter(Phase::Live, "it is serving");
                (entry.status().live_since, entry.status().rolled_back) = (Some(time(Timestamp::now())), None);
                entry.loaded = Some(live.clone());
            } else if entry.release.phase() == Phase::Live {
                entry.enter(Phase::Superseded, "another Release took its place");
                entry.status().rolled_back.clone_from(&rollback);
            }
        }
    }

    pub fn loaded(&self, name: &str) -> Option<Arc<LoadedRelease>> {
        self.entries().iter().find(|entry| entry.release.name_any() == name)?.loaded.clone()
    }
}
