//! The set of Releases that one track serves.

use std::sync::Arc;

use crate::release::LoadedRelease;

/// The Releases that one track serves: a Repository's production, or one of its previews.
#[derive(Clone, Debug)]
pub struct ServedTrack {
    /// The last Release that had all of the traffic. Timers, calls by name and plain triggers go to this one.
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

impl ServedTrack {
    /// A track that gives all its traffic to one Release.
    pub fn of(release: Arc<LoadedRelease>) -> Self {
        Self { main: WeightedRelease { release, weight: 100 }, others: Vec::new() }
    }

    /// All of its Releases, the main one first.
    pub fn releases(&self) -> impl Iterator<Item = &WeightedRelease> {
        std::iter::once(&self.main).chain(&self.others)
    }
}
