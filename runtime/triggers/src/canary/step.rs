//! One step of a canary. No I/O.

use std::time::Duration;

use meitner_crds::CanaryConfigSpec;

/// The defaults of the `fission` CLI.
const INCREMENT: i32 = 20;
const INTERVAL: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Pending,
    Succeeded,
    Failed,
}

/// Where a canary is after a step.
#[derive(Debug, PartialEq)]
pub(super) struct Step {
    pub state: State,
    /// The new function's weight and the old one's.
    pub weights: (i32, i32),
    pub message: String,
}

pub(super) fn interval(spec: &CanaryConfigSpec) -> Duration {
    spec.duration().unwrap_or(INTERVAL).max(Duration::from_secs(1))
}

/// Decides a canary's next step from its weights. The calls and errors are the new function's since the last step.
pub(super) fn next(spec: &CanaryConfigSpec, (new, old): (i32, i32), (calls, errors): (u64, u64)) -> Step {
    // The weights may come from the canary's status, which nothing validates.
    let new = new.max(0);
    let whole = new.saturating_add(old.max(0)).max(1);
    let name = &spec.newfunction;
    let step = |state, new, message| Step { state, weights: (new, whole - new), message };
    let share = |weight| i64::from(weight) * 100 / i64::from(whole);
    if new > 0 && calls == 0 {
        return step(State::Pending, new, format!("{name} has {}% of the route, and waits for calls", share(new)));
    }
    let limit = spec.failurethreshold;
    if new > 0 && errors * 100 / calls > u64::try_from(limit).unwrap_or(0) {
        let message = format!("{errors} of {calls} calls of {name} failed, over {limit}%; {} serves", spec.oldfunction);
        return step(State::Failed, 0, message);
    }
    let moved = new.saturating_add(if spec.weightincrement > 0 { spec.weightincrement } else { INCREMENT }).min(whole);
    // A function that has had no call is not declared good.
    if moved == whole && new > 0 {
        return step(State::Succeeded, whole, format!("{name} has all of the route"));
    }
    step(State::Pending, moved, format!("{name} has {}% of the route", share(moved)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(increment: i32, new: i32, calls: u64, errors: u64) -> (State, i32) {
        let spec = CanaryConfigSpec { weightincrement: increment, failurethreshold: 10, ..Default::default() };
        let step = next(&spec, (new, 100 - new), (calls, errors));
        assert_eq!(step.weights.0 + step.weights.1, 100);
        (step.state, step.weights.0)
    }

    #[test]
    fn weight_moves_only_on_good_calls() {
        assert_eq!(after(30, 0, 0, 0), (State::Pending, 30));
        assert_eq!(after(30, 30, 0, 0), (State::Pending, 30));
        assert_eq!(after(30, 30, 1000, 109), (State::Pending, 60));
        assert_eq!(after(30, 30, 1000, 110), (State::Failed, 0));
        assert_eq!(after(30, 90, 5, 0), (State::Succeeded, 100));
    }

    #[test]
    fn extreme_weights_do_not_overflow() {
        let extremes = [i32::MIN, -1, 0, 1, i32::MAX];
        for new in extremes {
            for old in extremes {
                let (new, old) = next(&CanaryConfigSpec::default(), (new, old), (1, 0)).weights;
                assert!(new > 0 && old >= 0);
            }
        }
    }

    #[test]
    fn a_jump_to_the_whole_route_is_checked_once() {
        assert_eq!(after(100, 0, 0, 0), (State::Pending, 100));
        assert_eq!(after(100, 100, 4, 4), (State::Failed, 0));
        assert_eq!(after(100, 100, 4, 0), (State::Succeeded, 100));
    }
}
