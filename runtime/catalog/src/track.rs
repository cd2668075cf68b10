//! The set of Releases that one track serves.

use std::sync::Arc;

use crate::release::LoadedRelease;

/// The Releases that one track serves: a Repository's production, or one of its previews.
#[derive(Clone, Debug)]
pub struct ServedTrack {
    /// The last Release that had all of the traffic. Timers, watches, calls by name and plain triggers go to this one.
    pub main: WeightedRelease,
    /// The Releases that share the track's routes with it.
    pub others: Vec<WeightedRelease>,
}

/// A Release, and its part of its track's traffic.
#[derive(Clone, Debug)]
pub struct WeightedRelease {
    /// The Release.
    pub release: Arc<LoadedRelease>,
    /// Its part, out of the sum of the track's weights.
    pub weight: u32,
}

/// What routers must know of a rollout, besides its weights.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutTerms {
    /// What browsers' cookies are valid for.
    pub id: String,
    /// Whether the live Release answers a GET or a HEAD that the new one fails.
    pub retry_on_previous: bool,
}

/// A Release that its track lists with no traffic. Its functions have no instances until they are called.
#[derive(Clone, Debug)]
pub struct StandbyRelease {
    /// The Release.
    pub release: Arc<LoadedRelease>,
    /// Whether a call that names it reaches it.
    pub takes_calls: bool,
    /// Whether its static sites serve the files that the live ones lack.
    pub serves_files: bool,
}

impl ServedTrack {
    /// The Release that is being rolled out.
    pub fn candidate(&self) -> Option<&WeightedRelease> {
        self.others.iter().find(|other| other.release.rollout.is_some())
    }

    /// A track that gives all its traffic to one Release.
    pub fn of(release: Arc<LoadedRelease>) -> Self {
        Self { main: WeightedRelease { release, weight: 100 }, others: Vec::new() }
    }

    /// All of its Releases, the main one first.
    pub fn releases(&self) -> impl Iterator<Item = &WeightedRelease> {
        std::iter::once(&self.main).chain(&self.others)
    }

    /// Whether it serves the same Releases as `other`, with the same weights and settings.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let mut pairs = self.releases().zip(other.releases());
        self.others.len() == other.others.len()
            && pairs.all(|(a, b)| a.weight == b.weight && a.release.is_same_as(&b.release))
    }
}
