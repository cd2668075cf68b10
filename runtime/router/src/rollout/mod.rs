//! A track's two Releases during a rollout: which of them takes a request, and how each one's functions answer.

mod call;
pub(crate) mod cookie;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use meitner_catalog::{LoadedRelease, RolloutTerms, ServedTrack};
use meitner_wire::auth::Keyring;
use meitner_wire::rollout::{CookieTokens, FunctionUsage, RolloutUsage};
use parking_lot::Mutex;

/// One of the two Releases of a rollout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Old,
    New,
}

/// One step of one rollout.
pub(crate) struct Rollout {
    pub old: Arc<LoadedRelease>,
    pub new: Arc<LoadedRelease>,
    /// The new Release's percentage.
    pub weight: u32,
    terms: RolloutTerms,
    /// A router with no key gives out no cookies.
    tokens: Option<Tokens>,
    /// The calls of each changed function since the last report.
    counts: HashMap<String, Mutex<FunctionUsage>>,
    platform_failed: AtomicBool,
}

struct Tokens {
    old: CookieTokens,
    new: CookieTokens,
}

/// The side of a rollout that a table, or a request, is on.
#[derive(Clone)]
pub(crate) struct Placement {
    pub rollout: Arc<Rollout>,
    pub side: Side,
}

/// What decides a request's side before its lot does.
#[derive(Clone, Copy, Default)]
pub(crate) enum Preference<'a> {
    #[default]
    None,
    /// The value of its cookie.
    Cookie(&'a str),
    /// The new Release has failed it.
    Old,
}

impl Rollout {
    /// A track's rollout, if it has one. One of `earlier` that is at the same step goes on counting.
    pub fn of(track: &ServedTrack, earlier: &[Arc<Self>], keyring: Option<&Keyring>) -> Option<Arc<Self>> {
        let candidate = track.candidate()?;
        let (old, new, weight) = (&track.main.release, &candidate.release, candidate.weight);
        let terms = new.rollout.clone()?;
        let is_same =
            |it: &&Arc<Self>| it.old.id == old.id && it.new.id == new.id && it.weight == weight && it.terms == terms;
        if let Some(same) = earlier.iter().find(is_same) {
            return Some(same.clone());
        }
        let sign = |keyring, side| CookieTokens::new(keyring, &new.id.namespace, &terms.id, side);
        let tokens = keyring.map(|keyring| Tokens { old: sign(keyring, "old"), new: sign(keyring, "new") });
        let counts = new.functions_unlike(old).map(|served| (served.target.name, Mutex::default())).collect();
        let platform_failed = AtomicBool::new(false);
        Some(Arc::new(Self { old: old.clone(), new: new.clone(), weight, terms, tokens, counts, platform_failed }))
    }

    pub fn on(self: &Arc<Self>, side: Side) -> Placement {
        Placement { rollout: self.clone(), side }
    }

    /// Draws a side by the weight.
    pub fn draw(&self) -> Side {
        if rand::random_range(0..100) < self.weight { Side::New } else { Side::Old }
    }

    /// The side that a cookie keeps its browser on, if it has a token of this rollout.
    ///
    /// The new side holds even at a weight of 0, as another router may be a step ahead.
    fn side_for(&self, cookie: &str) -> Option<Side> {
        let Tokens { old, new } = self.tokens.as_ref()?;
        let has = |side: &CookieTokens| cookie::tokens(cookie).any(|token| side.accept(token));
        if has(new) {
            Some(Side::New)
        } else if has(old) && self.weight < 100 {
            Some(Side::Old)
        } else {
            None
        }
    }

    /// Takes what has been counted since the last report.
    pub fn take_usage(&self) -> RolloutUsage {
        let taken = self.counts.iter().filter_map(|(name, counts)| {
            let counts = std::mem::take(&mut *counts.lock());
            if counts == FunctionUsage::default() { None } else { Some(FunctionUsage { name: name.clone(), ..counts }) }
        });
        RolloutUsage {
            release: self.new.id.clone(),
            weight: self.weight,
            platform_failed: self.platform_failed.swap(false, Relaxed),
            functions: taken.collect(),
        }
    }
}

impl Placement {
    /// Whether this side takes a request. `has_lot` is whether the request's lot is among this side's.
    pub fn takes(&self, preference: Preference<'_>, has_lot: bool) -> bool {
        let preferred = match preference {
            Preference::None => None,
            Preference::Cookie(cookie) => self.rollout.side_for(cookie),
            Preference::Old => Some(Side::Old),
        };
        preferred.map_or(has_lot, |side| side == self.side)
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.rollout, &other.rollout) && self.side == other.side
    }

    /// Counts a call on this side, if the rollout changes its function. `elapsed` is the function's own time.
    pub fn count(&self, function: &str, request_id: &HeaderValue, status: StatusCode, elapsed: Duration) {
        let Some(counts) = self.rollout.counts.get(function) else { return };
        let counts = &mut *counts.lock();
        let answers = match self.side {
            Side::Old => &mut counts.old,
            Side::New => &mut counts.new,
        };
        if status.is_server_error() {
            answers.fail(request_id.to_str().unwrap_or_default());
        } else {
            answers.succeed(elapsed);
        }
    }
}
