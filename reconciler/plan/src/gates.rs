//! Gates: the calls that a Release which has loaded must pass before it gets any traffic.
//!
//! A call is written into the Release's status before it is made, and its result after. So a new leader repeats no call
//! that has a result, and knows of one that may still be running. A track makes one call at a time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use meitner_crds::condition::{shorten, time};
use meitner_crds::{Bundle, GateRun, GateStage, GateState, Phase, Release, ReleaseStatus};

use crate::deploy::update;
use crate::release::{failed, working};
use crate::{ReconcileError, Step, World};

/// The reason of a Release's `Ready` condition while its gates run.
pub const RUNNING_GATES: &str = "RunningGates";
/// The pause before a call that the platform turned away is made again.
const RETRY_DELAY: Duration = Duration::from_secs(3);
/// What a call may take beyond its function's limits, for the network and for clocks that differ.
const CALL_MARGIN: Duration = Duration::from_secs(15);
/// How much of an answer's end a status keeps.
const MAX_OUTPUT_BYTES: usize = 4096;
/// How much of it stands in the first line of a failure, which is all that a listing shows.
const MAX_SUMMARY_BYTES: usize = 300;

/// The call that this reconciler is making, for the running gate of a Release.
#[derive(Clone, Debug)]
pub struct GateCall {
    /// The Release's name.
    pub release: String,
    /// Absent until the call has ended.
    pub outcome: Option<GateOutcome>,
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq)]
pub enum GateOutcome {
    /// The function answered.
    Answered {
        /// The answer's status.
        status: u16,
        /// The answer's body.
        body: String,
    },
    /// The function crashed, timed out or did not load, with the cause.
    Failed(String),
    /// The platform turned the call away, with the cause.
    NotRun(String),
    /// The answer was lost, with the cause. The function may still be running.
    Unknown(String),
}

/// Writes the end of a call into its Release's status. It does so for any Release, also one that is no longer the goal.
pub(crate) fn record(world: &World) -> Option<Step> {
    let (release, run) = world.releases.iter().find_map(|release| Some((release, release.running_gate()?)))?;
    let outcome = match world.gate_call.as_ref().filter(|call| call.release == release.name_any()) {
        // Its instances are going, so what it answers now says nothing about the commit.
        _ if run.stage == GateStage::Check && release.phase() != Phase::Warming => {
            GateOutcome::NotRun("its Release was passed over".into())
        }
        Some(call) => call.outcome.clone()?,
        None => GateOutcome::Unknown("the reconciler restarted".into()),
    };
    let run = ended(run, outcome, world.now);
    let status = if run.state == GateState::Failed {
        let reason = if run.stage == GateStage::Before { "BeforeFailed" } else { "CheckFailed" };
        failed(world, release, &ReconcileError::permanent(reason, failure(&run)))
    } else {
        release.status.clone().unwrap_or_default()
    };
    update(release, with_run(status, run))
}

/// The first gate that a Release has not passed. A rollback has none.
pub(crate) fn pending<'a>(world: &World, release: &Release, bundle: &'a Bundle) -> Option<(GateStage, &'a str)> {
    if world.status().rollback.is_some() {
        return None;
    }
    let passed = release.gate_runs().iter().filter(|run| run.state == GateState::Passed).count();
    bundle.gates.in_order().nth(passed)
}

/// Has a gate called, or says what its call waits for.
pub(crate) fn call(
    world: &World,
    release: &Arc<Release>,
    bundle: &Bundle,
    stage: GateStage,
    function: &str,
) -> Option<Step> {
    let saying = |message: String| working(world, release, Phase::Warming, RUNNING_GATES, &message);
    if let Some(last) = release.gate_runs().last() {
        if last.state == GateState::Running {
            return None;
        }
        if let Some(until) = last.until.as_ref().filter(|until| world.now < until.0) {
            let when = if last.state == GateState::Interrupted { format!("at {}", until.0) } else { "soon".into() };
            return update(release, saying(format!("{} is called again {when}: {}", last.title(), last.message)));
        }
    }
    let limit = bundle.function(function).map(|it| it.spec.start_timeout() + it.spec.request_timeout());
    let until = world.now.checked_add(limit.unwrap_or_default() + CALL_MARGIN).ok().map(time);
    let run = GateRun { stage, function: function.to_owned(), state: GateState::Running, until, ..GateRun::default() };
    let status = with_run(saying(format!("running {}", run.title())), run);
    Some(Step::CallGate(release.clone(), Box::new(status)))
}

