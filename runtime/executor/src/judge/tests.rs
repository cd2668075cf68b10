//! Seeded simulations of whole rollouts. `--nocapture` prints the figures that docs/rollouts.md gives.

use meitner_wire::rollout::Answers;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// The default rollout: a minute at each of these percentages.
const STEPS: [u32; 2] = [10, 50];
const HOLD_SECONDS: u32 = 60;
const FAST: Duration = Duration::from_millis(20);

/// How one side's functions answer.
#[derive(Clone, Copy)]
struct Behaviour {
    failing: f64,
    /// The usual time of a call. One in twenty takes twenty times as long.
    time: Duration,
}

#[derive(Clone, Copy)]
struct Scenario {
    old: Behaviour,
    /// How the first function answers in the new Release. The others answer as before.
    new: Behaviour,
    functions: usize,
    /// The requests to each function in a second, on both sides together.
    rate: u32,
}

/// How far a rollout had come when it was withdrawn.
struct Withdrawal {
    /// The requests that the new side's first function had had, and how many of them it had failed.
    requests: u64,
    failures: u64,
    seconds: u32,
    message: String,
}

/// A judge with a clock.
struct Bench {
    judge: Judge,
    now: Instant,
}

impl Bench {
    fn new(functions: usize) -> Self {
        let now = Instant::now();
        Self { judge: Judge::new(1, (0..functions).map(|number| format!("f{number}")).collect(), now), now }
    }

    /// Has a router report one second's calls.
    fn second(&mut self, functions: Vec<FunctionUsage>, platform_failed: bool) -> &mut Self {
        let release = ReleaseId { namespace: "n".into(), name: "shop-2".into() };
        self.judge.receive("a", RolloutUsage { release, weight: self.judge.weight, platform_failed, functions });
        self.now += BATCH_TIME;
        self.judge.advance(self.now);
        self
    }

    /// Seconds in which the old side answers 90 calls, and the new side answers and fails so many.
    fn seconds(&mut self, count: u32, answered: u64, failures: u64) -> &mut Self {
        for _ in 0..count {
            self.second(calls(answered, failures), false);
        }
        self
    }
}

fn calls(answered: u64, failures: u64) -> Vec<FunctionUsage> {
    let old = Answers { latencies: vec![90], ..Answers::default() };
    let new = Answers { failures, failed_request: Some("id-7".into()), latencies: vec![answered] };
    vec![FunctionUsage { name: "f0".into(), old, new }]
}

fn failing(share: f64) -> Behaviour {
    Behaviour { failing: share, time: FAST }
}

impl Behaviour {
    fn answer(self, answers: &mut Answers, random: &mut SmallRng) {
        let lot: f64 = random.random();
        if lot < self.failing {
            answers.fail("id-7");
        } else {
            answers.succeed(if lot > 0.95 { 20 * self.time } else { self.time });
        }
    }
}

impl Scenario {
    fn run(self, seed: u64) -> Option<Withdrawal> {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut bench = Bench::new(self.functions);
        let mut seen = Answers::default();
        let weights = STEPS.into_iter().flat_map(|weight| std::iter::repeat_n(weight, HOLD_SECONDS as usize));
        for (seconds, weight) in (1..).zip(weights) {
            let usage = Vec::from_iter((0..self.functions).map(|number| self.one_second(number, weight, &mut random)));
            seen.add(&usage[0].new);
            bench.judge.set_weight(weight);
            if let Some(message) = bench.second(usage, false).judge.failure.clone() {
                return Some(Withdrawal { requests: seen.calls(), failures: seen.failures, seconds, message });
            }
        }
        None
    }

    fn one_second(self, function: usize, weight: u32, random: &mut SmallRng) -> FunctionUsage {
        let mut usage = FunctionUsage { name: format!("f{function}"), ..FunctionUsage::default() };
        let new = if function == 0 { self.new } else { self.old };
        for _ in 0..self.rate {
            if random.random::<u32>() % 100 < weight {
                new.answer(&mut usage.new, random);
            } else {
                self.old.answer(&mut usage.old, random);
            }
        }
        usage
    }

    fn withdrawals(self, runs: u64) -> Vec<Withdrawal> {
        (0..runs).filter_map(|seed| self.run(seed)).collect()
    }
}

