//! Compares one function's errors and latency on the two sides of a rollout.

use std::mem;
use std::time::Duration;

use meitner_wire::rollout::{Answers, FunctionUsage, bucket_start};

use super::sequential::{Batch, Rate, SequentialTest, Tolerance};

/// The new side must fail half a percentage point more of its calls.
const ERRORS: Tolerance = Tolerance { excess: 0.005, batches: 1 };
/// A fifth more of its calls must be slow, and for longer than a fresh instance takes to warm up.
const LATENCY: Tolerance = Tolerance { excess: 0.2, batches: 5 };
/// A call is slow if it takes twice as long as nine in ten on the old side do, and this much more.
const SLOW_MARGIN: Duration = Duration::from_millis(50);
/// How many calls each side needs for a step to count as judged, and the old side for its latency to be known.
pub(super) const ENOUGH_CALLS: u64 = 20;

pub(super) struct Comparison {
    errors: SequentialTest,
    latency: SequentialTest,
    /// The calls that wait for the other side to have some too.
    open: FunctionUsage,
    /// All of the old side's calls before those.
    baseline: Answers,
    /// The id of the latest request that the new side failed.
    failed_request: String,
    /// The calls of the old side and of the new one in the present step.
    pub calls_in_step: (u64, u64),
}

impl Comparison {
    /// `risk` is the probability with which it may find fault with a function that is as good as before.
    pub fn new(risk: f64) -> Self {
        Self {
            errors: SequentialTest::new(risk / 2.0, ERRORS),
            latency: SequentialTest::new(risk / 2.0, LATENCY),
            open: FunctionUsage::default(),
            baseline: Answers::default(),
            failed_request: String::new(),
            calls_in_step: (0, 0),
        }
    }

    /// Whether both sides have had enough calls in the present step.
    pub fn is_judged(&self) -> bool {
        self.calls_in_step.0.min(self.calls_in_step.1) >= ENOUGH_CALLS
    }

    /// Takes one second's calls. If the function is now shown to be worse, says how.
    ///
    /// A forge shows only the first 140 characters, so what matters most comes first.
    pub fn observe(&mut self, usage: &FunctionUsage) -> Option<String> {
        self.open.old.add(&usage.old);
        self.open.new.add(&usage.new);
        if self.open.old.calls() == 0 || self.open.new.calls() == 0 {
            return None;
        }
        let FunctionUsage { old, new, .. } = mem::take(&mut self.open);
        let name = &usage.name;
        if let Some(id) = &new.failed_request {
            self.failed_request.clone_from(id);
        }
        let failures = |side: &Answers| Rate { calls: side.calls(), bad: side.failures };
        if let Some(recent) = self.errors.observe(Batch { old: failures(&old), new: failures(&new) }) {
            let (rates, id) = (rates(recent), &self.failed_request);
            return Some(format!("Function {name} fails {rates}; request {id} {}", counts(recent)));
        }
        // The limit comes from earlier calls alone, or it would favour the side that it was taken from.
        let limit = slow_limit(&self.baseline);
        self.baseline.add(&old);
        let limit = limit?;
        let recent = self.latency.observe(Batch { old: slow_calls(&old, limit), new: slow_calls(&new, limit) })?;
        Some(format!("Function {name} takes over {} ms for {} {}", limit.as_millis(), rates(recent), counts(recent)))
    }
}

/// The time from which a call is slow, once enough is known of the old side.
fn slow_limit(old: &Answers) -> Option<Duration> {
    let all = old.successes();
    if all < ENOUGH_CALLS {
        return None;
    }
    let mut seen = 0;
    let ninth_decile = old.latencies.iter().position(|count| {
        seen += count;
        10 * seen >= 9 * all
    })?;
    Some(2 * bucket_start(ninth_decile + 1) + SLOW_MARGIN)
}

fn slow_calls(side: &Answers, limit: Duration) -> Rate {
    let slow = side.latencies.iter().enumerate().filter(|(bucket, _)| bucket_start(*bucket) >= limit);
    Rate { calls: side.successes(), bad: slow.map(|(_, count)| count).sum() }
}

fn rates(Batch { old, new }: Batch) -> String {
    let percent = |rate: Rate| (rate.share() * 1000.0).round() / 10.0;
    format!("{}% of calls, against {}% before", percent(new), percent(old))
}

fn counts(Batch { old, new }: Batch) -> String {
    format!("({} of {}, against {} of {})", new.bad, new.calls, old.bad, old.calls)
}