/// Says which other Release's `before` function this one waits for, if any. A rollback waits for none.
pub(crate) fn awaits_other(world: &World, release: &Release) -> Option<String> {
    if world.status().rollback.is_some() {
        return None;
    }
    let mut others = world.releases.iter().filter(|other| other.metadata.name != release.metadata.name);
    let other = others.find(|other| is_in_before(other, world.now))?;
    Some(format!("waiting for {} of {} to end", other.gate_runs().last()?.title(), other.name_any()))
}

/// Whether one of a Release's `before` functions is running, or may be. Such a Release is neither cancelled nor deleted.
pub(crate) fn is_in_before(release: &Release, now: Timestamp) -> bool {
    let Some(run) = release.gate_runs().last().filter(|run| run.stage == GateStage::Before) else { return false };
    match run.state {
        GateState::Running => true,
        GateState::Interrupted => run.until.as_ref().is_some_and(|until| now < until.0),
        GateState::Waiting | GateState::Passed | GateState::Failed => false,
    }
}

/// How long it is until a call of one of these Releases is due again or must have ended.
pub fn time_left(releases: &[Arc<Release>], now: Timestamp) -> Option<Duration> {
    releases.iter().filter_map(|release| time_left_of(release.gate_runs().last()?, now)).min()
}

/// The same for one call. `None` if it has no such time, or that has passed.
pub fn time_left_of(run: &GateRun, now: Timestamp) -> Option<Duration> {
    Duration::try_from(now.duration_until(run.until.as_ref()?.0)).ok()
}

fn ended(run: &GateRun, outcome: GateOutcome, now: Timestamp) -> GateRun {
    let run = run.clone();
    let soon = now.checked_add(RETRY_DELAY).ok().map(time);
    match outcome {
        GateOutcome::Answered { status, body } => {
            let state = if (200..300).contains(&status) { GateState::Passed } else { GateState::Failed };
            let output = end_of(&body, MAX_OUTPUT_BYTES);
            GateRun { state, until: None, message: format!("answered {status}"), output, ..run }
        }
        GateOutcome::Failed(cause) => {
            let output = end_of(&cause, MAX_OUTPUT_BYTES);
            GateRun { state: GateState::Failed, until: None, message: "failed".into(), output, ..run }
        }
        GateOutcome::Unknown(message) if run.stage == GateStage::Before => {
            GateRun { state: GateState::Interrupted, message, ..run }
        }
        // A check may run beside an earlier call of itself.
        GateOutcome::NotRun(cause) | GateOutcome::Unknown(cause) => {
            GateRun { state: GateState::Waiting, until: soon, message: shorten(&cause, MAX_SUMMARY_BYTES), ..run }
        }
    }
}

/// A status whose last call is this one, after those that have passed.
fn with_run(mut status: ReleaseStatus, run: GateRun) -> ReleaseStatus {
    status.gates.retain(|earlier| earlier.state == GateState::Passed);
    status.gates.push(run);
    status
}

/// The message of a Release whose gate has failed: one line, and then the output if that line does not hold it as it is.
fn failure(run: &GateRun) -> String {
    let mut message = format!("{} {}", run.title(), run.message);
    let summary = shorten(&Vec::from_iter(run.output.split_whitespace()).join(" "), MAX_SUMMARY_BYTES);
    if !summary.is_empty() {
        message += &format!(": {summary}");
    }
    if summary != run.output {
        message += &format!("\n{}", run.output);
    }
    message
}

/// The last bytes of a text, with nothing in them that could steer a terminal.
fn end_of(text: &str, max_bytes: usize) -> String {
    let start = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
    text[start..].replace(|character: char| character.is_control() && character != '\n', " ").trim().to_owned()
}