/// How many rollouts each row simulates. The default keeps the tests quick, and the docs' figures take more.
fn runs() -> u64 {
    std::env::var("ROLLOUT_RUNS").map_or(200, |text| text.parse().unwrap())
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values[values.len() / 2]
}

#[test]
fn fewer_than_one_good_commit_in_a_hundred_is_withdrawn() {
    for (share, functions, rate) in [(0.0, 1, 20), (0.05, 1, 2), (0.05, 1, 50), (0.05, 10, 5), (0.5, 1, 20)] {
        let withdrawn =
            Scenario { old: failing(share), new: failing(share), functions, rate }.withdrawals(runs()).len();
        println!("both fail {share}, {functions} functions at {rate}/s: {withdrawn} of {} withdrawn", runs());
        assert!(100 * (withdrawn as u64) < runs());
    }
}

#[test]
fn a_commit_that_fails_more_often_is_withdrawn() {
    let runs = runs() / 4;
    for (old, new, most_requests) in
        [(0.0, 1.0, 30), (0.0, 0.1, 100), (0.0, 0.02, 600), (0.05, 1.0, 30), (0.05, 0.1, 2000)]
    {
        let all = Scenario { old: failing(old), new: failing(new), functions: 1, rate: 50 }.withdrawals(runs);
        let requests = median(all.iter().map(|it| it.requests));
        let failures = median(all.iter().map(|it| it.failures));
        let seconds = median(all.iter().map(|it| it.seconds.into()));
        println!("{new} after {old}: {} of {runs}; {requests} requests, {failures} failed, {seconds} s", all.len());
        assert!(100 * all.len() as u64 >= 95 * runs && requests <= most_requests);
    }
}

#[test]
fn a_commit_that_is_much_slower_is_withdrawn_and_one_that_is_a_little_slower_is_not() {
    let slower = |factor| Scenario {
        old: failing(0.0),
        new: Behaviour { failing: 0.0, time: factor * FAST },
        functions: 1,
        rate: 50,
    };
    let withdrawal = slower(10).run(1).unwrap();
    assert!(withdrawal.seconds < 10, "{}", withdrawal.seconds);
    assert!(
        withdrawal.message.starts_with("Function f0 takes over 95 ms for 100% of calls, against "),
        "{}",
        withdrawal.message
    );
    assert!(slower(2).withdrawals(20).is_empty());
}

#[test]
fn a_verdict_names_the_function_the_rates_and_a_request() {
    let message = Bench::new(1).seconds(4, 0, 10).judge.failure.clone().unwrap();
    assert_eq!(
        message,
        "Function f0 fails 100% of calls, against 0% before; request id-7 (30 of 30, against 0 of 270)"
    );
}

#[test]
fn one_burst_of_failures_is_no_verdict() {
    assert_eq!(Bench::new(1).seconds(5, 10, 0).seconds(2, 0, 500).seconds(60, 10, 0).judge.failure, None);
}

#[test]
fn a_commit_that_goes_bad_after_an_hour_is_withdrawn_within_seconds() {
    assert!(Bench::new(1).seconds(3600, 10, 0).seconds(5, 0, 10).judge.failure.is_some());
}

#[test]
fn nothing_counts_while_the_platform_fails_calls_between_functions() {
    let mut bench = Bench::new(1);
    // The caller's router may report its failures a second before the callee's router tells of the cause.
    for _ in 0..10 {
        bench.second(calls(0, 10), false).second(calls(0, 10), true);
    }
    assert_eq!(bench.seconds(1, 0, 10).seconds(10, 10, 0).judge.failure, None);
}

#[test]
fn a_step_is_judged_once_both_sides_have_had_enough_calls_in_it() {
    let routers = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let mut bench = Bench::new(2);
    let report = bench.seconds(10, 1, 0).judge.report(&routers(&["a", "silent"]));
    assert_eq!((report.judged, report.routed), (0, false));
    let report = bench.seconds(15, 1, 0).judge.report(&routers(&["a"]));
    assert_eq!((report.changed, report.judged, report.not_judged, report.routed), (2, 1, vec!["f1".into()], true));
    bench.judge.set_weight(50);
    let report = bench.judge.report(&routers(&["a"]));
    assert_eq!((report.judged, report.routed), (0, false));
}
