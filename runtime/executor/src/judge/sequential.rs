//! A sequential test of whether something bad happens more often on the new side of a rollout than on the old.
//!
//! If the two sides are alike, each bad call is on the new side with a probability of that side's share of the calls,
//! whatever the rate is at the time. So an outage that hits both sides is no evidence, and weights may change freely.
//!
//! The test bets against that. Its capital is a likelihood ratio, which by Ville's inequality ever reaches `1 / risk`
//! with a probability of at most `risk`. It can therefore be looked at every second of every step.

use std::collections::VecDeque;
use std::iter::Sum;

/// The alternatives: how many times as often a call is bad on the new side. Each gets an equal part of every stake.
const RATIOS: [f64; 4] = [2.0, 4.0, 16.0, 1000.0];
/// The rates that are compared and shown are those of the latest batches: this many, or more to make up [`RECENT_CALLS`].
const RECENT_BATCHES: usize = 60;
const RECENT_CALLS: u64 = 500;

/// The calls on one side, and how many of them were bad.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Rate {
    pub calls: u64,
    pub bad: u64,
}

/// The calls on both sides in one stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Batch {
    pub old: Rate,
    pub new: Rate,
}

/// What it takes, besides evidence, for a difference to matter.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// By how much the new side's share of bad calls must exceed the old side's.
    pub excess: f64,
    /// In how many batches the new side must have had bad calls.
    pub batches: usize,
}

pub(super) struct SequentialTest {
    /// The capital at which the sides count as different.
    threshold: f64,
    tolerance: Tolerance,
    /// The capital that is bet on each of [`RATIOS`].
    capital: [f64; RATIOS.len()],
    /// How many batches with bad calls there have been.
    bets: u32,
    recent: VecDeque<Batch>,
}

impl Rate {
    pub fn share(self) -> f64 {
        self.bad as f64 / self.calls.max(1) as f64
    }

    fn plus(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, bad: self.bad + other.bad }
    }
}

impl<'a> Sum<&'a Self> for Batch {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self { old: sum.old.plus(it.old), new: sum.new.plus(it.new) })
    }
}

impl SequentialTest {
    /// A test that finds a difference between sides that are alike with a probability of at most `risk`.
    pub fn new(risk: f64, tolerance: Tolerance) -> Self {
        Self { threshold: 1.0 / risk, tolerance, capital: [0.0; RATIOS.len()], bets: 0, recent: VecDeque::new() }
    }

    /// Takes the next batch. If the new side is now shown to be worse, returns the recent calls.
    pub fn observe(&mut self, batch: Batch) -> Option<Batch> {
        if batch.old.calls == 0 || batch.new.calls == 0 {
            return None;
        }
        self.bet_on(batch);
        let recent = self.remember(batch);
        let bad_batches = self.recent.iter().filter(|batch| batch.new.bad > 0).count();
        let matters =
            recent.new.share() - recent.old.share() >= self.tolerance.excess && bad_batches >= self.tolerance.batches;
        if matters && self.capital.iter().sum::<f64>() >= self.threshold { Some(recent) } else { None }
    }

    fn bet_on(&mut self, Batch { old, new }: Batch) {
        let bad = (old.bad + new.bad) as f64;
        if bad == 0.0 {
            return;
        }
        // The stakes add up to 1. A fresh one for each batch finds a Release that goes bad after a long good time.
        self.bets = self.bets.saturating_add(1);
        let stake = 1.0 / (f64::from(self.bets) * (f64::from(self.bets) + 1.0)) / RATIOS.len() as f64;
        let share = new.calls as f64 / (old.calls + new.calls) as f64;
        // Bad calls come in bursts, as when a pod dies. With this limit on a gain, a verdict takes three batches.
        let most = self.threshold.sqrt();
        for (capital, ratio) in self.capital.iter_mut().zip(RATIOS) {
            let log_gain = new.bad as f64 * ratio.ln() - bad * (1.0 - share + share * ratio).ln();
            *capital = ((*capital + stake) * log_gain.exp().min(most)).min(self.threshold * most);
        }
    }

    /// Adds a batch to the recent ones, and returns their sum.
    fn remember(&mut self, batch: Batch) -> Batch {
        self.recent.push_back(batch);
        let mut calls: u64 = self.recent.iter().map(|batch| batch.new.calls).sum();
        while self.recent.len() > RECENT_BATCHES && calls - self.recent[0].new.calls >= RECENT_CALLS {
            calls -= self.recent.pop_front().map_or(0, |oldest| oldest.new.calls);
        }
        self.recent.iter().sum()
    }
}
